"""Runs the calls of concurrent requests: at once, on a thread, or several as a batch."""
