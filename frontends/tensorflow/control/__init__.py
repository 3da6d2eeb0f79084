"""Converts TensorFlow's branches and loops to `cond`, `scan` and `while` nodes."""
