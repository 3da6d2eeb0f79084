"""Looks for generated inputs that the model takes, and then for ones that test all its weights."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from itertools import cycle, islice, product

import numpy as np

from ....base.errors import InputError, VerificationError
from ....bundle.program import FunctionPlan
from ....graph import dtypes
from ....graph.dtypes import Array
from ....runtime.callers import AssignedVariables
from ..randomness import drawn_results
from ..samples import Sample, alike_functions, is_free_of_nan
from ..strength.witness import Conditions, Seen
from ..truth import Trial, Truth
from .attempts import Attempt, Attempts
from .styles import FIRST, FURTHER, Style, reseeded

_MOST_ANNOTATION_CALLS = 12  # of each cell, roughly
# The work that further calls of one function may take: a second or less, for float32 weights.
_BUDGET = 200_000_000
_NARROW_BUDGET = 2_000_000_000
_NARROW_CALLS = 16
_LEAST_NARROW_SEARCHES = 4
_MOST_SETTINGS = 8


class UnstableError(VerificationError):
    """Every input that is worth testing on magnifies rounding beyond the tolerance."""


def _varies(results: Sequence[Array]) -> bool:
    """Whether some result differs from row to row. A dropout rate of 1 gives none that does."""
    return any(
        x.ndim and x.size and (x != (x[0] if len(x) > 1 else x.flat[0])).any() for x in results
    )


class _Fitness(IntEnum):
    """How useful generated calls are as a test, from worst to best."""

    UNUSABLE = 0
    GIVES_NAN = 1  # or an overflow
    PLAIN = 2
    GOOD = 3


class Search:
    """Generates calls of the model, and adds them to a `Truth`.

    With `screened`, it keeps only inputs whose float32 results agree with those in float64. With
    `is_whole`, it chooses only a function's inputs, and never replaces values between its cells, so
    that the original framework can make the same call.
    """

    def __init__(
        self, truth: Truth, screened: bool, styles: Sequence[Style] = FIRST, is_whole: bool = False
    ) -> None:
        self._is_whole = is_whole
        self.uncalled: list[str] = []  # signatures for which no valid inputs were found
        self.plain: list[str] = []  # those whose only inputs repeat one number
        self.switches: dict[str, dict[str, Array]] = {}  # by signature: what keeps draws off
        self._truth, self._bundle, self._screened = truth, truth.bundle, screened
        self._styles, self._state = styles, AssignedVariables(truth.bundle.variable)

    def _is_stable(self, calls: Iterable[Seen]) -> bool:
        return all(self._truth.is_stable(self._bundle.cell(seen.cell), seen.call) for seen in calls)

    def _fitness(self, calls: Sequence[Seen], is_plain: bool = False) -> _Fitness:
        # Plain inputs would pass the screen just because they compute next to nothing.
        if self._screened and (is_plain or not self._is_stable(calls)):
            return _Fitness.UNUSABLE
        for cell, call, _ in calls:
            if not is_free_of_nan(call.outputs) or self._truth.overflows(cell, call):
                return _Fitness.GIVES_NAN
        return _Fitness.PLAIN if is_plain else _Fitness.GOOD

    def _first(self, attempts: Attempts) -> tuple[Attempt | None, _Fitness]:
        best, fittest = None, _Fitness.UNUSABLE
        made = (attempts.make(style, is_whole=self._is_whole) for style in self._styles)
        for attempt in filter(None, made):
            if (fitness := self._fitness(attempt.calls, attempt.is_plain)) > fittest:
                best, fittest = attempt, fitness
            if fitness == _Fitness.GOOD:
                break
        return best, fittest

    def _attempts(self, plan: FunctionPlan, large: bool) -> Attempts:
        runner = self._truth.runner(replace(plan, variants=()))

        def call(inputs: list[Array], _: object) -> list[Array]:
            return runner.call([*inputs, *self._state.values(plan.states)])

        return Attempts(self._truth, plan, large, call)

    def _keep(self, function: str, attempt: Attempt, kind: str) -> None:
        plan, label = self._bundle.functions[function], f"generated {kind} inputs of {function!r}"
        self._state.update(plan.states, attempt.results[len(plan.outputs) :])
        self._truth.keep(label, attempt.calls)
        results = dict(zip(plan.outputs, attempt.results, strict=False))
        self._truth.samples.append(
            Sample("generated", label, function, attempt.inputs, {}, results)
        )

    def _without_chance(self, function: str) -> dict[str, Array]:
        """Values of scalar inputs, such as a training flag, that make a function deterministic."""
        plan = self._bundle.functions[function]
        free = {name: value for name, value in plan.inputs.items() if name not in plan.defaults}
        scalars = {
            name: value
            for name, value in free.items()
            if set(value.shape) <= {1} and value.dtype in dtypes.FLOATS | {"bool"}
        }
        if not scalars or len(scalars) == len(free):  # zeros alone would silence any model
            return {}
        for numbers in islice(product((0, 1), repeat=len(scalars)), _MOST_SETTINGS):
            setting = {
                name: np.full(value.fixed_shape, number, dtypes.to_numpy(value.dtype))
                for (name, value), number in zip(scalars.items(), numbers, strict=True)
            }
            attempts = self._attempts(replace(plan, defaults={**plan.defaults, **setting}), True)
            attempt = next(filter(None, map(attempts.make, FIRST)), None)
            if attempt and is_free_of_nan(attempt.results) and _varies(attempt.results):
                sample = Sample("generated", "", function, attempt.inputs)
                if drawn_results(self._bundle, [sample]) == [[]]:
                    return setting
        return {}

    def _generate(self, function: str) -> _Fitness:
        plan, fittest = self._bundle.functions[function], _Fitness.UNUSABLE
        if plan.draws and (setting := self._without_chance(function)):
            plan, self.switches[function] = (
                replace(plan, defaults={**plan.defaults, **setting}),
                setting,
            )
        last: tuple[Attempts, Attempt] | None = None
        for kind in ("small", "large"):
            attempts = self._attempts(plan, large=kind == "large")
            attempt, fitness = self._first(attempts)
            if attempt:
                self._keep(function, attempt, kind)
                last, fittest = (attempts, attempt), max(fittest, fitness)
        if last:
            self._strengthen(*last, f"further generated inputs of {function!r}")
        for variant in plan.variants:
            attempt, _ = self._first(self._attempts(replace(variant, defaults=plan.defaults), True))
            if attempt:
                self._keep(function, attempt, "unequal")
        return fittest

    def _strengthen(self, attempts: Attempts, first: Attempt, label: str) -> None:
        """Adds calls that exercise untested weights, and more of all kinds for narrow weights."""
        truth, cells, kept = self._truth, {seen.cell for seen in first.calls}, [first.style]
        calls = (_NARROW_BUDGET if truth.narrow else _BUDGET) // max(1, first.work)
        for style in FURTHER[: max(calls, _LEAST_NARROW_SEARCHES) if truth.narrow else calls]:
            if not any(map(truth.sought, cells)):
                break
            attempt = attempts.make(style, keeps_defaults=style.fill is None)
            gains = [
                seen
                for seen in (attempt.calls if attempt else ())
                if truth.coverage.gain(seen.cell, seen.effects) & truth.sought(seen.cell)
            ]
            if gains and self._is_stable(gains):
                truth.keep(label, gains)
                kept.append(style)
        if any(map(truth.unvouched, cells)):
            for turn, style in zip(range(min(calls, _NARROW_CALLS)), cycle(kept)):
                attempt = attempts.make(reseeded(style, 1 + turn))
                if attempt and self._fitness(attempt.calls):
                    truth.keep(label, attempt.calls, floats_only=True)

    def add_calls(self) -> None:
        """Calls each signature, or one among those that are the same program."""
        for names in alike_functions(self._bundle):
            is_given = any(sample.function in names for sample in self._truth.samples)
            fittest = self._generate(names[0])
            if not is_given and fittest == _Fitness.UNUSABLE:
                self.uncalled += names
            if not is_given and fittest == _Fitness.PLAIN:
                self.plain += names

    def add_annotations(self) -> None:
        """Some of the calls that a DRAGNN model makes on sentences drawn from its lexicons."""
        from ....runtime.dragnn.annotator import Annotator
        from .sentences import sample_sentences

        truth, spec, folder = self._truth, self._bundle.master_spec, self._bundle.folder
        annotator = Annotator(spec, folder, truth.runners)
        sentences = sample_sentences(spec, folder)
        truth.log.start(Conditions(lambda _: None))
        annotator.annotate(sentences)
        annotator.annotate(sentences[-1:])
        logged = truth.log.calls
        for name, witness in truth.witnesses.items():
            calls = [seen for seen in logged if seen.cell == name]
            # An odd stride meets both the shifts and the arcs of a parser.
            for index, seen in enumerate(calls[:: len(calls) // _MOST_ANNOTATION_CALLS | 1]):
                if truth.scrutiny(name):
                    truth.log.start(Conditions(truth.scrutiny))
                    witness.run(seen.call.inputs, seen.call.sizes)
                    (seen,) = truth.log.calls
                if self._fitness([seen]):
                    truth.keep(f"generated call {index} of {name}", [seen])

    def cover(self, cells: Sequence[str]) -> None:
        """Calls a cell directly if no call of a function reached it with non-empty inputs."""
        for name in cells:
            mine = [trial for trial in self._truth.trials if trial.cell == name]
            if not any(trial.generated and all(trial.call.sizes.values()) for trial in mine):
                self._feed(name)
            is_reached = any(trial.cell == name for trial in self._truth.trials)
            if not is_reached and not self._replay(name):
                raise (UnstableError if self._screened else VerificationError)(
                    f"no valid inputs were found for {name}, so it cannot be verified. "
                    "Give real inputs in verify.cases"
                )

    def _feed(self, name: str) -> None:
        label = f"generated inputs of {name}"
        for large in (False, True):
            attempts = Attempts.of_cell(self._truth, name, large)
            if attempt := self._first(attempts)[0]:
                self._truth.keep(label, attempt.calls)
                if large:
                    self._strengthen(attempts, attempt, label)

    def _replay(self, name: str) -> bool:
        """Reaches a variant's cell with a call that the main cells took, as a variant may too."""
        truth = self._truth
        for sample in reversed(truth.samples):
            plan = self._bundle.functions[sample.function]
            for variant in (each for each in plan.variants if name in each.compiled_cells):
                truth.log.start(Conditions(lambda _: None))
                with suppress(InputError):
                    truth.runner(variant).call([*sample.inputs, *self._state.values(plan.states)])
                    seen = next(each for each in truth.log.calls if each.cell == name)
                    is_generated = sample.kind == "generated"
                    truth.trials.append(Trial(name, sample.label, is_generated, seen.call))
                    return True
        return False
