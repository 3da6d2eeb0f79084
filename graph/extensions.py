"""What a plug-in needs to add an op or a layer. The built-in ones are written in the same way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Protocol, TypeVar

from ..base.errors import ModelError
from ..base.registrations import tracked
from . import dtypes
from .builder import Builder
from .dtypes import Array
from .ir import Value
from .sizes import Dim

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_Item = TypeVar("_Item")


class Refusal(ModelError):
    """Why one op or layer cannot be converted. The front end adds where it is."""


class OneOf:
    """The values that an attribute or config key may have. The first is its default."""

    def __init__(self, *choices: Any) -> None:
        self.choices = choices


@dataclass(frozen=True)
class Entry:
    """The function that converts an op or layer, and the attributes or config keys it knows."""

    handler: Callable[..., Any]
    attributes: frozenset[str]
    defaults: Mapping[str, Any]
    choices: Mapping[str, tuple[Any, ...]]

    def accepts(self, name: str, value: Any) -> bool:
        return name in self.attributes and (name not in self.choices or value in self.choices[name])


class Registry:
    """Entries by the name of their op or layer."""

    def __init__(self, noun: str) -> None:
        self.noun = noun
        self.entries: dict[str, Entry] = {}

    def register(
        self, names: str, attributes: str = "", /, **defaults: Any
    ) -> Callable[[_Handler], _Handler]:
        """Registers a function that converts the ops or layers in `names`, which spaces separate.

        `attributes` lists the attributes or config keys without a default. The others are given
        as keywords, each with its default or a `OneOf`. A node with any other is refused.
        """
        choices = {name: x.choices for name, x in defaults.items() if isinstance(x, OneOf)}
        defaults |= {name: allowed[0] for name, allowed in choices.items()}
        known = frozenset([*attributes.split(), *defaults])

        def add(handler: _Handler) -> _Handler:
            for name in names.split():
                if name in self.entries:
                    raise ValueError(f"the {self.noun} {name!r} is already registered")
                self.entries[name] = Entry(tracked(handler), known, defaults, choices)
            return handler

        return add


# What plug-ins have registered. Each front end's `OpTable` holds its built-in entries.
TENSORFLOW_OPS, ONNX_OPS, KERAS_LAYERS = Registry("op"), Registry("op"), Registry("layer")
register_op = TENSORFLOW_OPS.register
register_onnx_op = ONNX_OPS.register
register_layer = KERAS_LAYERS.register


@dataclass(frozen=True)
class Op:
    """A node's type, attributes and converted inputs, and the builder to add primitives to."""

    type: str
    attrs: Mapping[str, Any]
    inputs: Sequence[Any]
    b: Builder

    def refuse(self, reason: str) -> NoReturn:
        """Says what is unsupported. The message will name the op and its node."""
        raise Refusal(reason)

    def raw(self, attribute: str) -> bytes:
        """A string attribute as the bytes that it was."""
        text: str = self.attrs[attribute]
        return text.encode(errors="surrogateescape")

    def item(self, index: int, kind: Callable[..., _Item]) -> _Item:
        """An input that must be of this class."""
        item: _Item = self.inputs[index]
        if type(item) is not kind:
            found = {"Complex": "complex", "NoneType": "absent"}.get(name := type(item).__name__)
            self.refuse(f"input {index} is {found or f'a {name}'}, which is not supported here")
        return item

    def value(self, index: int) -> Value:
        """An input that is a real, integer, bool or string tensor."""
        return self.item(index, Value)

    @property
    def values(self) -> list[Value]:
        return [self.value(index) for index in range(len(self.inputs))]

    def ranked(self, index: int, *ranks: int) -> Value:
        """An input that must have one of these ranks."""
        x = self.value(index)
        if x.rank not in ranks:
            self.refuse(f"input {index} must have rank {' or '.join(map(str, ranks))}, but is {x}")
        return x

    def scalar(self, index: int) -> Value:
        """An input that must hold one element."""
        return self.b.reshape(self.value(index), [])

    def known(self, index: int) -> Array | None:
        """The contents of an input, if they follow from constants alone."""
        return self.b.evaluate(self.value(index))

    def constant(self, index: int) -> Array:
        array = self.known(index)
        if array is None:
            self.refuse(f"input {index} must be a constant")
        return array

    def integers(self, index: int) -> list[int]:
        """A constant integer input of any rank, flattened."""
        return [int(number) for number in self.constant(index).flat]

    def integer(self, index: int) -> int:
        return self._only(index, self.integers(index))

    def dims(self, index: int) -> list[Dim]:
        """An integer input as sizes, flattened. The host measures any that depend on the data."""
        value = self.value(index)
        known = self.b.known_sizes(value)
        if known is None or value.dtype not in dtypes.INTEGERS:
            self.refuse(f"input {index} must be a fixed number of integers, not {value}")
        return [
            self.b.bind_size(self.b.element(value, place)) if dim is None else dim
            for place, dim in enumerate(known.flat)
        ]

    def dim(self, index: int) -> Dim:
        return self._only(index, self.dims(index))

    def _only(self, index: int, items: Sequence[_Item]) -> _Item:
        if len(items) != 1:
            self.refuse(f"input {index} must hold one number, not {len(items)}")
        return items[0]

    def file(self, index: int) -> Path:
        """The asset that a constant input names. It lies inside the model's folder."""
        self.refuse("this kind of model has no assets")


class Layer(Protocol):
    """One call of a Keras layer, as docs/layers.md describes it."""

    @property
    def config(self) -> Mapping[str, Any]: ...
    @property
    def b(self) -> Builder: ...
    @property
    def dtype(self) -> str: ...
    def refuse(self, reason: str) -> NoReturn: ...
    def weight(self, name: str, shape: Sequence[Dim], *, trainable: bool = True) -> Value: ...
    def sublayer(self, attribute: str, kind: str, /, **config: Any) -> Callable[..., Any]: ...
    def mask(self, x: Value) -> Value | None: ...
    def masked(self, y: Value, mask: Value | None) -> Value: ...
