"""The stored format of a bundle: its manifest, its program and its variable store."""
