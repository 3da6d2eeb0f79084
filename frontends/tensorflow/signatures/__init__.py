"""Which tensors of a graph are the inputs and outputs of each function, and of what shape."""
