"""TensorFlow's branches and loops, as `cond`, `scan` and `while` nodes."""
