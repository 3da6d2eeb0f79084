"""Moved to `formats.bundles`."""

from ..formats.bundles import *  # noqa: F403
