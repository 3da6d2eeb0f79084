"""Looks for the fastest plan, which gives each layer a precision, that keeps to the budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

Plan = tuple[str, ...]  # each layer's precision

_MOST_TRIALS = 6
# The search ends when a plan takes this much of the budget, or no other is this much quicker.
_CLOSE, _QUICKER = 0.92, 0.985


class Choice(NamedTuple):
    """What one precision means for one layer."""

    cost: float
    error: float  # squared, so that those of a plan's layers add up


class Rung(NamedTuple):
    plan: Plan
    cost: float
    error: float


def ladder(choices: Sequence[Mapping[str, Choice]]) -> list[Rung]:
    """Plans from the fastest to the most exact. Each step removes the most error for its cost."""
    plan, rungs = [min(each, key=each.__getitem__) for each in choices], list[Rung]()
    while True:
        now = [each[precision] for each, precision in zip(choices, plan, strict=True)]
        cost, error = (math.fsum(each[part] for each in now) for part in (0, 1))
        rungs.append(Rung(tuple(plan), cost, math.sqrt(error)))
        steps = [
            ((old.error - new.error) / (new.cost - old.cost), place, precision)
            for place, old in enumerate(now)
            for precision, new in choices[place].items()
            if new.cost > old.cost
        ]
        if not steps:
            return rungs
        _, place, plan[place] = max(steps)


def fastest(rungs: Sequence[Rung], spent: Callable[[Plan], float], guess: float) -> Plan:
    """`spent` measures the share of the budget that a plan takes. The last rung takes none.

    That share is about a rung's error times a factor, of which `guess` is the first estimate.
    """
    failed, passed, factor = -1, len(rungs) - 1, guess
    for trial in range(_MOST_TRIALS):
        if failed + 1 >= passed or rungs[failed + 1].cost > _QUICKER * rungs[passed].cost:
            break
        # Until some plan has passed, each trial aims lower, so that the last is likely to.
        aim = 0.97 * 0.8 ** max(0, trial - 2) if passed == len(rungs) - 1 else 0.97
        untried = range(failed + 1, passed)
        place = untried[len(untried) // 2]
        if math.isfinite(factor):
            place = next((i for i in untried if rungs[i].error * factor <= aim), untried[-1])
        share = spent(rungs[place].plan)
        failed, passed = (place, passed) if share > 1 else (failed, place)
        if _CLOSE <= share <= 1:
            break
        is_telling = 0 < share < 1e6 and rungs[place].error
        factor = share / rungs[place].error if is_telling else math.inf
    return rungs[passed].plan
