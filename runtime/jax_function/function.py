"""The function that `as_jax` gives: it checks its arguments, and traces the signature's cells."""

# mypy: allow-untyped-calls
from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from ...backends.xla.dims import jax_dtype
from ...backends.xla.tracing import check_messages
from ...base.errors import ConfigError, InputError, ModelError, listed, printable
from ...bundle.program import FunctionPlan
from ...bundle.reader import Bundle
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.ir import Cell
from ..function import FunctionRunner
from ..signature import as_array, check_names
from .parameters import parameter_names
from .tracing import trace_cell

_WIDE = frozenset({"int64", "uint64", "float64"})
_ON_BITS = frozenset({"bitcast", "shl", "shr", "xor"})
_ENABLE = 'call jax.config.update("jax_enable_x64", True) first'


def _fits_32_bits(array: Array) -> bool:
    return array.dtype != np.int64 or bool((array == array.astype(np.int32)).all())


def _check_width(cells: Sequence[Cell], variables: Mapping[str, Array]) -> None:
    """Without 64-bit types jax narrows them, which suits indices but not a hash."""
    if jax_dtype("int64") == np.int64:
        return
    nodes = [node for cell in cells for node in cell.graph.walk()]
    numbers = [*variables.values(), *(n.attrs["value"] for n in nodes if n.op == "constant")]
    on_bits = (x.dtype for n in nodes if n.op in _ON_BITS for x in (*n.inputs, *n.outputs))
    types = {value.dtype for node in nodes for value in node.outputs}
    if "uint64" in types or not _WIDE.isdisjoint(on_bits) or not all(map(_fits_32_bits, numbers)):
        raise ConfigError(f"the model needs all 64 bits of its numbers: {_ENABLE}")
    if "float64" in types:
        warnings.warn(
            f"jax computes the model's float64 as float32, unless you {_ENABLE}", stacklevel=2
        )


def _converted(given: Any, dtype: str, what: str) -> Any:
    target = jax_dtype(dtype)
    if isinstance(given, jax.Array):
        if given.dtype.name in dtypes.FLOATS and dtype not in dtypes.FLOATS:
            raise InputError(f"{what}: is {given.dtype}, which cannot be cast safely to {dtype}")
        return jnp.asarray(given, target)
    try:
        return as_array(given, target.name)
    except (ValueError, TypeError) as error:
        raise InputError(f"{what}: {error}") from error


def _spoilt(x: jax.Array, failed: jax.Array) -> jax.Array:
    """What `jnp.take` gives for an index out of range. A float's gradient is NaN too."""
    if x.dtype.name in dtypes.FLOATS:
        return x * jnp.where(failed, np.nan, 1).astype(x.dtype)
    if x.dtype == np.bool_:
        return x | failed
    limits = np.iinfo(x.dtype)
    return jnp.where(failed, x.dtype.type(limits.min or limits.max), x)


class _TracedCell:
    """Stands for a compiled cell in a `FunctionRunner`, which checks the sizes and joins cells."""

    def __init__(
        self, cell: Cell, variables: Mapping[str, jax.Array], failures: dict[str, jax.Array]
    ) -> None:
        self._cell, self._variables, self._failures = cell, variables, failures

    def run(self, inputs: Sequence[jax.Array], sizes: Mapping[str, int]) -> list[jax.Array]:
        outputs, status = trace_cell(self._cell, inputs, self._variables, sizes)
        for code, message in enumerate(check_messages(self._cell), 1):
            self._failures[message] = jnp.asarray(status == code) | self._failures.get(
                message, False
            )
        return outputs


class PureFunction:
    """`fn(params, inputs)`. State goes in and out by name, and starts from its saved value."""

    def __init__(self, bundle: Bundle, plan: FunctionPlan) -> None:
        compiled = tuple(v for v in plan.variants if not any(s.on_host for s in v.segments))
        self._plan = plan = replace(plan, variants=compiled)
        self.__name__ = plan.name
        self._cells = [bundle.cell_with_origins(segment.cell) for segment in plan.all_segments]
        used = dict.fromkeys([*(n for cell in self._cells for n in cell.variables), *plan.states])
        if not set(used) <= set(bundle.manifest.variables):
            raise ModelError(
                "the bundle holds only the weights that native code reads. "
                "Convert the model without myelin.slim"
            )
        self._saved = {name: bundle.variable(name) for name in used}
        self._names = parameter_names(self._cells, {n: bundle.manifest.variables[n] for n in used})
        self._states = {f"state/{place}": name for place, name in enumerate(plan.states)}
        _check_width(self._cells, self._saved)
        self._traced = jax.jit(self._trace)

    def saved_parameters(self) -> dict[str, jax.Array]:
        return {name: jnp.array(self._saved[variable]) for variable, name in self._names.items()}

    def __repr__(self) -> str:
        return f"<JAX function of the signature {self._plan.name!r}>"

    def _trace(
        self, parameters: Mapping[str, jax.Array], arguments: Sequence[jax.Array]
    ) -> tuple[list[jax.Array], dict[str, jax.Array]]:
        """The results, and for the message of each check, whether it failed."""
        variables = {
            name: parameters[name] if name in parameters else jnp.asarray(array)
            for name, array in self._saved.items()
        }
        failures: dict[str, jax.Array] = {}
        segments: Any = [_TracedCell(cell, variables, failures) for cell in self._cells]
        results: Any = FunctionRunner(self._plan, segments, "jax").call(cast(Any, arguments))
        if failures:
            failed = jnp.stack(list(failures.values())).any()
            results = [_spoilt(x, failed) for x in results]
        return results, failures

    def _parameters(self, given: Mapping[str, Any]) -> dict[str, Any]:
        known = set(self._names.values())
        problems = [f"there is no parameter {name!r}" for name in given if name not in known]
        found = {}
        for variable, name in self._names.items():
            saved = self._saved[variable]
            if name not in given:
                problems.append(f"the parameter {name!r} is missing")
                continue
            x = found[variable] = _converted(
                given[name], saved.dtype.name, f"the parameter {name!r}"
            )
            if x.shape != saved.shape:
                problems.append(f"{name!r} has the shape {list(x.shape)}, not {list(saved.shape)}")
        if problems:
            raise InputError(listed("the parameters do not fit:", map(printable, problems), 20))
        return found

    def __call__(
        self, params: Mapping[str, Any], inputs: Mapping[str, Any]
    ) -> dict[str, jax.Array]:
        plan = self._plan
        if not isinstance(params, Mapping) or not isinstance(inputs, Mapping):
            raise InputError("the parameters and the inputs must be dicts of arrays by name")
        check_names(plan, {name: x for name, x in inputs.items() if name not in self._states})
        given = {**plan.defaults, **{n: self._saved[v] for n, v in self._states.items()}, **inputs}
        wanted = {**plan.inputs, **{name: plan.states[v] for name, v in self._states.items()}}
        arguments = [_converted(given[n], x.dtype, f"the input {n!r}") for n, x in wanted.items()]
        results, failures = self._traced(self._parameters(params), arguments)
        for message, failed in failures.items():
            if not isinstance(failed, jax.core.Tracer) and failed:
                raise InputError(message)
        return dict(zip((*plan.outputs, *self._states), results, strict=True))
