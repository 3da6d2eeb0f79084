"""What a manifest records about a quantised model, and that in words."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import TypedDict

_MOST_OUTPUTS_SHOWN = 3


class QuantizedLayer(TypedDict):
    name: str
    size: int  # the number of its weights
    precision: str
    error_share: float  # of the squared error, as predicted
    work_share: float  # of the multiplications


class Quantization(TypedDict):
    """The budget, and what was measured against float32 on the rows that judged."""

    signature: str
    max_error: float
    min_agreement: float
    tuning_rows: int
    judging_rows: int
    errors: dict[str, float]  # by float output
    agreements: dict[str, float]  # by any other output
    top_classes: dict[str, float]  # by output of scores: the share of rows with the same largest
    float_bytes: int  # of the weights before
    bytes: int
    layers: list[QuantizedLayer]


def _percent(share: float) -> str:
    return f"{math.floor(share * 1000) / 10:g}%"  # only all is 100%


def _worst(figures: Mapping[str, float], sign: int) -> list[tuple[str, float]]:
    return sorted(figures.items(), key=lambda each: sign * each[1])[:_MOST_OUTPUTS_SHOWN]


def loss_text(found: Quantization) -> str:
    errors = [f"{x:.2g} in {name}" for name, x in _worst(found["errors"], -1)]
    same = [f"{_percent(x)} in {name}" for name, x in _worst(found["agreements"], 1)]
    tops = [f"{_percent(x)} in {name}" for name, x in _worst(found["top_classes"], 1)]
    parts = [
        *([f"error {', '.join(errors)} (at most {found['max_error']:g})"] if errors else []),
        *([f"agreement {', '.join(same)} (at least {found['min_agreement']:.1%})"] if same else []),
        *([f"same top class {', '.join(tops)}"] if tops else []),
    ]
    return f"{'; '.join(parts)}; on {found['judging_rows']} rows that it was not tuned on"


def plan_text(found: Quantization, speed_up: float | None = None) -> str:
    counts = Counter(layer["precision"] for layer in found["layers"])
    if counts.keys() <= {"float32"}:
        return "all stays float32: no layer is both large enough to gain and within the budget"
    layers = ", ".join(f"{count} in {precision}" for precision, count in counts.most_common())
    speed = f"{speed_up:.2f} times as fast as float32, with " if speed_up else ""
    size = found["bytes"] / found["float_bytes"]
    return f"{speed}{size:.2f} times the size; layers: {layers}"
