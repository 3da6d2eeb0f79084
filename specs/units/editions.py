"""Tells Google's package of 2017 from the later code, where a unit's meaning changed."""

from __future__ import annotations

from ...base.errors import ModelError
from ..attributes import Attributes

NO_EDITION = (
    'the source has no graph to tell {}. Give the unit the parameter "edition": "2017" if '
    'the package of that year trained it, and otherwise "2018"'
)


def edition_of(attributes: Attributes) -> str:
    """The year that a unit's parameters give, or "" if they give none."""
    if (edition := attributes.text("edition", "")) not in ("", "2017", "2018"):
        raise ModelError(f"the parameter 'edition' must be 2017 or 2018, not {edition!r}")
    return edition
