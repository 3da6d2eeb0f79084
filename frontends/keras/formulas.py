"""Small formulas and readings of a config that several families of layers share."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph import dtypes
from ...graph.builder import Builder
from ...graph.ir import Value
from ...graph.nn.arithmetic import clamp
from ...graph.nn.indexing import wrapped
from ...graph.nn.shapes import move_axis
from ...graph.sizes import Dim
from ..op_table import OneOf
from .layer import Layer
from .nests import leaves
from .registry import Handler
from .releases import Rule

# None stands for the default of the Keras that reads the file.
DATA_FORMAT = OneOf("channels_last", "channels_first", None)
EPSILON = 1e-7  # keras.config.epsilon()


def keeps_mask(handler: Handler) -> Handler:
    """Gives a layer's result the mask of its first input."""

    @functools.wraps(handler)
    def convert(layer: Layer, x: Any, *args: Any, **kwargs: Any) -> Value:
        return layer.masked(handler(layer, x, *args, **kwargs), layer.mask(leaves(x)[0]))

    return convert


def floats(layer: Layer, x: Value) -> Value:
    return layer.b.cast(x, layer.dtype)


def truth(b: Builder, x: Value) -> Value:
    return b.cast(x, "bool")


def promoted(b: Builder, values: Sequence[Value]) -> list[Value]:
    """The values in one type. As in Keras, any float outranks any integer."""
    kinds = {x.dtype for x in values}
    kinds = (kinds & dtypes.FLOATS) or kinds
    if len(kinds) > 1:
        kinds = {dtypes.name_of(np.result_type(*map(dtypes.to_numpy, kinds)))}
    return [b.cast(x, *kinds) for x in values]


def in_range(layer: Layer, ids: Value, length: Dim) -> Value:
    """Indices as this Keras reads them. Any that are still out of range are an input error."""
    b = layer.b
    if layer.follows(Rule.IDS_ARE_CLAMPED):
        return clamp(b, ids, 0, b.size(length - 1, ids.dtype))
    return wrapped(b, ids, length) if layer.follows(Rule.NEGATIVE_IDS_WRAP) else ids


def per_axis(setting: Any, count: int) -> list[Any]:
    """A setting that is given once for all spatial axes, or once for each."""
    items = list(setting) if isinstance(setting, list | tuple) else [setting] * count
    if len(items) != count:
        raise ValueError(f"{setting} is not for {count} axes")
    return items


def spatial_rank(layer: Layer) -> int:
    """The 2 of Conv2D."""
    return next(int(letter) for letter in layer.instance.spec.class_name if letter.isdigit())


def is_channels_first(layer: Layer) -> bool:
    return layer.config.get("data_format") == "channels_first"


def channels_last(layer: Layer, x: Value, rank: int) -> Value:
    """The input of a layer with `rank` spatial axes, with its channels last."""
    return move_axis(layer.b, x, -rank - 1, -1) if is_channels_first(layer) else x


def as_configured(layer: Layer, y: Value, rank: int) -> Value:
    return move_axis(layer.b, y, -1, -rank - 1) if is_channels_first(layer) else y


def require_rank(layer: Layer, x: Value, *ranks: int) -> None:
    if x.rank not in ranks:
        layer.refuse(f"its input must have {' or '.join(map(str, ranks))} axes, but is {x}")
