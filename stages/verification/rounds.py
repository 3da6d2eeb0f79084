"""One pass of verification: runs inputs on the reference, and compares the back ends with it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...backends.interface import Backend, Compiler
from ...backends.table import COMPILERS, REFERENCE
from ...base.errors import ConfigError
from ...base.isolation import call_isolated
from ...bundle.reader import Bundle
from ...frontends.interface import Source
from ...graph.host.random import fixed_draws
from ..options import Options
from .diagnosis import first_difference
from .execution import Exam, ExamResult, compiled_cells, execute
from .findings import Findings
from .inputs.search import Search, UnstableError
from .inputs.styles import FIRST, Style
from .original import Original
from .randomness import drawn_results, refuse_drawn
from .samples import Sample, case_samples, gate_samples, warmup_samples
from .scores import compare_scores
from .ties import Ties
from .truth import Trial, Truth

# For a back end that compiles anew for each shape, though all shapes run the same program.
_MAX_SHAPES = 2
_ENOUGH_REAL_ROWS = 16


def _size(trial: Trial) -> int:
    return sum(array.size for array in (*trial.call.inputs, *trial.call.outputs))


def _few_shapes(trials: Sequence[Trial]) -> list[Trial]:
    """For each cell, the trials with its largest generated shape or one of a few given ones."""
    shapes: dict[tuple[str, bool], list[Any]] = {}
    kept = []
    for trial in sorted((t for t in trials if not t.floats_only), key=_size, reverse=True):
        seen = shapes.setdefault((trial.cell, trial.generated), [])
        if trial.call.sizes not in seen and len(seen) < (1 if trial.generated else _MAX_SHAPES):
            seen.append(trial.call.sizes)
        if trial.call.sizes in seen:
            kept.append(trial)
    return kept


def _outcomes(exams: Sequence[Exam]) -> list[ExamResult]:
    """Runs the exams: JAX's in this thread's JAX process, and the others beside it."""
    if not any(exam.backend.needs_own_process for exam in exams):
        return [execute(exam) for exam in exams]
    with ThreadPoolExecutor(1) as pool:
        here = {
            e.backend: pool.submit(execute, e) for e in exams if not e.backend.needs_own_process
        }
        done = {e.backend: call_isolated(execute, e) for e in exams if e.backend not in here}
        done |= {backend: future.result() for backend, future in here.items()}
    return [done[exam.backend] for exam in exams]


class Round:
    """Gathers inputs, and compares every back end with the expected results on them.

    With `screened`, it generates only inputs that do not magnify rounding.
    """

    def __init__(
        self,
        bundle: Bundle,
        options: Options,
        source: Source,
        original: Original,
        narrow: Collection[str],
        *,
        screened: bool = False,
        styles: Sequence[Style] = FIRST,
    ) -> None:
        self._bundle, self._options, self._source = bundle, options, source
        self.notes: list[str] = []
        self.truth = Truth(bundle, options.verify, narrow)
        self.findings = Findings(options.verify.rtol, options.verify.atol)
        self.artifacts: dict[str, dict[str, str]] = {}
        self._failed: list[tuple[Backend, Trial]] = []
        self._floats_differ = False
        with fixed_draws(0):
            self._gather(Search(self.truth, screened, styles, original.is_asked), screened)
        drawn, self.ties = self._drawn(), Ties(self.truth)
        self.findings.leeways = self.ties.measure()
        samples = [
            replace(each, expected={n: x for n, x in each.expected.items() if n not in unsure})
            for each, unsure in zip(self.truth.samples, drawn, strict=True)
        ]
        self._results = {REFERENCE.name: dict(enumerate(each.results for each in samples))}
        thread = ThreadPoolExecutor(1)
        asked = original.ask(samples, thread)
        thread.shutdown(wait=False)  # after an error, it ends with the oracle's process
        self._examine([REFERENCE], samples, original)
        if not self.findings.problems:
            compilers = [each for each in COMPILERS.values() if compiled_cells(bundle, each.name)]
            self._examine(compilers, samples, original)
        if not self.findings.problems and not narrow:
            self.ties.compare_cut(self.findings)
        if not self.findings.problems and not narrow:  # whose scores may well be off
            compare_scores(self.truth, self.findings)
        if asked:
            original.compare(asked, samples, drawn, self._results, self.findings)

    def _gather(self, search: Search, screened: bool) -> None:
        bundle, truth, verify = self._bundle, self.truth, self._options.verify
        aliases = self._options.source.aliases
        if bundle.manifest.takes_sentences:
            search.add_annotations()
        else:
            cases = case_samples(bundle, verify.cases_in_order, aliases)
            truth.add([x if verify.cases_have_results else replace(x, expected={}) for x in cases])
            truth.add(gate_samples(bundle, verify.examples))
            if self._source.warmup:
                truth.add(warmup_samples(bundle, self._source.warmup, aliases, self.notes))
            search.add_calls()
        if search.uncalled:
            names = ", ".join(map(repr, search.uncalled))
            problem = f"no valid inputs could be generated for {names}"
            if isinstance(verify.tensorflow, Path):
                error = UnstableError if screened else ConfigError
                raise error(f"verify.tensorflow: {problem}. Give some in verify.cases")
            self.notes.append(
                f"{problem}, so only the compiled parts were run. Give some in verify.cases"
            )
        if search.plain:
            self.notes.append(
                f"{', '.join(map(repr, search.plain))} took only generated inputs that repeat one "
                "number, which test little. Give real ones in verify.cases"
            )
        for name, setting in search.switches.items():
            values = " and ".join(f"{key} is {x.item()}" for key, x in setting.items())
            self.notes.append(
                f"{name!r} can draw random numbers. It was verified where {values}, "
                "which makes its results independent of them"
            )
        search.cover(compiled_cells(bundle))

    def _drawn(self) -> list[list[str]]:
        """For each sample, the results that depend on a random draw, if that is allowed."""
        bundle, samples = self._bundle, self.truth.samples
        drawn = drawn_results(bundle, samples)
        if self._options.source.random != "allow":
            refuse_drawn(bundle, samples, drawn)
        elif names := dict.fromkeys(name for found in drawn for name in found):
            self.notes.append(
                f"random numbers change {', '.join(map(repr, names))}, so that is compared only "
                "with the reference, on equal draws"
            )
        return drawn

    def _examine(
        self, backends: Sequence[Backend], samples: Sequence[Sample], original: Original
    ) -> None:
        exams, cases = [], [each for each in samples if each.kind == "case"]  # they come first
        for backend in backends:
            trials = self.truth.trials
            trials = _few_shapes(trials) if backend.compiles_each_shape else trials
            # The reference has run the samples already, and further shapes cost XLA seconds.
            is_cheap = original.is_required or not backend.compiles_each_shape
            whole = (
                samples if original.is_asked and backend is not REFERENCE and is_cheap else cases
            )
            given = trials, whole, self.findings.leeways
            exams.append(Exam(self._bundle.folder, backend, self._options, *given))
        for exam, outcome in zip(exams, _outcomes(exams), strict=True):
            self.findings.merge(outcome.findings)
            self._results = {**outcome.results, **self._results}
            self._floats_differ |= outcome.floats_differ
            self.artifacts |= {exam.backend.name: outcome.artifacts} if outcome.artifacts else {}
            self._failed += [(exam.backend, exam.trials[i]) for i in outcome.failed_trials]

    def may_be_rounding(self) -> bool:
        """Whether failures may be due to generated inputs on which float32 itself is inexact."""

        def is_suspect(trial: Trial) -> bool:
            cell = self._bundle.cell(trial.cell)
            return trial.generated and not self.truth.is_stable(cell, trial.call)

        if self.ties.by_cell:  # float64 tips their ties, and their leeways allow for rounding
            return False
        if self._failed:
            return all(is_suspect(trial) for _, trial in self._failed)
        return bool(self.findings.problems) and any(map(is_suspect, self.truth.trials))

    def is_vouched_for(self) -> bool:
        """Whether narrow weights fail only on generated inputs, and pass on enough real ones."""
        truth = self.truth
        reached = truth.coverage.exercised(by_real_inputs=True)
        return (
            bool(truth.narrow and self._failed)
            and truth.real_rows >= _ENOUGH_REAL_ROWS
            and truth.coverage.weights.intersection(truth.narrow) <= reached
            and all(trial.generated for _, trial in self._failed)
        )

    def may_be_close_decisions(self) -> bool:
        """Whether narrow weights fail only by changing a class or an order on generated inputs."""
        is_generated = all(trial.generated for _, trial in self._failed)
        return bool(self.truth.narrow and self._failed) and is_generated and not self._floats_differ

    def first_difference(self) -> str | None:
        """Where the first trial that failed goes wrong."""
        backend, trial = self._failed[0] if self._failed else (None, None)
        if not isinstance(backend, Compiler) or trial is None:
            return None
        arguments = self._bundle.folder, backend, trial, self._options.verify
        if backend.needs_own_process:
            return call_isolated(first_difference, *arguments)
        return first_difference(*arguments)

    def vector(self, cell: str) -> Trial | None:
        """The trial to store in the bundle: the smallest generated one, as real data is private."""
        trials = [t for t in self.truth.trials if t.cell == cell and t.generated]
        return min(
            (trial for trial in trials if not trial.floats_only),
            key=lambda trial: (not all(trial.call.sizes.values()), _size(trial)),
            default=None,
        )
