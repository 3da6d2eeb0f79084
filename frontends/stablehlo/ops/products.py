"""Products and convolutions, with the weights where the compilers pack them: on the right."""

from __future__ import annotations

import functools

from ....graph import dtypes
from ....graph.ir import Value
from ....graph.nn import shapes, windows
from ....graph.nn.contraction import tensordot
from ....graph.nn.shapes import inverse, move_axis
from ..op import HloOp, register

_MAX_WEIGHT_STEPS = 64
_MAX_SPACE = 3


def _is_weight(op: HloOp, x: Value) -> bool:
    """Whether a value plainly follows from variables and constants alone."""
    pending = [x]
    for _ in range(_MAX_WEIGHT_STEPS):
        if not pending:
            return True
        value = pending.pop()
        if (node := op.b.producer(value)) is None and value not in op.translator.weights:
            return False
        pending += node.operands if node else ()
    return False


def _operands(op: HloOp) -> tuple[Value, Value]:
    """The two operands in one type, which holds them and the result."""
    names = {op.value(0).dtype, op.value(1).dtype, op.dtype.replace("complex64", "float32")}
    names = {name.replace("complex128", "float64").replace("bool", "int32") for name in names}
    floats = names & dtypes.FLOATS
    if len(names) == 1:
        (dtype,) = names
    elif floats:
        dtype = "float64" if "float64" in floats else "float32"
    else:
        dtype = op.dtype  # integers wrap, so the low bits are the same in any width
    return op.b.cast(op.value(0), dtype), op.b.cast(op.value(1), dtype)


def _result(op: HloOp, y: Value) -> Value:
    return y if op.dtype.startswith("complex") else op.b.cast(y, op.dtype)


# Every precision is met, as on XLA's CPU back end.
@register("dot_general", "dot_dimension_numbers precision_config")
def dot_general(op: HloOp) -> Value:
    b, (x, y), numbers = op.b, _operands(op), op.attrs["dot_dimension_numbers"]
    batch, summed = (
        [numbers[f"{side}_{role}_dimensions"] for side in ("lhs", "rhs")]
        for role in ("batching", "contracting")
    )
    if batch[0] or not _is_weight(op, x) or _is_weight(op, y):
        return _result(op, tensordot(b, x, y, batch, summed))
    swapped, first = tensordot(b, y, x, batch, summed[::-1]), y.rank - len(summed[1])
    return _result(op, b.transpose(swapped, [*range(first, swapped.rank), *range(first)]))


@register(
    "convolution dynamic_conv",
    "dimension_numbers window_strides padding lhs_dilation rhs_dilation window_reversal "
    "feature_group_count batch_group_count precision_config",
)
def convolution(op: HloOp) -> Value:
    b, (x, weights), numbers = op.b, _operands(op), op.attrs["dimension_numbers"]
    count, groups = x.rank - 2, op.attrs["feature_group_count"]
    if op.attrs["batch_group_count"] != 1:
        op.refuse("groups along the batch are not supported")
    if not 1 <= count <= _MAX_SPACE:
        op.refuse(f"it must slide along 1 to {_MAX_SPACE} axes, not {count}")
    source, target = (
        [
            numbers[f"{side}_batch_dimension"],
            *numbers[f"{side}_spatial_dimensions"],
            numbers[f"{side}_feature_dimension"],
        ]
        for side in ("input", "output")
    )
    features = [numbers[f"kernel_{side}_feature_dimension"] for side in ("input", "output")]
    x = b.transpose(x, source)
    weights = b.transpose(weights, [*numbers["kernel_spatial_dimensions"], *features])
    for axis, is_reversed in enumerate(op.attrs.get("window_reversal", ())):
        weights = b.reverse(weights, axis) if is_reversed else weights
    strides, spacings, dilations = (
        op.attrs.get(name, [1] * count)
        for name in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    padding = op.attrs.get("padding", [(0, 0)] * count)
    if op.type == "dynamic_conv":
        padding = list(zip(op.dims(2)[::2], op.dims(2)[1::2], strict=True))
    if max(spacings) > 1 and {*strides, *dilations, groups} == {1}:
        # A transposed convolution, whose filter is the mirror image and whose margins are cut off.
        ends = list(zip(x.shape[1:-1], spacings, weights.shape, padding, strict=False))
        size = [(n - 1) * step + 2 + low + high - width for n, step, width, (low, high) in ends]
        cut = [(width - 1 - low, width - 1 - high) for _, _, width, (low, high) in ends]
        weights = move_axis(b, functools.reduce(b.reverse, range(count), weights), -1, -2)
        y = windows.convolve_transposed(b, x, weights, size, strides=spacings, padding=cut)
    else:
        x = shapes.dilate(b, x, [0, *(step - 1 for step in spacings), 0])
        y = windows.convolve(
            b, x, weights, strides=strides, dilations=dilations, padding=padding, groups=groups
        )
    return _result(op, b.transpose(y, inverse(target)))
