"""Moved to `formats.variables`."""

from ...formats.variables.store import *  # noqa: F403
