"""Builds loops and branches that compile: scans, KV caches of fixed size, and conds."""
