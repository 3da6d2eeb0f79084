"""The stored format of a bundle: its manifest and its program."""
