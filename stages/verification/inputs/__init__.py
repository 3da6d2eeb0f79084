"""Inputs to verify on: the user's own, and made-up ones at the scale that the model works at."""
