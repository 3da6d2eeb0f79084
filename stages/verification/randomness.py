"""Finds the results that depend on a random draw, by running samples again with other draws."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...backends.table import REFERENCE
from ...base.errors import InputError, ModelError, printable
from ...bundle.reader import Bundle
from ...graph import host
from ...graph.dtypes import Array
from ...graph.host.random import fixed_draws
from ...runtime.callers import AssignedVariables
from ...runtime.comparison import compare
from ...runtime.executables import open_runners
from ...runtime.function import FunctionRunner
from .samples import Sample, alike_functions

# A result that one draw in three changes is missed once in a thousand models.
_DRAWS = 16
_LEAST_DRAWS = 3
_ELEMENTS = 1 << 19  # large inputs get fewer draws, and each of them is a larger test


def _results(
    bundle: Bundle, runners: dict[str, FunctionRunner], samples: Sequence[Sample], seed: int
) -> Iterator[dict[str, Array]]:
    """For each sample, its outputs and new states. They are none if this draw makes it fail."""
    states: dict[str, AssignedVariables] = {}
    with fixed_draws(seed):
        for sample in samples:
            plan, results = bundle.functions[sample.function], {}
            state = states.setdefault(sample.kind, AssignedVariables(bundle.variable))
            with suppress(InputError):
                outputs = state.call(runners[sample.function], sample.inputs)
                names = [*plan.outputs, *(f"state {name}" for name in plan.states)]
                results = dict(zip(names, [*outputs, *state.values(plan.states)], strict=True))
            yield results


def drawn_results(bundle: Bundle, samples: Sequence[Sample]) -> list[list[str]]:
    """For each sample, the results that differ from draw to draw."""
    if not any(plan.draws for plan in bundle.functions.values()):
        return [[] for _ in samples]
    runners = open_runners(bundle, REFERENCE.name)
    elements = sum(array.size for sample in samples for array in sample.inputs)
    count = min(_DRAWS, max(_LEAST_DRAWS, _ELEMENTS // max(1, elements)))
    runs = [list(_results(bundle, runners, samples, seed)) for seed in range(count)]
    return [
        [
            name
            for name in max(results, key=len)
            if any(name not in each for each in results)
            or any(compare(each[name], results[0][name], 0, 0).problem for each in results)
        ]
        for results in zip(*runs, strict=True)
    ]


def _refusal(bundle: Bundle, function: str, problem: str) -> ModelError:
    layers = dict.fromkeys(
        node.origin
        for segment in bundle.functions[function].all_segments
        for node in bundle.cell_with_origins(segment.cell).graph.walk()
        if node.attrs.get("function") == host.SEED and node.origin
    )
    place = f" in {printable(', '.join(layers))}" if layers else ""
    return ModelError(
        f"the signature {function!r} draws random numbers{place}, and {problem}. If that is a "
        "layer called with training=True, such as dropout, call it with training=False and export "
        "the model again. If an input switches it off, give verify.cases that set this input. If "
        "results are meant to differ from call to call, set source.random: allow"
    )


def refuse_drawn(bundle: Bundle, samples: Sequence[Sample], drawn: Sequence[list[str]]) -> None:
    """Refuses a signature whose results depend on a draw.

    It is judged by the user's cases or, with none, by generated inputs.
    """
    for names in alike_functions(bundle):
        if not bundle.functions[names[0]].draws:
            continue
        mine = [(s, found) for s, found in zip(samples, drawn, strict=True) if s.function in names]
        cases = [each for each in mine if each[0].kind == "case"]
        judged = cases or [each for each in mine if each[0].kind == "generated"] or mine
        if not judged:
            problem = "no valid inputs were found to show that its results do not depend on them"
            raise _refusal(bundle, names[0], problem)
        for sample, found in judged:
            if found:
                problem = f"{found[0]!r} depends on them, for {sample.label}"
                raise _refusal(bundle, sample.function, problem)
