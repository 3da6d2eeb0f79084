"""Runs a DRAGNN bundle on sentences."""
