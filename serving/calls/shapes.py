"""The inputs that are taken although their shapes differ from the signature's.

TensorFlow Serving does not check shapes, and its clients rely on that in two ways.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ...base.errors import InputError
from ...bundle.program import FunctionPlan
from ...graph import sizes
from ...graph.sizes import Shape
from .lane import Arrays, ModelCall

_MAX_SINGLE_CALLS = 100_000


def column_inputs(plan: FunctionPlan) -> list[str]:
    """The inputs of shape [n, 1]."""
    plans = (plan, *plan.variants)
    return [name for name in plan.inputs if all(p.inputs[name].shape[1:] == (1,) for p in plans)]


def on_columns(function: ModelCall, names: Collection[str], inputs: Arrays) -> Arrays:
    """Takes a plain value for each row of those inputs, as Keras does."""
    flat = {n: x.reshape(-1, 1) for n, x in inputs.items() if x.ndim < 2 and n in names}
    return function({**inputs, **flat} if flat else inputs)


def on_each_element(
    function: ModelCall, name: str, shape: Shape, max_rank: float, inputs: Arrays
) -> Arrays:
    """Applies a function of one number to each element of an input of up to `max_rank` axes."""
    if name not in inputs or not inputs[name].size or inputs[name].ndim > max_rank:
        return function(inputs)
    given, ones = inputs[name], [1] * len(shape)
    if not sizes.is_static(shape):
        outputs = function({name: given.reshape(-1, *ones[1:])})
        return {key: x.reshape(given.shape) for key, x in outputs.items()}
    if given.size > _MAX_SINGLE_CALLS:
        raise InputError(
            f"the input {name!r} has {given.size:,} values. The model takes one at a time, and the "
            f"limit for that is {_MAX_SINGLE_CALLS:,}"
        )
    singles = given.reshape(-1, *ones)
    each = [function({name: singles[index, ...]}) for index in range(given.size)]
    return {key: np.stack([one[key] for one in each]).reshape(given.shape) for key in each[0]}
