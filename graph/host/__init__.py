"""Work that is not arithmetic, in Python and NumPy: the functions that `host` nodes name.

A function is registered as a factory. It gets the node's settings as keyword arguments, once per
loaded model, and returns a callable from arrays to a sequence of arrays. Bundles store these names
and settings, so they never change meaning.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from ...base.errors import InputError, ModelError
from ..dtypes import Array

Kernel = Callable[..., Sequence[Array]]
Factory = TypeVar("Factory", bound=Callable[..., Kernel])

# The only function whose results do not follow from its operands.
SEED = "random.seed"

# The families that are not named after their module. Bundles store these names.
_MODULES = {"boxes": ["complex_numbers", "lists"], "pieces": ["lists"]}
_FACTORIES: dict[str, Callable[..., Kernel]] = {}


def host_function(name: str) -> Callable[[Factory], Factory]:
    """Registers a factory. `family.name` lives in the module `family` here, imported on demand."""

    def register(factory: Factory) -> Factory:
        if _FACTORIES.setdefault(name, factory) is not factory:
            raise ValueError(f"the host function {name!r} is already registered")
        return factory

    return register


def host_kernel(name: str) -> Callable[[Kernel], Kernel]:
    """Registers a function that prepares nothing: it takes arrays, and the settings as keywords."""

    def register(kernel: Kernel) -> Kernel:
        host_function(name)(lambda **settings: partial(kernel, **settings))
        return kernel

    return register


def factory_of(name: str) -> Callable[..., Kernel]:
    family, dot, _ = name.partition(".")
    if name not in _FACTORIES and dot and family.isidentifier():
        try:
            for module in _MODULES.get(family, [family]):
                importlib.import_module(f".{module}", __name__)
        except ModuleNotFoundError as error:
            if error.name != f"{__name__}.{family}":
                raise
    if name not in _FACTORIES:
        raise ModelError(
            f"the model needs the host function {name!r}: import the module that registers it"
        )
    return _FACTORIES[name]


@host_kernel("extent")
def _extent(count: Array) -> Sequence[Array]:
    if count < 0:
        raise InputError(f"the inputs lead to the negative size {count}")
    return [np.empty((int(count), 0), bool)]


@host_function("measure")
def _measure() -> Kernel:
    """Passes its operands on, so that its node can bind new symbols to their sizes."""
    return lambda *arrays: arrays


@host_kernel("broadcast_extent")
def _broadcast_extent(*counts: Array) -> Sequence[Array]:
    """It never fails. Constraints refuse sizes that do not fit, where they do meet."""
    return [np.empty((max(0, next((int(n) for n in counts if n != 1), 1)), 0), bool)]
