"""Sums of products: matrix products, and Einstein summation."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence

from .. import sizes
from ..builder import Builder
from ..constraints import ShapeError
from ..ir import Value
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


def tensordot(
    b: Builder,
    x: Value,
    y: Value,
    batch: Sequence[Sequence[int]],
    summed: Sequence[Sequence[int]],
    broadcast: Container[int] = (),
) -> Value:
    """[*batch, *the rest of x, *the rest of y]. `batch` and `summed` give the axes of each.

    A batch axis broadcasts if its size is fixed at 1, or if its place is in `broadcast`.
    """
    rows, columns = (
        [axis for axis in range(operand.rank) if axis not in (*shared, *gone)]
        for operand, shared, gone in zip((x, y), batch, summed, strict=True)
    )
    x = b.transpose(x, [*batch[0], *rows, *summed[0]])
    y = b.transpose(y, [*batch[1], *summed[1], *columns])
    count, middle = len(batch[0]), len(batch[0]) + len(summed[0])
    leading, depth = x.shape[: count + len(rows)], x.shape[count + len(rows) :]
    for axis, pair in enumerate(zip((*leading[:count], *depth), y.shape, strict=False)):
        if axis >= count or not (axis in broadcast or 1 in pair):
            b.require(pair[0], "==", pair[1], "a matrix product")
    # Against one matrix, rows keep their axes, so that a bias meets the product itself.
    left = leading if rows and not count else (*leading[:count], sizes.product(leading[count:]))
    product = b.matmul(
        b.reshape(x, [*left, sizes.product(depth)]),
        b.reshape(y, [*y.shape[:count], sizes.product(depth), sizes.product(y.shape[middle:])]),
    )
    return b.reshape(product, [*product.shape[:count], *leading[count:], *y.shape[middle:]])


class _Term:
    """An operand of a summation, with a label for each axis."""

    def __init__(self, b: Builder, value: Value, labels: Sequence[str]) -> None:
        self.b, self.value, self.labels = b, value, list(labels)

    def axes(self, labels: Sequence[str]) -> list[int]:
        return [self.labels.index(label) for label in labels]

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
    kept, gone = ([term.axes(group) for term in (left, right)] for group in (batch, summed))
    hidden = [place for place, label in enumerate(batch) if label.isdigit()]
    product = tensordot(b, left.value, right.value, kept, gone, hidden)
    return _Term(b, product, [*batch, *rows, *columns])


def _in_output_order(term: _Term, output: Sequence[str]) -> Value:
    """The result in the output's order. An output label that repeats makes a diagonal."""
    b, first = term.b, [output.index(label) for label in output]
    shape = [term.value.shape[axis] for axis in term.axes(output)]
    x = b.transpose(term.value, term.axes(list(dict.fromkeys(output))))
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
