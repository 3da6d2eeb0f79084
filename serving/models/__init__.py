"""Which versions of which models are served, and where they come from."""
