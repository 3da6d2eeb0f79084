"""Measures which weights a comparison would notice, if they were wrong."""
