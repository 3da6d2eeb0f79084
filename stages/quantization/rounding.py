"""Turns a layer's weights into integers that suit its real inputs, and predicts the error.

Channels of the input that are large get smaller, and their weights larger (SmoothQuant). The mean
input goes into a bias. Each weight's rounding error is made up for by those after it (GPTQ).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...backends.myelin.abi import CHAIN, HEADROOM
from ...backends.myelin.recipes import chains
from ...graph.dtypes import Array
from .calibration import Sample
from .layers import INT8, Layer

_BLOCK = 256  # weights make up for each other within this many depths
_CHAIN_DEPTH = 4 * CHAIN
# A column's weights of 8 bits add up to at most this: half of what could overflow an int32 sum.
_BYTE_TOTAL = 2**30 // 255
_QUIETEST = 0.3  # a channel that was silent in the sample may not be so later


class Quantized(NamedTuple):
    """The layer computes `(x * gain + shift) @ (weights * scales) + bias`.

    A table has only weights, and a scale for each row.
    """

    arrays: dict[str, Array]
    error: float  # the squared error that it adds to the outputs, in no fixed unit


def _table(matrix: Array, sample: Sample, precision: str) -> Quantized:
    top, (rows, _, _, effects) = np.iinfo(precision).max, sample.drawn()
    scales = np.maximum(np.abs(matrix).max(1) / top, 1e-30)
    arrays = {"weights": np.rint(matrix / scales[:, None]).astype(precision), "scales": scales}
    return Quantized(arrays, float(effects @ np.square(np.abs(rows).max(1) / top) / 12))


def _floored(sizes: Array) -> Array:
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 1
    return np.asarray(np.hypot(sizes, _QUIETEST * typical))


def _gain(rows: Array, shares: Array, matrix: Array, columns: Array, channels: int) -> Array:
    """By channel: the factor that makes the input's size equal to that of its weights.

    Large weights count more, as they set the step of their whole column.
    """
    inputs, weights = (np.square(x / (np.abs(x).max() or 1)) for x in (rows, matrix))
    inputs = (shares @ inputs).reshape(-1, channels).mean(0) ** 0.5
    weights = (np.square(weights) @ columns).reshape(-1, channels).mean(0) ** 0.25
    gain = np.sqrt(_floored(weights) / _floored(inputs))
    return np.asarray(gain / np.median(gain), np.float32)


def _in_blocks(x: Array) -> Array:
    """[depth, n] as [block, depth, n], with zeros at the end."""
    count = -(-len(x) // _BLOCK)
    size = -(-len(x) // (count * _CHAIN_DEPTH)) * _CHAIN_DEPTH
    return np.pad(x, [(0, count * size - len(x)), (0, 0)]).reshape(count, size, -1)


def _feedback(rows: Array, shares: Array) -> Array:
    """GPTQ's factor for each block: the upper Cholesky factor of the inputs' inverse covariance."""
    x = _in_blocks((rows * np.sqrt(shares)[:, None]).T)
    covariance, size = (x @ x.swapaxes(1, 2)).astype(np.float64), x.shape[1]
    variances = np.einsum("bii->bi", covariance)
    # With few rows, correlations are mostly chance.
    doubt = max(0.02, size / (size + 1 / float(shares @ shares)) / 2)
    own = variances + 1e-3 * (variances.mean() or 1)
    covariance *= 1 - doubt
    variances[...] = own
    return np.linalg.cholesky(np.linalg.inv(covariance)).swapaxes(1, 2).astype(np.float32)


def _bytes(layer: Layer, matrix: Array, feedback: Array) -> tuple[Array, Array, Array]:
    """Weights for the quickest kernel, their scales, and each column's mean squared error."""
    top, sizes = layer.largest_byte, np.abs(matrix)
    scales = np.maximum(sizes.max(0) / top, sizes.sum(0) / _BYTE_TOTAL)
    has_chains = not layer.has_dot and layer.depth % _CHAIN_DEPTH == 0 and layer.channels % 4 == 0
    for side in (np.maximum, np.minimum) if has_chains else ():
        sums = np.abs(chains(side(matrix, 0)).sum((1, 3))).max((0, 1))
        scales = np.maximum(scales, sums / HEADROOM)
    scales = np.maximum(scales, 1e-30)
    wanted = _in_blocks(matrix / scales)
    errors = np.zeros_like(wanted)
    for first in range(0, wanted.shape[1], _CHAIN_DEPTH):
        last = first + _CHAIN_DEPTH
        wanted[:, first:last] -= feedback[:, :first, first:last].swapaxes(1, 2) @ errors[:, :first]
        # What each of a chain's two sums has left, above zero and below.
        room = np.full((2, 2, *wanted[:, 0].shape), HEADROOM if has_chains else np.inf, np.float32)
        for at in range(first, last):
            x = wanted[:, at] - (feedback[:, None, first:at, at] @ errors[:, first:at])[:, 0]
            above, below = room[at // 2 % 2]
            level = np.rint(x).clip(-np.minimum(below, top), np.minimum(above, top))
            above -= np.maximum(level, 0)
            below += np.minimum(level, 0)
            wanted[:, at], errors[:, at] = level, (x - level) / feedback[:, at, at, None]
    levels = wanted.reshape(-1, matrix.shape[1])[: len(matrix)].astype(np.int8)
    return levels, scales, np.einsum("bkn,bkn->n", errors, errors) * np.square(scales)


def _pairs(matrix: Array, top: int) -> tuple[Array, Array]:
    """The finest int16 weights whose sums fit an int32, for any inputs up to `top`."""
    sizes, room = np.abs(matrix), (2**31 - 1) // top - len(matrix)
    scales = np.maximum(sizes.max(0) / (2**15 - 2), sizes.sum(0, np.float64) / room * 1.001)
    scales = np.maximum(scales, 1e-30).astype(np.float32)
    return np.rint(matrix / scales).astype(np.int16), scales


def quantize_layer(layer: Layer, matrix: Array, sample: Sample, precision: str) -> Quantized:
    if layer.kind == "table":
        return _table(matrix, sample, precision)
    (rows, peaks, shares, effects), grid = sample.drawn(), layer.grid(precision)
    columns = (sample.columns / sample.columns.sum()).astype(np.float32)
    mean, taps = shares @ rows, layer.depth // layer.channels
    is_centred = layer.kind == "pointwise" and not layer.is_positive
    centre = mean if is_centred else np.zeros(layer.channels, np.float32)
    rows = rows - np.tile(centre, taps)
    gain = _gain(rows, shares, matrix, columns, layer.channels)
    rows, peaks = rows * np.tile(gain, taps), (peaks - centre) * gain
    smoothed, offset = matrix / np.tile(gain, taps)[:, None], shares @ rows
    varying = rows - offset
    energies = np.einsum("rk,rk->r", varying, varying)
    if precision == INT8:
        levels, scales, losses = _bytes(layer, smoothed, _feedback(varying, shares))
        per_energy = losses @ columns / (shares @ energies or 1)
    else:
        levels, scales = _pairs(smoothed, grid.top)
        per_energy = np.square(scales) @ columns / 12
    span = np.ptp(peaks, 1) if grid.span == "both" else np.abs(peaks).max(1)
    reach = (rows != 0) @ (np.square(smoothed) @ columns)  # a zero is exact
    errors = per_energy * energies + np.square(span / grid.top) / 12 * reach
    bias = mean.astype(np.float64) @ matrix - offset @ levels.astype(np.float32) * scales
    arrays = {"weights": levels, "scales": scales, "gain": gain, "bias": bias.astype(np.float32)}
    return Quantized(arrays | ({"shift": -centre * gain} if is_centred else {}), effects @ errors)
