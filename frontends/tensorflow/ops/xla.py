"""XLA's ops. `XlaCallModule` holds a JAX function: from jax2tf, Orbax, or Keras on JAX.

This is the one bridge from this front end to StableHLO's.
"""

from __future__ import annotations

from ....graph.ir import Value
from ...op_table import OneOf, UnsupportedModelError
from ..items import Missing
from ..op import Op
from ..registry import Result, register_op

# Earlier modules promise no compatibility, and later ones may be called in another way.
_VERSIONS = range(4, 11)


# The module declares its own types. Platform checks and shardings say only where it may run, and a
# call of a function in `function_list` is refused as the custom call that it is.
@register_op(
    "XlaCallModule",
    "version module Sout Tout Tin function_list has_token_input_output use_shardy_partitioner",
    platforms=(),
    disabled_checks=(),
    dim_args_spec=OneOf(()),
)
def _call_module(op: Op) -> Result:
    from ...stablehlo.parsing import parse
    from ...stablehlo.translation import call_module

    if op.attrs["version"] not in _VERSIONS:
        op.refuse(
            f"its version is {op.attrs['version']}, and only {_VERSIONS[0]} to {_VERSIONS[-1]} "
            "are supported"
        )
    arguments = [op.tensor(index) for index in range(len(op.inputs))]
    try:
        return call_module(op.b, parse(op.raw("module")), op.attrs["platforms"], arguments)
    except UnsupportedModelError as error:
        return Missing(causes=tuple(op.unavailable(each) for each in reversed(error.problems)))


# jax2tf marks how the arguments and results of a sharded function lie on the devices.
@register_op("XlaSharding", "T sharding unspecified_dims")
def _sharding(op: Op) -> Result:
    return op.inputs[0]


def _starts(op: Op, index: int) -> list[Value]:
    """A start is clamped so that its window fits."""
    rank = op.value(0).rank
    starts = op.b.coerce(op.value(index), [rank], "the start of a window")
    return [op.b.element(starts, axis) for axis in range(rank)]


@register_op("XlaDynamicSlice", "T Tindices")
def _dynamic_slice(op: Op) -> Result:
    x, window = op.value(0), op.dims(2)
    if len(window) != x.rank:
        op.refuse(f"a window of rank {len(window)} does not fit {x}")
    return op.b.dynamic_slice(x, _starts(op, 1), window)


@register_op("XlaDynamicUpdateSlice", "T Tindices")
def _dynamic_update_slice(op: Op) -> Result:
    x, update = op.value(0), op.value(1)
    if update.rank != x.rank:
        op.refuse(f"the update {update} does not have the rank of {x}")
    return op.b.dynamic_update(x, update, _starts(op, 2))
