"""Builds the variants of a function: further cells, for the calls that its usual cell refuses.

A cell is fast because it takes some things for granted: that free sizes which meet are equal, that
every branch could run, that a free axis is not 1 where that would change a rank. Each such guess
is a constraint, so a cell gives the model's answer or refuses the sizes. A refused call then tries
the variants, which were built with other `Choices`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import TypeVar

from ..base.errors import ModelError
from .builder import Builder
from .constraints import Choices
from .ir import Cell, Graph
from .model import Function
from .passes import unify_sizes

# Enough for every way in which four free axes can be 1. Calls that need more are refused.
MAX_BUILDS = 24

Failure = TypeVar("Failure")


def _takes_some_call(cell: Cell) -> bool:
    try:
        unify_sizes(Cell(Graph(cell.graph.inputs, (), ()), cell.constraints))
    except ModelError:
        return False
    return True


def _further(b: Builder) -> list[Choices]:
    """The choices for the calls that this builder's cell refuses."""
    choices = b.choices
    # Each set of answers is reached once, by changing them in the order of the questions.
    later = list(takewhile(lambda dim: dim not in choices.unusual, reversed(b.open_axes)))[::-1]
    others = [replace(choices, unusual=choices.unusual | {dim}) for dim in later]
    if choices.general or not b.guesses:
        return others
    # General cells take all that is left. Only the first open axis, mostly the batch, gets more.
    return [*([] if choices.unusual else others[:1]), replace(choices, general=True)]


def with_variants(trace: Callable[[Builder], Function | Failure]) -> Function | Failure:
    """The function that `trace` builds, with its variants. `trace` is called once for each.

    It may fail by raising ModelError, or by returning something else. If no attempt succeeds, the
    first one's failure is passed on.
    """
    queue, found = [Choices()], dict[Choices, Function]()
    outcomes: list[Function | Failure | ModelError] = []
    for choices in queue:
        b = Builder(choices=choices)
        try:
            outcomes.append(trace(b))
        except ModelError as error:
            outcomes.append(error)
        built = outcomes[-1]
        repeats = replace(choices, general=False) in found and all(map(b.is_implied, b.guesses))
        if isinstance(built, Function) and not repeats and _takes_some_call(built.cell):
            found[choices] = built
        queue += [each for each in _further(b) if each not in queue][: MAX_BUILDS - len(queue)]
    if not found:
        if isinstance(outcomes[0], ModelError):
            raise outcomes[0]
        return outcomes[0]
    first, *rest = found.values()
    return replace(first, variants=tuple(f.cell for f in rest if f.states == first.states))
