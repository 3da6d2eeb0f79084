"""The verify stage: the order of its checks, its verdict and its report."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...backends.table import COMPILERS, MYELIN, REFERENCE
from ...base.errors import ConfigError, VerificationError, listed
from ...base.files import write_json
from ...base.isolation import call_isolated
from ...bundle.manifest import Verification
from ...bundle.reader import Bundle
from ...frontends.interface import Source, import_plugins
from ...frontends.weights import RawWeights
from ...runtime.vectors import write_vector
from ..catalog import Done
from ..convert import read_requests
from ..options import Options
from .assembly import assemble, write_manifest
from .execution import Exam, Expectation, compiled_cells, execute
from .findings import Findings
from .samples import case_samples, warmup_samples
from .store import store_faults
from .truth import Trial, Truth, UnstableError

_MAX_PROBLEMS_SHOWN = 12
# For a back end that compiles anew for each shape, though all shapes run the same program.
_MAX_SHAPES = 2
_SCREENED = (
    "the model magnifies rounding beyond the tolerance on some generated inputs; "
    "it was verified on others, where the reference agrees with itself in float64"
)
_UNSTABLE = (
    "\nThe model's own rounding is too large for this tolerance on all generated inputs, as is "
    "usual in float16 and bfloat16. Set verify.rtol and verify.atol to suit, or give real inputs "
    "in verify.cases"
)


def _gather_truth(
    bundle: Bundle, options: Options, source: Source, screened: bool, notes: list[str]
) -> Truth:
    truth, aliases = Truth(bundle, options.verify, screened), options.source.aliases
    if bundle.manifest.takes_sentences:
        truth.add_annotations()
    else:
        truth.add(case_samples(bundle, options.verify.cases, aliases))
        if source.warmup:
            truth.add(warmup_samples(bundle, source.warmup, aliases, notes))
        truth.add_generated()
    if truth.uncalled:
        problem = f"no valid inputs could be generated for {', '.join(map(repr, truth.uncalled))}"
        if options.verify.tensorflow is not None:
            error = UnstableError if screened else ConfigError
            raise error(f"verify.tensorflow: {problem}. Give some in verify.cases")
        notes.append(f"{problem}, so only the compiled parts were run. Give some in verify.cases")
    if truth.plain:
        notes.append(
            f"{', '.join(map(repr, truth.plain))} took only generated inputs that repeat one "
            "number, which test little. Give real ones in verify.cases"
        )
    truth.cover(compiled_cells(bundle))
    return truth


def _expectations(
    bundle: Bundle, options: Options, source: Source, truth: Truth
) -> list[Expectation]:
    """The samples whose results are known from outside cellmill, and those that lead to them."""
    found = [
        Expectation(s, {"verify.cases": s.expected} if s.expected else {}) for s in truth.samples
    ]
    if options.verify.tensorflow is None:
        return [each for each in found if each.sample.origin == "case"]
    from .tensorflow_oracle import tensorflow_results

    python = options.verify.tensorflow
    version, results = tensorflow_results(python, bundle, source, truth.samples)
    for each, result in zip(found, results, strict=True):
        each.truths[f"TensorFlow {version}"] = result
    return found


def _size(trial: Trial) -> int:
    return sum(array.size for array in (*trial.call.inputs, *trial.call.outputs))


def _few_shapes(trials: Sequence[Trial]) -> list[Trial]:
    """Per cell, the trials of its largest generated shape and of a few given ones."""
    shapes: dict[tuple[str, bool], list[Any]] = {}
    kept = []
    for trial in sorted(trials, key=_size, reverse=True):
        seen = shapes.setdefault((trial.cell, trial.generated), [])
        if trial.call.sizes not in seen and len(seen) < (1 if trial.generated else _MAX_SHAPES):
            seen.append(trial.call.sizes)
        if trial.call.sizes in seen:
            kept.append(trial)
    return kept


class _Round:
    """One pass over all back ends, with one choice of generated inputs."""

    def __init__(self, bundle: Bundle, options: Options, source: Source, screened: bool) -> None:
        self.notes: list[str] = []
        self.truth = truth = _gather_truth(bundle, options, source, screened, self.notes)
        self.findings = Findings(options.verify.rtol, options.verify.atol)
        self.artifacts: dict[str, dict[str, str]] = {}
        self.failed: list[Trial] = []
        expectations = _expectations(bundle, options, source, truth)
        for backend in (REFERENCE, *COMPILERS.values()):
            absent = backend is not REFERENCE and not compiled_cells(bundle, backend.name)
            if absent or self.findings.problems:
                continue
            trials = _few_shapes(truth.trials) if backend.compiles_each_shape else truth.trials
            exam = Exam(bundle.folder, backend, options, trials, expectations)
            outcome = call_isolated(execute, exam) if backend.needs_own_process else execute(exam)
            self.findings.merge(outcome.findings)
            self.artifacts |= {backend.name: outcome.artifacts} if outcome.artifacts else {}
            self.failed += [trials[index] for index in outcome.failed_trials]

    def may_be_rounding(self) -> bool:
        """Whether there are faults, and a generated input magnifies rounding as much."""
        suspects = self.failed or self.truth.trials
        return bool(self.findings.problems) and any(
            trial.generated and not self.truth.is_stable(trial.cell, trial.call)
            for trial in suspects
        )


def _refuse(
    problems: list[str], options: Options, report: Verification, advice: str = ""
) -> VerificationError:
    verify, weights = options.verify, options.of(MYELIN).weights
    heading = (
        f"verification failed (rtol {verify.rtol:g}, atol {verify.atol:g}); nothing was published:"
    )
    message = listed(heading, problems, _MAX_PROBLEMS_SHOWN) + advice
    if weights != "float32":
        message += f"\n{weights} weights lose precision: set verify.rtol and verify.atol to suit"
    error = VerificationError(message)
    error.report = {**report, "passed": False, "problems": problems}
    return error


def verify(options: Options, source: Source, done: Done, out: Path) -> None:
    import_plugins(options.source.plugins)
    folder = out / "bundle"
    assemble(done, folder)
    report = Verification(
        passed=True,
        rtol=options.verify.rtol,
        atol=options.verify.atol,
        artifacts={},
        comparisons=[],
    )
    write_manifest(options, source, done, folder, report)
    bundle = Bundle(folder, check=False)
    if faults := store_faults(bundle, RawWeights(source, done["load"]), read_requests(done)):
        raise _refuse(faults, options, report)

    result = _Round(bundle, options, source, screened=False)
    advice = ""
    if result.may_be_rounding():
        try:
            result = _Round(bundle, options, source, screened=True)
            result.notes.append(_SCREENED)
        except UnstableError:
            advice = _UNSTABLE
    report |= {"artifacts": result.artifacts, "comparisons": list(result.findings.rows.values())}
    if result.findings.problems:
        raise _refuse(result.findings.problems, options, report, advice)

    for cell in compiled_cells(bundle):
        # A user's cases may be private, so they become a vector only where nothing else can.
        trials = [trial for trial in result.truth.trials if trial.cell == cell]
        best = min(
            trials, key=lambda t: (not t.generated, not all(t.call.sizes.values()), _size(t))
        )
        write_vector(folder, cell, best.call, options.verify.rtol, options.verify.atol)
    notes = result.notes + [
        f"the {backend} code for {target} was not executed: this machine cannot run it"
        for backend, states in result.artifacts.items()
        for target, state in states.items()
        if state != "executed"
    ]
    if result.notes:
        report["notes"] = result.notes
    write_manifest(options, source, done, folder, report)
    write_json(out / "report.json", report)
    write_json(out / "notes.json", notes)
