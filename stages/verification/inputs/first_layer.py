"""Reads the scale of a model's inputs from the weights of its first layer.

A layer that was trained on raw features, or had a normalisation folded in, has small weights for
the large features, and a bias that cancels their mean.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ....graph.dtypes import Array

_ORDINARY = 5  # weights within this factor of the usual size say nothing about the inputs
_SATURATING_BIAS = 3
_OUTPUTS_PER_FEATURE = 5  # with fewer, features explain much of any bias by chance
_MOST_WEIGHTS = 1 << 21


class Scaling(NamedTuple):
    """The estimated mean and standard deviation of each input feature."""

    centre: Array
    spread: Array


def scaling_of(weights: Array, gain: Array, bias: Array, by_feature: bool) -> Scaling | None:
    """The inputs for which `(x @ weights) * gain + bias` is near 1. A filter has taps first."""
    if not 0 < weights.size <= _MOST_WEIGHTS:
        return None
    taps = weights.astype(np.float64).reshape(-1, *weights.shape[-2:]) * gain
    if not np.isfinite(taps).all() or not np.isfinite(bias).all():
        return None
    power = np.square(taps).mean((0, 2)) * len(taps) * taps.shape[1]
    if not by_feature:
        power = np.full_like(power, power.mean())
    # Weights that have decayed to nothing belong to a feature that does not matter.
    spread = np.where(power > 1e-16 * power.max(), power, 1) ** -0.5
    # A batch normalisation has measured the layer's outputs, which weights alone only hint at.
    usual = np.median(spread) if np.ptp(gain) else 1.0
    spread = np.where((spread > usual * _ORDINARY) | (spread < usual / _ORDINARY), spread, usual)
    return Scaling(spread * _offsets(taps.sum(0).T * spread, bias), spread)


def _offsets(matrix: Array, bias: Array) -> Array:
    """Estimates the features' means, as the inputs that cancel the layer's bias.

    It gives zeros unless the bias would saturate the layer, or a few features explain most of it in
    many outputs, as the three colours of raw pixels do.
    """
    (outputs, features), power = matrix.shape, np.square(bias).mean()
    saturates = power > _SATURATING_BIAS**2
    if saturates or outputs >= _OUTPUTS_PER_FEATURE * features:
        offsets = np.linalg.lstsq(matrix, -bias, rcond=1e-4)[0]
        if saturates or np.square(matrix @ offsets + bias).mean() < power / 2:
            return offsets
    return np.zeros(features)
