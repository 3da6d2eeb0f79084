"""The order of names that hold numbers, and the aliases that a config gives to tensors."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts `dense_9` before `dense_10`."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(part) if place % 2 else 0, part) for place, part in enumerate(parts)]


def matching_patterns(name: str, aliases: Mapping[str, str]) -> list[str]:
    """The patterns that a name fits: itself first, and then the globs in their order."""
    globs = [pattern for pattern in aliases if pattern != name and fnmatchcase(name, pattern)]
    return [name, *globs] if name in aliases else globs


def alias_of(name: str, aliases: Mapping[str, str]) -> str:
    patterns = matching_patterns(name, aliases)
    return aliases[patterns[0]] if patterns else name
