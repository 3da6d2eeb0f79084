"""Loads one back end's code from the bundle's files, and holds it to the expected results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...backends.interface import Backend, Compiler, Executable, LoadOptions
from ...backends.reference.interpreter import Interpreter
from ...base.errors import InputError
from ...bundle.reader import Bundle
from ...frontends.interface import import_plugins
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.host.random import fixed_draws
from ...runtime.callers import AssignedVariables
from ...runtime.executables import load_stored, recompile
from ...runtime.function import FunctionRunner
from ..options import Options
from .findings import Findings, Leeways
from .samples import Sample
from .truth import Trial

NUMPY_REFERENCE = "the NumPy reference"
CASES = "verify.cases"


@dataclass(frozen=True)
class Exam:
    """The calls that one back end must reproduce. It may be sent to another process."""

    folder: Path
    backend: Backend
    options: Options
    trials: Sequence[Trial]
    samples: Sequence[Sample]  # calls of whole signatures
    leeways: Leeways


@dataclass
class ExamResult:
    """The differences that one back end showed in its `Exam`."""

    findings: Findings
    artifacts: dict[str, str] = field(default_factory=dict)  # per target: whether it was executed
    failed_trials: list[int] = field(default_factory=list)
    floats_differ: bool = False  # in some trial, and not only classes, orders or flags
    # By build, the outputs of the samples that it ran whole, by their places.
    results: dict[str, dict[int, dict[str, Array]]] = field(default_factory=dict)


def compiled_cells(bundle: Bundle, backend: str | None = None) -> list[str]:
    """The cells that this back end compiled, or that any did."""
    cells = []
    for plan in bundle.functions.values():
        backends = bundle.manifest.components[plan.component].backends
        if backend in backends or (backends and backend is None):
            cells += [segment.cell for segment in plan.all_segments if not segment.on_host]
    return list(dict.fromkeys(cells))


def output_names(bundle: Bundle, cell: str) -> tuple[str, list[str]]:
    """How to speak of a cell and its outputs: by its function's names, where it has them."""
    name, plan = next(
        (name, plan)
        for name, function in bundle.functions.items()
        for plan in (function, *function.variants)
        if cell in plan.compiled_cells
    )
    named = dict(
        zip(plan.results, [*plan.outputs, *(f"state {s}" for s in plan.states)], strict=True)
    )
    first = len(plan.inputs) + len(plan.states)
    for segment in plan.segments:
        count = len(bundle.cell(segment.cell).graph.outputs)
        if segment.cell == cell:
            break
        first += count
    return f"{cell} of {name!r}", [named.get(first + i, f"value {i}") for i in range(count)]


def run_trials(
    bundle: Bundle,
    name: str,
    cells: dict[str, Executable],
    trials: Sequence[Trial],
    outcome: ExamResult,
) -> None:
    for index, trial in enumerate(trials):
        if trial.cell not in cells:
            continue
        subject, names = output_names(bundle, trial.cell)
        try:
            results = cells[trial.cell].run(trial.call.inputs, trial.call.sizes)
        except InputError as error:
            outcome.findings.problems.append(f"{subject} on {name} refuses {trial.label}: {error}")
            continue
        actual, wanted = (dict(zip(names, xs, strict=True)) for xs in (results, trial.call.outputs))
        floats = {k: x for k, x in wanted.items() if dtypes.name_of(x.dtype) in dtypes.FLOATS}
        wanted = floats if trial.floats_only else wanted
        if wrong := outcome.findings.record(
            subject, name, NUMPY_REFERENCE, trial.label, actual, wanted
        ):
            outcome.failed_trials.append(index)
            outcome.floats_differ |= not floats.keys().isdisjoint(wrong)


def _run_samples(
    bundle: Bundle, name: str, cells: dict[str, Executable], exam: Exam, outcome: ExamResult
) -> None:
    findings = outcome.findings
    # A function that this back end lacks still runs, for the state or the layers that it leaves.
    runners = {
        function: FunctionRunner(
            plan,
            [
                cells.get(s.cell) or Interpreter(bundle.cell(s.cell), bundle.variable)
                for s in plan.all_segments
            ],
            exam.backend.name,
        )
        for function, plan in bundle.functions.items()
    }
    if bundle.manifest.takes_sentences and exam.options.verify.cases_have_results:
        from .annotations import check_annotations

        check_annotations(bundle, runners, name, exam.options.verify.cases, findings)
    is_reference = not isinstance(exam.backend, Compiler)
    states: dict[str, AssignedVariables] = {}
    for place, sample in enumerate(exam.samples):
        state = states.setdefault(sample.kind, AssignedVariables(bundle.variable))
        plan, subject = bundle.functions[sample.function], f"signature {sample.function!r}"
        try:
            results = state.call(runners[sample.function], sample.inputs)
        except InputError as error:
            findings.problems.append(f"{subject} on {name} refuses {sample.label}: {error}")
            continue
        if is_reference or cells.keys() >= set(plan.compiled_cells):
            actual = dict(zip(plan.outputs, results, strict=True))
            outcome.results.setdefault(name, {})[place] = actual
            if sample.expected:
                findings.record(subject, name, CASES, sample.label, actual, sample.expected)


def _builds(bundle: Bundle, exam: Exam, outcome: ExamResult) -> dict[str, dict[str, Executable]]:
    """Every target that this machine can run. If it can run none, a build for itself.

    That still tests the cells, the compiler and the packed weights, which all targets share.
    """
    backend = exam.backend
    if not isinstance(backend, Compiler):
        return {backend.name: {}}
    names, builds = compiled_cells(bundle, backend.name), {}
    chosen = backend.targets(exam.options.of(backend))
    # Native code that multiplies integers has further targets, with their own instructions.
    stored = {c: bundle.artifact(backend.name, c).info.get("objects", chosen) for c in names}
    for target in sorted({*chosen}.union(*stored.values())):
        here = backend.runs_here(target)
        outcome.artifacts[target] = "executed" if here else "not executed"
        if here:
            options = LoadOptions(target=target)
            own = (cell for cell in names if target in stored[cell])
            cells = {cell: load_stored(bundle, backend, cell, options) for cell in own}
            builds[f"{backend.name} ({target})"] = cells
    if builds:
        return builds
    cells = {c: recompile(bundle, backend, bundle.cell(c), LoadOptions()) for c in names}
    return {f"{backend.name} (built for this machine)": cells}


def execute(exam: Exam) -> ExamResult:
    import_plugins(exam.options.source.plugins)
    bundle = Bundle(exam.folder, check=False)
    outcome = ExamResult(Findings(exam.options.verify.rtol, exam.options.verify.atol, exam.leeways))
    for name, cells in _builds(bundle, exam, outcome).items():
        run_trials(bundle, name, cells, exam.trials, outcome)
        if exam.samples or exam.options.verify.cases:
            with fixed_draws(0):
                _run_samples(bundle, name, cells, exam, outcome)
    return outcome
