"""How strongly a bundle was verified, from its manifest and in words."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypedDict


class Verified(TypedDict):
    """How strong the check of a bundle was."""

    compared_with: list[str]
    exercised: float  # the share of the weights that could not be wrong unnoticed
    untested: list[str]  # the layers that hold the rest
    original: str | None  # how it compares with the framework that made it, in words


def verified_in(report: Mapping[str, Any] | None) -> Verified | None:
    """The strength that a verification report records. Older reports record none."""
    if not report or "exercised" not in report:
        return None
    return Verified(
        compared_with=report["compared_with"],
        exercised=report["exercised"],
        untested=report["untested"],
        original=report.get("original"),
    )


def verified_text(verified: Verified) -> str:
    """What was compared, and how strongly."""
    if not verified["compared_with"]:
        return "against nothing, since nothing was compiled and there are no cases"
    # Rounded down, so that only all of the weights are 100%.
    share = f"{math.floor(verified['exercised'] * 1000) / 10:g}%"
    return (
        f"against {' and '.join(verified['compared_with'])}, which exercised {share} of the weights"
    )
