"""The built-in layers, a family in each module."""
