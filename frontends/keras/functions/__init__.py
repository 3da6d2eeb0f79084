"""The functions that a model may call between layers: those of `tf` and of `keras.ops`."""
