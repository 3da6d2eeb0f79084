"""Nests: tensors or other items in lists, tuples and dicts, as layers take and give them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any


def leaves(nest: Any) -> list[Any]:
    """The items of nested lists and dicts, in Keras's order: dicts by sorted key."""
    if isinstance(nest, Mapping):
        nest = [nest[key] for key in sorted(nest)]
    if not isinstance(nest, list | tuple):
        return [nest]
    return [leaf for item in nest for leaf in leaves(item)]


def mapped(change: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, Mapping):
        return {key: mapped(change, item) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        return type(nest)(mapped(change, item) for item in nest)
    return change(nest)
