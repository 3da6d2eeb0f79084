"""The NumPy back end: runs a cell exactly as written. It also runs all host segments."""
