"""Matrix products, Einstein summation and the cross product."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence

from ....graph import sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.sizes import Dim
from ..items import Complex
from ..op import Op, componentwise
from ..registry import Result, register_op
from .formulas import along, bilinear, conjugate, move_axis

_EQUATION = re.compile(r"([a-zA-Z.]*(?:,[a-zA-Z.]*)?)->([a-zA-Z.]*)")


def _product(op: Op, function: Callable[[Value, Value], Value]) -> Value | Complex:
    if not isinstance(op.inputs[0], Complex):
        return function(op.value(0), op.value(1))
    operands = [
        conjugate(op.b, op.complex(index)) if op.attrs.get(adjoint) else op.complex(index)
        for index, adjoint in enumerate(("adj_x", "adj_y"))
    ]
    return bilinear(op.b, function, *operands)


# The other attributes are hints for gradients and for choosing a kernel.
@register_op(
    "MatMul SparseMatMul",
    "T Ta Tb grad_a grad_b a_is_sparse b_is_sparse",
    transpose_a=False,
    transpose_b=False,
)
@register_op(
    "BatchMatMul BatchMatMulV2 BatchMatMulV3",
    "T Ta Tb Tout grad_x grad_y",
    adj_x=False,
    adj_y=False,
)
def _matmul(op: Op) -> Value | Complex:
    b, batched = op.b, op.type.startswith("Batch")
    flips = [
        op.attrs[name]
        for name in (("adj_x", "adj_y") if batched else ("transpose_a", "transpose_b"))
    ]

    def prepared(x: Value, flip: bool) -> Value:
        if x.rank < 2 or (x.rank > 2 and not batched):
            op.refuse(f"{x} is not a matrix")
        if op.type == "SparseMatMul":
            x = b.cast(x, "float32")
        elif "Tout" in op.attrs and not isinstance(op.inputs[0], Complex):
            x = b.cast(x, op.attrs["Tout"])
        return move_axis(b, x, -1, -2) if flip else x

    return _product(op, lambda x, y: b.matmul(prepared(x, flips[0]), prepared(y, flips[1])))


class _Term:
    """An operand of a summation, with a label for each axis."""

    def __init__(self, b: Builder, value: Value, labels: Sequence[str]) -> None:
        self.b, self.value, self.labels = b, value, list(labels)

    def dims(self, labels: Sequence[str]) -> list[Dim]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Sequence[str]) -> Value:
        return self.b.transpose(self.value, [self.labels.index(label) for label in labels])

    def take_diagonals(self) -> None:
        b = self.b
        for label in dict.fromkeys(self.labels):
            while self.labels.count(label) > 1:
                first = self.labels.index(label)
                pair = [first, self.labels.index(label, first + 1)]
                others = [axis for axis in range(self.value.rank) if axis not in pair]
                x = b.transpose(self.value, [*others, *pair])
                size = b.unify(x.shape[-2], x.shape[-1], "a diagonal")
                x = b.reshape(x, [*x.shape[:-2], size * size])
                self.value = b.gather(x, b.mul(b.iota(size), size + 1), -1, checked=False)
                self.labels = [*(self.labels[axis] for axis in others), label]

    def sum_all_but(self, kept: Sequence[str]) -> None:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        self.value = self.b.reduce("add", self.value, axes)
        self.labels = [label for label in self.labels if label in kept]


def _labels(op: Op, subscripts: str, rank: int) -> list[str]:
    """The axes under an ellipsis get numbers from the right, so that they broadcast."""
    before, ellipsis, after = subscripts.partition("...")
    hidden = rank - len(before) - len(after)
    if "." in before + after or hidden < 0 or (hidden and not ellipsis):
        op.refuse(f"the subscripts {subscripts!r} do not fit a tensor of rank {rank}")
    return [*before, *map(str, range(hidden, 0, -1)), *after]


def _contract(b: Builder, left: _Term, right: _Term, output: Sequence[str]) -> _Term:
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in output]
    summed = [label for label in right.labels if label in shared and label not in output]
    rows, columns = ([a for a in term.labels if a not in shared] for term in (left, right))
    for label, one, other in zip(shared, left.dims(shared), right.dims(shared), strict=True):
        if not label.isdigit():
            b.require(one, "==", other, "an Einstein summation")

    def matrix(term: _Term, *groups: Sequence[str]) -> Value:
        merged = [sizes.product(term.dims(group)) for group in groups]
        ordered = term.arranged([*batch, *groups[0], *groups[1]])
        return b.reshape(ordered, [*term.dims(batch), *merged])

    product = b.matmul(matrix(left, rows, summed), matrix(right, summed, columns))
    shape = [*product.shape[:-2], *left.dims(rows), *right.dims(columns)]
    return _Term(b, b.reshape(product, shape), [*batch, *rows, *columns])


def _spread_diagonals(term: _Term, output: Sequence[str]) -> Value:
    """The result in the output's order. An output label that repeats makes a diagonal."""
    b, first = term.b, [output.index(label) for label in output]
    shape = term.dims(output)
    x = term.arranged(list(dict.fromkeys(output)))
    x = b.reshape(x, [dim if first[axis] == axis else 1 for axis, dim in enumerate(shape)])
    for axis, source in enumerate(first):
        if source != axis:
            places = (along(b, b.iota(shape[a]), a, len(shape)) for a in (axis, source))
            x = b.select(b.eq(*places), x, 0)
    return x


def _summation(op: Op, *operands: Value) -> Value:
    equation = _EQUATION.fullmatch(op.attrs["equation"].replace(" ", ""))
    if equation is None or equation[1].count(",") + 1 != len(operands):
        op.refuse(f"{op.attrs['equation']!r} is no equation for {len(operands)} operands")
    terms = [
        _Term(op.b, x, _labels(op, subscripts, x.rank))
        for x, subscripts in zip(operands, equation[1].split(","), strict=True)
    ]
    known = {label for term in terms for label in term.labels}
    hidden = sum(label.isdigit() for label in known)
    output = _labels(op, equation[2], len(equation[2].replace("...", "")) + hidden)
    if not known.issuperset(output):
        op.refuse(f"the result of {op.attrs['equation']!r} has a label that no operand has")
    for term in terms:
        term.take_diagonals()
        others = [label for other in terms if other is not term for label in other.labels]
        term.sum_all_but([*output, *others])
    result = terms[0] if len(terms) == 1 else _contract(op.b, terms[0], terms[1], output)
    return _spread_diagonals(result, output)


@register_op("Einsum", "equation N T")
def _einsum(op: Op) -> Result:
    if len(op.inputs) == 2:
        return _product(op, functools.partial(_summation, op))
    return componentwise(lambda part: _summation(part, *part.values))(op)


@register_op("Cross", "T")
def _cross(op: Op) -> Value:
    b, (x, y) = op.b, op.values
    x = b.coerce(x, (*y.shape[:-1], 3), "a cross product")
    y = b.coerce(y, x.shape, "a cross product")

    def turned(vector: Value, by: int) -> Value:
        return b.stack([b.index(vector, -1, (axis + by) % 3) for axis in range(3)], -1)

    return b.sub(b.mul(turned(x, 1), turned(y, 2)), b.mul(turned(x, 2), turned(y, 1)))
