"""The processes that answer requests: this one alone, or several under its supervision."""
