"""Finds a model whose training diverged, whether or not its weights stayed finite."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from ...backends.table import REFERENCE, is_slim
from ...base.errors import InputError
from ...bundle.reader import Bundle
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.ir import Value

_CHUNK = 1 << 22
_HUGE = 1e4
_FREE_SIZE = 8


def nonfinite_weights(bundle: Bundle) -> Iterator[str]:
    slim = is_slim(bundle.manifest)  # then some weights are there only in their packed form
    for name, entry in bundle.manifest.variables.items():
        inexact = entry.dtype in dtypes.FLOATS or entry.dtype.startswith("complex")
        if (entry.origin == "packed" and not slim) or not inexact:
            continue
        # Graphs use infinite constants on purpose, as masks and open-ended bounds.
        is_bad = np.isnan if entry.origin == "constant" else lambda x: ~np.isfinite(x)
        flat = bundle.variable(name).reshape(-1)
        count = sum(int(is_bad(flat[i : i + _CHUNK]).sum()) for i in range(0, flat.size, _CHUNK))
        if count:
            yield f"{entry.source or name!r} has {count} NaN or infinite values of {flat.size}"


def _ordinary(value: Value) -> Array:
    """Floats near 1, which roots and logarithms take, and otherwise zeros or a word."""
    shape = [size if isinstance(size, int) else _FREE_SIZE for size in value.shape]
    if value.dtype in dtypes.FLOATS:
        return np.random.default_rng(0).uniform(0.5, 1.5, shape)
    return np.full(shape, b"a" if value.dtype == "string" else 0, dtypes.to_numpy(value.dtype))


def overflowing_outputs(bundle: Bundle) -> Iterator[str]:
    """Verification scales its inputs down to suit the weights, so it never sees an overflow.

    A sound model may answer NaN for made-up inputs, so it also takes a huge weight matrix.
    """
    from ...runtime.model import Version

    slim = is_slim(bundle.manifest)
    matrices = (
        bundle.variable(name)
        for name, entry in bundle.manifest.variables.items()
        if entry.dtype in dtypes.FLOATS
        and (slim if entry.origin == "packed" else len(entry.shape) > 1)
    )
    # Masks are huge too, but only below zero.
    if bundle.manifest.takes_sentences or not any(x.size and x.max() > _HUGE for x in matrices):
        return
    version = Version(bundle, None if slim else REFERENCE.name, True, 1)
    for signature, plan in bundle.functions.items():
        inputs = {n: _ordinary(x) for n, x in plan.inputs.items() if n not in plan.defaults}
        with contextlib.suppress(InputError):
            for name, array in version.callers[signature].run(inputs).items():
                lost = (array != array) | (array.dtype.kind == "f" and np.isinf(array))
                if 2 * np.count_nonzero(lost) > array.size:
                    yield f"{name!r} is NaN or infinite for ordinary inputs, with huge weights"
