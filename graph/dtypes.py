"""Element types, by name. Strings are NumPy object arrays of `bytes`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

HALVES = frozenset({"float16", "bfloat16"})
FLOATS = HALVES | {"float32", "float64"}
SIGNED = frozenset({"int8", "int16", "int32", "int64"})
UNSIGNED = frozenset({"uint8", "uint16", "uint32", "uint64"})
INTEGERS = SIGNED | UNSIGNED
SMALL = frozenset({"int8", "uint8", "int16", "uint16"})  # what quantised values are held in
# What the compilers take. Values of any other type exist only on the host.
COMPILED = FLOATS | INTEGERS | {"bool"}
# "object" is an opaque value that one host op makes for another.
HOST_ONLY = frozenset({"string", "complex64", "complex128", "object"})
# The types that an input, a constant or a variable may have.
TENSORS = COMPILED | HOST_ONLY - {"object"}


@cache
def to_numpy(name: str) -> np.dtype[Any]:
    if name in ("string", "object"):
        return np.dtype(object)
    if name == "bfloat16":
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(name)


@cache
def name_of(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OSU" else dtype.name


def float_info(name: str) -> Any:
    """As `numpy.finfo`, and for bfloat16 too."""
    if name != "bfloat16":
        return np.finfo(to_numpy(name))
    import ml_dtypes  # which can take a second

    return ml_dtypes.finfo(to_numpy(name))  # type: ignore[no-untyped-call]


def zero(name: str) -> Any:
    """What an element of this type holds where nothing was written."""
    return b"" if name == "string" else 0


def zeros(shape: Sequence[int], name: str) -> Array:
    return np.full(shape, zero(name), to_numpy(name))
