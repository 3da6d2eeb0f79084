"""The table in which a front end finds what converts each op, and the refusal of all the rest."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ..base.errors import ModelError, listed, printable
from ..graph.extensions import Entry, OneOf, Op, Refusal, Registry
from ..graph.ir import Value
from ..graph.nn.complex_numbers import Complex

__all__ = ["Entry", "OneOf", "Op", "Refusal"]  # which live below the front ends, for plug-ins

_Op = TypeVar("_Op", bound=Op)
_MAX_LISTED, _MAX_PLACES = 200, 5


class OpTable(Registry):
    """A front end's built-in entries, which the modules of `packages` register, and its plug-ins'.

    `reasons` says, by a pattern of their names, why some ops will never be supported.
    """

    def __init__(
        self,
        noun: str,
        packages: Sequence[str],
        *,
        plugins: Registry | None = None,
        reasons: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(noun)
        self.plugins = plugins or Registry(noun)
        self._packages, self._reasons = packages, reasons or {}

    @functools.cached_property
    def built_in(self) -> Mapping[str, Entry]:
        for package in map(importlib.import_module, self._packages):
            for module in pkgutil.iter_modules(package.__path__):
                importlib.import_module(f"{package.__name__}.{module.name}")
        return self.entries

    def get(self, name: str) -> Entry | None:
        """A plug-in's entry comes first, so that it goes on working once its op is built in."""
        return self.plugins.entries.get(name) or self.built_in.get(name)

    def objections(self, name: str, attrs: Mapping[str, Any]) -> list[str]:
        """What is wrong with a node, whatever its inputs are."""
        if (entry := self.get(name)) is None:
            reasons = (why for pattern, why in self._reasons.items() if re.fullmatch(pattern, name))
            return [next(reasons, f"this {self.noun} is not supported")]
        return [
            f"the attribute {key} = {value!r:.60} is not supported"
            for key, value in attrs.items()
            if not entry.accepts(key, value)
        ]


class UnsupportedModelError(ModelError):
    """The error that lists everything in a model that cannot be converted."""

    def __init__(self, problems: Sequence[str], advice: str = "") -> None:
        self.problems, self.advice = list(problems), advice
        message = listed("the model cannot be converted:", problems, _MAX_LISTED)
        super().__init__(f"{message}\n{advice}".rstrip())

    def __reduce__(self) -> tuple[type, tuple[list[str], str]]:
        return type(self), (self.problems, self.advice)


class Unsupported:
    """Collects what cannot be converted: one line for each op and reason, with its places."""

    def __init__(self) -> None:
        self.places: dict[tuple[str, str], dict[str, None]] = {}

    def __bool__(self) -> bool:
        return bool(self.places)

    def add(self, op: str, place: str, reason: str) -> None:
        self.places.setdefault((op, reason), {})[place] = None

    def error(self, advice: str = "") -> UnsupportedModelError:
        lines = []
        for (op, reason), found in self.places.items():
            places = [place for place in found if place]
            where = f" at {', '.join(places[:_MAX_PLACES])}" if places else ""
            more = f" and {len(places) - _MAX_PLACES:,} more" if places[_MAX_PLACES:] else ""
            lines.append(printable(f"{op}{where}{more}: {reason}"))
        return UnsupportedModelError(lines, advice)


def componentwise(handler: Callable[[_Op], Any]) -> Callable[[_Op], Any]:
    """Extends a linear op to complex inputs, by applying it to both parts."""

    @functools.wraps(handler)
    def convert(op: _Op) -> Any:
        if not any(isinstance(item, Complex) for item in op.inputs):
            return handler(op)
        reals = [item.real if isinstance(item, Complex) else item for item in op.inputs]
        imags = [item.imag if isinstance(item, Complex) else item for item in op.inputs]
        real = handler(dataclasses.replace(op, inputs=reals))
        imag = handler(dataclasses.replace(op, inputs=imags))
        return Complex(real, imag) if isinstance(real, Value) else list(map(Complex, real, imag))

    return convert
