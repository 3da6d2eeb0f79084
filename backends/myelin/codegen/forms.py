"""Tells when two steps differ only in their buffers, so that their kernel is written once."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ..schedule.expressions import Apply, Buffer, Load
from ..schedule.steps import Step, Store


def form_of(step: Step) -> tuple[Hashable, list[Buffer]]:
    """The step's structure with its buffers replaced by numbers, and those buffers in order."""
    numbers: dict[Buffer, int] = {}

    def key(item: Any) -> Any:
        if isinstance(item, Load):
            number = numbers.setdefault(item.buffer.root, len(numbers))
            lookups = tuple((key(x.index), x.limit, x.stride) for x in item.lookups)
            return number, item.buffer.kind, item.dtype, item.offset, item.strides, lookups
        if isinstance(item, Apply):
            return item.op, item.dtype, *map(key, item.operands)
        if isinstance(item, Store):
            return key(item.target), key(item.value), item.kept
        if isinstance(item, Step):
            return type(item), *(key(x) for name, x in vars(item).items() if name != "layer")
        return tuple(map(key, item)) if isinstance(item, list) else item

    return key(step), list(numbers)
