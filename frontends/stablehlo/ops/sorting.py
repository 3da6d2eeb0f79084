"""Sorting by one key or several, and the top k."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ....graph import dtypes
from ....graph.builder import Builder
from ....graph.dtypes import Array
from ....graph.ir import Value
from ....graph.nn import reductions
from ....graph.nn.indexing import take_along
from ....graph.nn.shapes import move_axis
from ....graph.sizes import Dim
from ..op import HloOp, register
from .elementwise import total_order
from .regions import probes, tried

_MIXED_TRIALS = 2048
# "plain" has NaN last and the zeros equal. "partial" leaves NaN open, so "plain" serves for it.
_Order = Literal["plain", "total", "partial"]
_ORDERS: tuple[_Order, ...] = ("plain", "total", "partial")


class _Key(NamedTuple):
    operand: int
    order: _Order
    descending: bool

    def precedes(self, x: Array, y: Array) -> Array:
        x, y = (self._rank(each) for each in ((y, x) if self.descending else (x, y)))
        return x < y

    def _rank(self, x: Array) -> Array:
        """Numbers that compare as the probes do in this order."""
        if dtypes.name_of(x.dtype) not in dtypes.FLOATS:
            return x
        x = np.clip(x.astype(np.float64), -8, 8)
        if self.order == "total":
            signed: Array = np.copysign(np.where(np.isnan(x), 9, np.abs(x)) + 1, x)
            return signed
        return np.where(np.isnan(x), 9, x) if self.order == "plain" else x


def _keys(op: HloOp, xs: Sequence[Value]) -> list[_Key]:
    """The keys that the op's comparator sorts by, the most important first."""
    keys: list[_Key] = []
    for place, x in enumerate(xs):
        pairs = np.array(list(itertools.product(probes(x.dtype), repeat=2)))
        arguments = [dtypes.zeros([len(pairs)], each.dtype) for each in xs for _ in "xy"]
        arguments[2 * place : 2 * place + 2] = pairs.T
        (found,) = tried(op, arguments)
        choices = (_Key(place, order, down) for order in _ORDERS for down in (False, True))
        keys += [key for key in choices if np.array_equal(key.precedes(*pairs.T), found)][:1]
    random = np.random.default_rng(0)
    arguments = [random.choice(probes(x.dtype), _MIXED_TRIALS) for x in xs for _ in "xy"]
    expected = np.zeros(_MIXED_TRIALS, bool)
    for key in reversed(keys):
        left, right = arguments[2 * key.operand : 2 * key.operand + 2]
        expected = key.precedes(left, right) | (~key.precedes(right, left) & expected)
    if not keys or not np.array_equal(tried(op, arguments)[0], expected):
        op.refuse("its comparator must order by some of its operands in turn, up or down")
    return keys


def _sorted(op: HloOp, xs: Sequence[Value], axis: int, count: Dim | None = None) -> list[Value]:
    b, order = op.b, None
    keys, xs = (
        _keys(op, xs),
        [move_axis(b, b.coerce(x, xs[0].shape, "a sort"), axis, -1) for x in xs],
    )
    for key in reversed(keys):
        x = xs[key.operand] if order is None else take_along(b, xs[key.operand], order)
        ranks = total_order(b, x) if key.order == "total" or x.dtype == "bool" else x
        places = b.argsort(ranks, descending=key.descending)
        order = places if order is None else take_along(b, order, places)
    assert order is not None
    order = order if count is None else b.slice_axis(order, -1, 0, count)
    return [move_axis(b, take_along(b, x, order), -1, axis) for x in xs]


# A stable sort serves where any is allowed.
@register("sort", "dimension is_stable")
def _sort(op: HloOp) -> list[Value]:
    return _sorted(op, op.values, op.attrs.get("dimension", -1))


# The exact result meets any target of recall.
@register(
    "@ApproxTopK @stablehlo.dynamic_approx_top_k", "mhlo.backend_config indices_of_shape_operands"
)
def _approximate_top_k(op: HloOp) -> list[Value]:
    settings = dict(op.attrs.get("mhlo.backend_config") or op.attrs["backend_config"])
    count = settings.pop("top_k") if op.type == "@ApproxTopK" else op.dims(4)[0]
    axis = settings.pop("reduction_dim")
    for hint in ("recall_target", "is_fallback", "reduction_input_size_override"):
        settings.pop(hint, None)
    if settings != {"aggregate_to_topk": True}:
        op.refuse(f"the settings {settings} are not supported")
    return _sorted(op, op.values[:2], axis, count)


def _top(b: Builder, x: Value, count: Dim, *, largest: bool = True) -> list[Value]:
    _, places = reductions.top_k(b, total_order(b, x), count, largest=largest)
    return [take_along(b, x, places), b.cast(places, "int32")]


# A stable result serves where any is allowed.
@register("chlo.top_k", "k is_stable")
def _top_k(op: HloOp) -> list[Value]:
    return _top(op.b, op.value(0), op.attrs["k"])


@register("@stablehlo.dynamic_top_k")
def _dynamic_top_k(op: HloOp) -> list[Value]:
    return _top(op.b, op.value(0), op.dims(1)[0])


@register("@mhlo.topk", "mhlo.attributes mhlo.version")
def _older_top_k(op: HloOp) -> list[Value]:
    settings = op.attrs["mhlo.attributes"]
    if not {"k", "largest"}.issuperset(settings) or op.attrs.get("mhlo.version", 1) != 1:
        op.refuse(f"the settings {settings} are not supported")
    return _top(op.b, op.value(0), settings["k"], largest=settings.get("largest", True))
