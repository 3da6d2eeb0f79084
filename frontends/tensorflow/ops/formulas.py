"""Moved to `graph.nn`."""

from ....graph.nn.arithmetic import both, clamp, either, rsqrt, square, wide
from ....graph.nn.complex_numbers import bilinear, conjugate
from ....graph.nn.indexing import take_along as take_along_last
from ....graph.nn.reductions import mean
from ....graph.nn.shapes import along, flatten, move_axis, pad_axis

__all__ = [
    "along",
    "bilinear",
    "both",
    "clamp",
    "conjugate",
    "either",
    "flatten",
    "mean",
    "move_axis",
    "pad_axis",
    "rsqrt",
    "square",
    "take_along_last",
    "wide",
]
