"""Runs the signature `text`: tokenizes a call's texts, and runs the model on groups of them.

The texts of a group have equally many tokens. So no work goes to padding, and no result can depend
on it, even in a model that has no attention mask or lets padding leak past it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..graph.dtypes import Array, zeros
from ..graph.sizes import evaluate_shape
from .signature import arguments

if TYPE_CHECKING:
    from .function import FunctionRunner

# Larger groups are no faster, and take more memory.
_MOST_TOKENS = 4096


def _groups(lengths: Array, alone: bool) -> Iterator[tuple[Array, int]]:
    """The rows of each group, with their length."""
    for length in np.unique(lengths).tolist():
        rows, most = np.flatnonzero(lengths == length), max(1, _MOST_TOKENS // length)
        for group in np.array_split(rows, len(rows) if alone else -(-len(rows) // most)):
            yield group, length


def run_in_groups(
    runner: FunctionRunner, arrays: Sequence[Array], sizes: dict[str, int]
) -> list[Array]:
    """See `Grouping` for what the plan's segments take and give."""
    plan, grouping = runner.plan, runner.plan.grouping
    assert grouping is not None
    *tokens, lengths = runner.run_steps(runner.steps[:1], arrays, sizes)[len(arrays) :]
    results = [
        zeros([max(0, size) for size in evaluate_shape(value.shape, sizes)], value.dtype)
        for value in plan.outputs.values()
    ]
    for rows, length in _groups(lengths, grouping.alone):
        slots = [*arrays, *(x[rows, :length] for x in tokens), lengths[rows]]
        slots = runner.run_steps(runner.steps[1:], slots, grouping.sizes(len(rows), length))
        for whole, slot in zip(results, plan.results, strict=True):
            filled: tuple[Any, ...] = (rows, *map(slice, slots[slot].shape[1:]))
            whole[filled] = slots[slot]
    return results


def token_counts(runner: FunctionRunner, texts: Sequence[str | bytes]) -> list[int]:
    """How many tokens of each text the model reads, the special ones included."""
    arrays = arguments(runner.plan, {"text": texts})
    sizes = {str(v.shape[0]): len(x) for (_, v), x in zip(runner.arguments, arrays, strict=True)}
    *_, mask, _ = runner.run_steps(runner.steps[:1], arrays, sizes)
    counts: list[int] = mask.sum(1).tolist()
    return counts
