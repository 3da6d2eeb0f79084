"""A signature as callers see it, and the checking and casting of their inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.errors import InputError, listed, printable
from ..bundle.program import FunctionPlan
from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.ir import Value


@dataclass(frozen=True)
class TensorSpec:
    dtype: str
    shape: tuple[int | None, ...]  # None for a size that varies


@dataclass(frozen=True)
class Signature:
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]


def _spec(values: Sequence[Value]) -> TensorSpec:
    """What one tensor has in common in all of a function's variants, of those with its rank."""
    shapes = [value.shape for value in values if value.rank == values[0].rank]
    axes = [(dims[0], len(set(dims)) == 1) for dims in zip(*shapes, strict=True)]
    return TensorSpec(
        values[0].dtype, tuple(d if agreed and isinstance(d, int) else None for d, agreed in axes)
    )


def signature_of(plan: FunctionPlan) -> Signature:
    plans = (plan, *plan.variants)
    return Signature(
        {name: _spec([each.inputs[name] for each in plans]) for name in plan.inputs},
        {name: _spec([each.outputs[name] for each in plans]) for name in plan.outputs},
    )


def describe(name: str, plan: FunctionPlan) -> str:
    inputs, outputs = (
        ", ".join(f"{key}: {value}" for key, value in values.items())
        for values in (plan.inputs, plan.outputs)
    )
    return printable(f"{name}({inputs}) -> {outputs}")


def with_signature(error: Exception, name: str, plan: FunctionPlan) -> str:
    return f"{error}\nThe signature is {describe(name, plan)}"


def default_signature(names: Collection[str]) -> str | None:
    """The one that a caller gets who names none."""
    if len(names) == 1:
        return next(iter(names))
    return "serving_default" if "serving_default" in names else None


def chosen_signature(functions: Mapping[str, FunctionPlan], wanted: str | None) -> str:
    """The signature that a caller means. The error lists those that there are."""
    name = default_signature(functions) if wanted is None else wanted
    if name is not None and name in functions:
        return name
    problem = "name a signature" if name is None else f"there is no signature {name!r}"
    known = "\n  ".join(describe(*each) for each in functions.items())
    raise InputError(f"{problem}. The model has:\n  {known}")


def _as_strings(given: Any) -> Array:
    # Through a fixed-width array, a list's strings would lose their trailing NULs.
    array = np.array(given, object)
    flat = array.reshape(-1)
    for index, item in enumerate(flat):
        if type(item) is not bytes:
            if not isinstance(item, str | bytes):
                raise ValueError(f"holds {type(item).__name__} values, but must hold strings")
            flat[index] = item.encode() if isinstance(item, str) else bytes(item)
    return flat.reshape(array.shape)


def as_array(given: Any, dtype: str) -> Array:
    """`given` as an array of this type. A number is rounded to a float; nothing else may change."""
    if dtype == "string":
        return _as_strings(given)
    array, target = np.asarray(given), dtypes.to_numpy(dtype)
    if array.dtype == target:
        return array
    if array.dtype == object and array.size:  # as pandas gives for columns of several types
        array = np.array(array.tolist())
    have = dtypes.name_of(array.dtype)
    if not array.size:
        return np.empty(array.shape, target)
    inexact = dtype in dtypes.FLOATS or target.kind == "c"
    is_real = have in dtypes.FLOATS | dtypes.INTEGERS
    rounds = inexact and (is_real or array.dtype.kind == target.kind == "c")
    if not rounds and have not in dtypes.INTEGERS | {"bool"}:
        raise ValueError(f"is {have}, which cannot be cast safely to {dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(target)
        if rounds:
            kept = np.isfinite(result) == np.isfinite(array)
        else:
            kept = (result.real.astype(array.dtype) == array) & ((result.real < 0) == (array < 0))
    if not kept.all():
        raise ValueError(f"holds {array[~kept].flat[0]}, which does not fit {dtype}")
    return result


def check_names(plan: FunctionPlan, given: Mapping[str, Any], *, partial: bool = False) -> None:
    problems = [f"there is no input {name!r}" for name in given if name not in plan.inputs]
    if not partial:
        absent = [name for name in plan.inputs if name not in given and name not in plan.defaults]
        problems += [f"the input {name!r} is missing" for name in absent]
    if problems:
        raise InputError(problems[0] if len(problems) == 1 else listed("wrong names:", problems))


def arguments(plan: FunctionPlan, inputs: Mapping[str, Any]) -> list[Array]:
    """The inputs in the function's order and dtypes, with defaults for those left out."""
    if type(inputs) is not dict and not isinstance(inputs, Mapping):
        raise InputError(
            f"the inputs must be a dict of arrays by name, not {type(inputs).__name__}"
        )
    if inputs.keys() != plan.inputs.keys():
        check_names(plan, inputs)
        inputs = {**plan.defaults, **inputs}
    arrays = []
    for name, value in plan.inputs.items():
        try:
            arrays.append(as_array(inputs[name], value.dtype))
        except (ValueError, TypeError) as error:
            raise InputError(f"the input {name!r}: {error}") from error
    return arrays
