"""Extra checks for narrow weights: those that Myelin stores in a type of lower precision.

Their rounding error grows with the inputs, so a comparison on small inputs proves little.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...backends.myelin.recipes import rounded
from ...backends.table import MYELIN
from ...bundle.artifacts import PackedWeight
from ...bundle.reader import Bundle
from ...graph.serialize import cell_from_json
from ..options import VerifyOptions
from .strength.coverage import Coverage

_EXACT = 1e-6  # the error of weights that were rounded before
_MOST_MEASURED = 1 << 20  # elements of each tensor


class NarrowTensor(NamedTuple):
    """The weights of one product, as Myelin stores them."""

    kernels: list[str]  # the variables that it is made of
    error: float  # of a layer whose outputs are near 1: its root mean square
    overflows: bool


def _measured(bundle: Bundle, packed: PackedWeight) -> NarrowTensor:
    cell = cell_from_json(packed.recipe["cell"])
    shape = cell.graph.outputs[0].fixed_shape
    plain = replace(packed, dtype="float32", recipe={**packed.recipe, "layout": "plain"})
    error, overflows = None, False
    for chunk in MYELIN.evaluate(plain, bundle.variable):
        largest = np.abs(chunk[np.isfinite(chunk)]).max(initial=0, keepdims=True)
        overflows |= not np.isfinite(rounded(largest[None], packed.dtype)).all()
        if error is None:
            width = min(chunk.size, shape[-1])
            rows = max(1, min(chunk.size, _MOST_MEASURED) // width)
            matrix = chunk[: rows * width].reshape(rows, width).astype(np.float64)
            power = np.square(matrix).sum()
            loss = np.square(rounded(matrix, packed.dtype) - matrix).sum()
            error = float(np.sqrt(loss / power)) if power else 0.0
    matrices = [name for name, value in cell.variables.items() if value.rank > 1]
    return NarrowTensor(
        matrices or list(cell.variables), error if error and error > _EXACT else 0.0, overflows
    )


def narrow_tensors(bundle: Bundle, packed_weights: Sequence[PackedWeight]) -> list[NarrowTensor]:
    dtype = bundle.manifest.myelin_weights
    narrow = [
        r for r in packed_weights if r.dtype == dtype != "float32" and r.recipe["layout"] != "plain"
    ]
    with np.errstate(all="ignore"):
        return [_measured(bundle, packed) for packed in narrow if all(packed.shape)]


def overflows(bundle: Bundle, tensors: Sequence[NarrowTensor], coverage: Coverage) -> Iterator[str]:
    """Names each weight that is too large for its type. Saturation may hide it from any input."""
    for tensor in tensors:
        if tensor.overflows:
            arrays = {name: bundle.variable(name).reshape(-1) for name in tensor.kernels}
            peaks = {name: float(x[np.nanargmax(np.abs(x))]) for name, x in arrays.items()}
            name = max(peaks, key=lambda each: abs(peaks[each]))
            yield (
                f"{coverage.kernel(name)} holds {peaks[name]:g}, which overflows "
                f"{bundle.manifest.myelin_weights}"
            )


def unproven(
    tensors: Sequence[NarrowTensor], coverage: Coverage, options: VerifyOptions, dtype: str
) -> Iterator[str]:
    """Messages about narrow weights whose error neither real nor generated inputs can bound."""
    reached, exercised = coverage.exercised(by_real_inputs=True), coverage.exercised()
    untested: set[str] = set()
    coarse: dict[str, float] = {}
    for tensor in tensors:
        names = coverage.weights.intersection(tensor.kernels) - reached if tensor.error else set()
        untested |= names - exercised
        if tensor.error > options.rtol + options.atol:
            coarse |= dict.fromkeys(names & exercised, tensor.error)
    if untested:
        layers = ", ".join(coverage.layers(untested))
        yield f"the {dtype} weights of {layers} could not be tested: no input made their error show"
    if coarse:
        layers = ", ".join(coverage.layers(set(coarse)))
        yield (
            f"the {dtype} weights of {layers} could not be tested: they are off by up to "
            f"{max(coarse.values()):.2g} of their size, so only real inputs can show that the "
            "outputs stay within the tolerance"
        )
