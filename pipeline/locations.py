"""Paths and URLs as users write them."""

from __future__ import annotations

import os
from pathlib import Path

from ..base.urls import is_url


def absolute_location(text: str, folder: Path) -> str:
    """A URL, or an absolute path whose last part may still be a link or a glob."""
    text = text.strip().removeprefix("file://")
    if is_url(text):
        return text.rstrip("/")
    path = folder / os.path.expanduser(text)
    if path.name == "..":
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(path.parent), path.name)
