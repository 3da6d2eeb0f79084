"""What the tables of TensorFlow ops and of Keras layers share: their rows, and how they fill."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Generic, TypeVar

from ..base.registrations import tracked
from .op_table import OneOf as OneOf

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Entry(Generic[_Result]):
    """The function that converts an op or layer, and the attributes or config keys it knows."""

    handler: Callable[..., _Result]
    attributes: frozenset[str]
    defaults: Mapping[str, Any]
    choices: Mapping[str, tuple[Any, ...]]

    @classmethod
    def declared(
        cls, handler: Callable[..., _Result], plain: str, given: Mapping[str, Any]
    ) -> Entry[_Result]:
        """`plain` names those with no default. `given` has a default or a `OneOf` for the rest."""
        choices = {name: x.choices for name, x in given.items() if isinstance(x, OneOf)}
        defaults = {**given, **{name: allowed[0] for name, allowed in choices.items()}}
        return cls(tracked(handler), frozenset([*plain.split(), *given]), defaults, choices)

    def accepts(self, name: str, value: Any) -> bool:
        return name in self.attributes and (name not in self.choices or value in self.choices[name])


def import_modules(package: ModuleType) -> None:
    """Imports each module of a package, so that it registers its functions."""
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
