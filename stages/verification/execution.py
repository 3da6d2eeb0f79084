"""Loads one back end's code from the bundle's files, and holds it to the expected results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...backends.interface import Executable
from ...backends.reference import Interpreter
from ...base.errors import InputError
from ...bundle.reader import Bundle
from ...graph.dtypes import Array
from ...runtime.callers import State
from ...runtime.executables import load_stored, recompile
from ...runtime.function import FunctionRunner
from ..load import import_plugins
from ..options import Options
from .findings import Findings
from .samples import Sample
from .truth import Trial

REFERENCE = "the NumPy reference"


@dataclass(frozen=True)
class Expectation:
    """A sample, and by whose word it must give which outputs."""

    sample: Sample
    truths: dict[str, dict[str, Array]]


@dataclass(frozen=True)
class Job:
    folder: Path
    backend: str
    targets: Sequence[str]
    options: Options
    trials: Sequence[Trial]
    expectations: Sequence[Expectation]


@dataclass
class Outcome:
    findings: Findings
    artifacts: dict[str, str] = field(default_factory=dict)  # per target: whether it was executed
    failed_trials: list[int] = field(default_factory=list)


def compiled_cells(bundle: Bundle, backend: str) -> list[str]:
    components = bundle.manifest.components
    plans = [p for p in bundle.functions.values() if backend in components[p.component].backends]
    return list(dict.fromkeys(cell for plan in plans for cell in plan.compiled_cells))


def _output_names(bundle: Bundle, cell: str) -> tuple[str, list[str]]:
    """How to speak of a cell and its outputs: by its function's names, where it has them."""
    name, plan = next((n, p) for n, p in bundle.functions.items() if cell in p.compiled_cells)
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


def _run_trials(
    bundle: Bundle,
    name: str,
    cells: dict[str, Executable],
    trials: Sequence[Trial],
    outcome: Outcome,
) -> None:
    for index, trial in enumerate(trials):
        if trial.cell not in cells:
            continue
        subject, names = _output_names(bundle, trial.cell)
        try:
            results = cells[trial.cell].run(trial.call.inputs, trial.call.sizes)
        except InputError as error:
            outcome.findings.problems.append(f"{subject} on {name} refuses {trial.label}: {error}")
            continue
        actual, wanted = (dict(zip(names, xs, strict=True)) for xs in (results, trial.call.outputs))
        if not outcome.findings.record(subject, name, REFERENCE, trial.label, actual, wanted):
            outcome.failed_trials.append(index)


def _run_samples(
    bundle: Bundle, name: str, cells: dict[str, Executable], job: Job, findings: Findings
) -> None:
    # A function that this back end lacks still runs, for the state or the layers that it leaves.
    runners = {
        function: FunctionRunner(
            plan,
            [
                cells.get(s.cell) or Interpreter(bundle.cell(s.cell), bundle.variable)
                for s in plan.segments
            ],
            job.backend,
        )
        for function, plan in bundle.functions.items()
    }
    if bundle.manifest.takes_sentences and job.options.verify.cases:
        from .annotations import check_annotations

        check_annotations(bundle, runners, name, job.options.verify.cases, findings)
    states: dict[str, State] = {}
    for each in job.expectations:
        sample, plan = each.sample, bundle.functions[each.sample.function]
        state = states.setdefault(sample.origin, State(bundle.variable))
        subject = f"signature {sample.function!r}"
        try:
            results = state.call(runners[sample.function], sample.inputs)
        except InputError as error:
            findings.problems.append(f"{subject} on {name} refuses {sample.label}: {error}")
            continue
        if job.backend == "reference" or all(cell in cells for cell in plan.compiled_cells):
            actual = dict(zip(plan.outputs, results, strict=True))
            for against, wanted in each.truths.items():
                findings.record(subject, name, against, sample.label, actual, wanted)


def _runs_here(backend: str, target: str) -> bool:
    if backend == "myelin":
        from ...backends.myelin import targets

        return targets.runs_here(targets.resolve(target))
    from ...backends.xla import loader

    return target == loader.platform()


def _builds(bundle: Bundle, job: Job, outcome: Outcome) -> dict[str, dict[str, Executable]]:
    """Every target that this machine can run. If it can run none, a build for itself.

    That still tests the cells, the compiler and the packed weights, which all targets share.
    """
    backend = job.backend
    if backend == "reference":
        return {backend: {}}
    names, builds = compiled_cells(bundle, backend), {}
    for target in job.targets:
        here = _runs_here(backend, target)
        outcome.artifacts[target] = "executed" if here else "not executed"
        if here:
            options = {"target": target} if backend == "myelin" else {}
            cells = {cell: load_stored(bundle, backend, cell, **options) for cell in names}
            builds[f"{backend} ({target})"] = cells
    if builds:
        return builds
    return {
        f"{backend} (built for this machine)": {c: recompile(bundle, backend, c) for c in names}
    }


def execute(job: Job) -> Outcome:
    import_plugins(job.options.source.plugins)
    bundle = Bundle(job.folder, check=False)
    outcome = Outcome(Findings(job.options.verify.rtol, job.options.verify.atol))
    for name, cells in _builds(bundle, job, outcome).items():
        _run_trials(bundle, name, cells, job.trials, outcome)
        if job.expectations or job.options.verify.cases:
            _run_samples(bundle, name, cells, job, outcome.findings)
    return outcome
