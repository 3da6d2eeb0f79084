"""Sums of products: matrix products, and Einstein summation."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .. import sizes
from ..builder import Builder
from ..constraints import ShapeError
from ..ir import Value
from ..sizes import Dim
from .shapes import along, move_axis

_EQUATION = re.compile(r"([a-zA-Z.,]*)(?:->([a-zA-Z.]*))?")


def matmul(
    b: Builder, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False
) -> Value:
    """As NumPy's, so an operand may be a vector."""
    x = move_axis(b, x, -1, -2) if transpose_x else x
    y = move_axis(b, y, -1, -2) if transpose_y else y
    product = b.matmul(
        b.expand_dims(x, 0) if x.rank == 1 else x, b.expand_dims(y, 1) if y.rank == 1 else y
    )
    *batch, rows, columns = product.shape
    return b.reshape(product, [*batch, *[rows] * (x.rank > 1), *[columns] * (y.rank > 1)])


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


def _labels(subscripts: str, rank: int) -> list[str]:
    """The axes under an ellipsis get numbers from the right, so that they broadcast."""
    before, ellipsis, after = subscripts.partition("...")
    hidden = rank - len(before) - len(after)
    if "." in before + after or hidden < 0 or (hidden and not ellipsis):
        raise ShapeError(f"the subscripts {subscripts!r} do not fit a tensor of rank {rank}")
    return [*before, *map(str, range(hidden, 0, -1)), *after]


def _contract(b: Builder, left: _Term, right: _Term, output: Sequence[str]) -> _Term:
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in output]
    summed = [label for label in right.labels if label in shared and label not in output]
    rows, columns = ([a for a in term.labels if a not in shared] for term in (left, right))
    for label, one, other in zip(shared, left.dims(shared), right.dims(shared), strict=True):
        if label in summed or not (label.isdigit() or 1 in (one, other)):
            b.require(one, "==", other, "an Einstein summation")

    def matrix(term: _Term, *groups: Sequence[str]) -> Value:
        merged = [sizes.product(term.dims(group)) for group in groups]
        ordered = term.arranged([*batch, *groups[0], *groups[1]])
        return b.reshape(ordered, [*term.dims(batch), *merged])

    product = b.matmul(matrix(left, rows, summed), matrix(right, summed, columns))
    shape = [*product.shape[:-2], *left.dims(rows), *right.dims(columns)]
    return _Term(b, b.reshape(product, shape), [*batch, *rows, *columns])


def _in_output_order(term: _Term, output: Sequence[str]) -> Value:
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


def einsum(b: Builder, equation: str, *operands: Value) -> Value:
    """As NumPy's. The operands are multiplied from left to right."""
    sides = _EQUATION.fullmatch(equation.replace(" ", ""))
    if sides is None or sides[1].count(",") + 1 != len(operands):
        raise ShapeError(f"{equation!r} is no equation for {len(operands)} operands")
    pairs = zip(operands, sides[1].split(","), strict=True)
    terms = [_Term(b, x, _labels(subscripts, x.rank)) for x, subscripts in pairs]
    known = {label for term in terms for label in term.labels}
    lone = "".join(sorted(label for label in known if sides[1].count(label) == 1))
    result = f"...{lone}" if sides[2] is None else sides[2]
    output = _labels(result, len(result.replace("...", "")) + sum(map(str.isdigit, known)))
    if not known.issuperset(output):
        raise ShapeError(f"the result of {equation!r} has a label that no operand has")
    for term in terms:
        term.take_diagonals()
        others = [label for other in terms if other is not term for label in other.labels]
        term.sum_all_but([*output, *others])
    while len(terms) > 1:
        needed = [*output, *(label for term in terms[2:] for label in term.labels)]
        terms[:2] = [_contract(b, terms[0], terms[1], needed)]
    return _in_output_order(terms[0], output)
