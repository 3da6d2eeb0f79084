"""Moved to `graph.nn.activations`."""

from .nn.activations import *  # noqa: F403
