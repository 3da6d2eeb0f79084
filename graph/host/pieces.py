"""Splits a tensor into a list of pieces that may differ in length."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...base.errors import InputError
from ..dtypes import Array
from . import Kernel, factory_of, host_function


@host_function("pieces.split")
def _split() -> Kernel:
    pack = factory_of("boxes.pack")()

    def split(x: Array, lengths: Array) -> Sequence[Array]:
        if (lengths < 0).any() or sum(lengths.tolist()) != len(x):
            raise InputError(f"the lengths of a list's pieces must add up to {len(x)}")
        pieces = np.split(x, np.cumsum(lengths))[:-1]
        return [np.concatenate([np.empty(0, object), *(pack(p[None])[0] for p in pieces)])]

    return split
