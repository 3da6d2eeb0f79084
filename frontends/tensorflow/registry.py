"""The table of TensorFlow ops: what converts each, and the attributes that it knows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from .. import entries
from ..entries import OneOf, import_modules
from . import ops
from .items import Item

if TYPE_CHECKING:
    from .op import Op

__all__ = ["Entry", "OneOf", "Result", "register_op", "registered_ops"]

# An op with several named outputs gives a dict, under TensorFlow's names and in its order.
Result: TypeAlias = Item | Sequence[Item] | Mapping[str, Item | Sequence[Item]] | None
Handler: TypeAlias = Callable[["Op"], Result]
Entry: TypeAlias = entries.Entry[Result]
_Decorated = TypeVar("_Decorated", bound=Handler)


_ENTRIES: dict[str, Entry] = {}


def register_op(
    names: str, attributes: str = "", /, **defaults: Any
) -> Callable[[_Decorated], _Decorated]:
    """Registers a function that converts the ops in `names`, which spaces separate.

    `attributes` lists those without a default. Exporters leave out an attribute that has its
    default, so the others are given as keywords, each with that default or a `OneOf`. A node with
    any other attribute is refused.
    """

    def register(handler: _Decorated) -> _Decorated:
        if not getattr(handler, "__module__", "").startswith(ops.__name__):
            _load_families()  # so that a taken name is the user's error, raised at their line
        for name in names.split():
            if name in _ENTRIES:
                raise ValueError(f"the op {name!r} is already registered")
            _ENTRIES[name] = Entry.declared(handler, attributes, defaults)
        return handler

    return register


@cache
def _load_families() -> None:
    import_modules(ops)


def registered_ops() -> Mapping[str, Entry]:
    _load_families()
    return _ENTRIES
