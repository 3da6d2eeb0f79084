"""`XlaCallModule`, which holds a JAX function: from jax2tf, Orbax, or Keras on JAX."""

from __future__ import annotations

from ....graph.ir import Value
from ....graph.nn.complex_numbers import Complex
from ...op_table import OneOf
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
    from ...stablehlo.translation import UnsupportedModuleError, call_module

    if op.attrs["version"] not in _VERSIONS:
        op.refuse(
            f"its version is {op.attrs['version']}, and only {_VERSIONS[0]} to {_VERSIONS[-1]} "
            "are supported"
        )
    arguments = [
        x if isinstance(x, Complex) else op.item(i, Value) for i, x in enumerate(op.inputs)
    ]
    try:
        return call_module(op.b, parse(op.raw("module")), op.attrs["platforms"], arguments)
    except UnsupportedModuleError as error:
        return Missing(causes=tuple(op.unavailable(each) for each in reversed(error.problems)))


# jax2tf marks how the arguments and results of a sharded function lie on the devices.
@register_op("XlaSharding", "T sharding unspecified_dims")
def _sharding(op: Op) -> Result:
    return op.inputs[0]
