"""The bytes of Keras files: archives, HDF5 and the arrays in them."""
