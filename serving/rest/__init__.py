"""The REST API: its routes and its JSON."""
