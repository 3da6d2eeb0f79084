"""The front end for Keras files of every age. It runs no Keras and no code from the file."""
