"""The verify stage: the order of its checks, its verdict and its report."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...backends.reference.blas import blas_threads
from ...backends.table import COMPILERS, MYELIN, REFERENCE
from ...base.errors import ModelError, VerificationError, listed, printable
from ...base.files import read_json, write_json
from ...bundle.manifest import STORE, Verification
from ...bundle.reader import Bundle
from ...bundle.slim import make_slim
from ...frontends.interface import Source, import_plugins
from ...frontends.weights import RawWeights
from ...runtime.vectors import write_vector
from ..catalog import UNCONFIRMED_FILE, Done
from ..convert import read_packed_weights
from ..options import Options
from .assembly import assemble, empty_report, float_bundle, write_manifest
from .execution import CASES, NUMPY_REFERENCE, compiled_cells
from .inputs.search import UnstableError
from .inputs.styles import FIRST, MILD, reseeded
from .narrow import NarrowTensor, narrow_tensors, overflows, unproven
from .oracle_process import oracle_process
from .original import Original
from .rounds import Round
from .samples import only_nan
from .store import store_faults

_MAX_PROBLEMS_SHOWN = 12
_MAX_LAYERS_SHOWN = 8
_MORE_DRAWS = 4
_SMALL_MODEL_BYTES = 16 << 20
_SCREENED = (
    "the model magnifies rounding beyond the tolerance on some generated inputs; "
    "it was verified on others, where the reference agrees with itself in float64"
)
_MILD = (
    "the {} weights are within the tolerance on your inputs, but not on generated ones that are "
    "wider; it was verified on yours and on milder ones"
)
_TIPPED = (
    "the {} weights changed a class or an order on some generated inputs, as they will wherever "
    "scores are close; it was verified on others. Use the gate to see what that costs"
)
_UNSTABLE = (
    "\nThe model's own rounding is too large for this tolerance on all generated inputs, as is "
    "usual in float16 and bfloat16. Set verify.rtol and verify.atol to suit, or give real inputs "
    "in verify.cases"
)
_MISREAD = (
    "\nThe original gives other results, so cellmill may have misread the model. If the errors "
    "are only those of rounding, set verify.rtol and verify.atol to suit"
)
_OVERFLOW = "\nNo tolerance helps. Set myelin.weights to bfloat16 or float32, whose range is wider"
_UNPROVEN = "\nGive real inputs that reach these layers in verify.cases, or keep float32 weights"
_LOSSY = (
    "\n{} weights lose precision. Give real inputs in quantize.data, and the loss that you accept "
    "in quantize.max_error and quantize.min_agreement; or give them in verify.cases, with "
    "verify.rtol and verify.atol, if no class or token may change"
)


def _refuse(problems: list[str], report: Verification, advice: str = "") -> VerificationError:
    heading = (
        f"verification failed (rtol {report['rtol']:g}, atol {report['atol']:g}); "
        "nothing was published:"
    )
    error = VerificationError(
        listed(heading, map(printable, problems), _MAX_PROBLEMS_SHOWN) + advice
    )
    error.report = {**report, "passed": False, "problems": problems}
    return error


def _record(result: Round, report: Verification) -> None:
    rows = list(result.findings.rows.values())
    against = sorted(
        {row["against"] for row in rows}, key=lambda by: (by != NUMPY_REFERENCE, by.lower())
    )
    # A cell that nothing compiled is compared only where the truth comes from outside.
    is_whole = any(by != NUMPY_REFERENCE for by in against)
    cells = result.truth.witnesses if is_whole else compiled_cells(result.truth.bundle)
    report["artifacts"], report["comparisons"] = result.artifacts, rows
    report["compared_with"] = against
    report["exercised"], report["untested"] = result.truth.coverage.summary(cells)
    if names := only_nan(result.truth.samples):
        report["only_nan"] = names


def _untested_note(layers: list[str]) -> str:
    more = len(layers) - _MAX_LAYERS_SHOWN
    names = ", ".join(layers[:_MAX_LAYERS_SHOWN]) + (f" and {more} more" if more > 0 else "")
    return (
        f"some weights of {printable(names)} went untested: they could be wrong without a "
        "comparison noticing. Give real inputs that reach them in verify.cases"
    )


def _unexecuted(options: Options, artifacts: dict[str, dict[str, str]]) -> list[str]:
    """Notes on the targets that the config added. Nobody can act on the default ones."""
    return [
        f"the {name} code for {target} was not executed: this machine cannot run it"
        for name, compiler in COMPILERS.items()
        for target in compiler.targets(options.of(compiler))
        if artifacts.get(name, {}).get(target, "executed") != "executed"
        and target not in compiler.targets(compiler.options())
    ]


def _last_round(make: Callable[..., Round], weights: str) -> tuple[Round, str]:
    """The round that decides the verdict, and advice for its error message.

    If only generated inputs fail, and they may be unfair, it verifies again on other ones.
    """
    result = make()
    if result.is_vouched_for():
        result = make(styles=MILD)
        result.notes.append(_MILD.format(weights))
    elif result.may_be_close_decisions():
        for turn in range(1, 1 + _MORE_DRAWS):
            result = make(styles=[reseeded(style, 100 + turn) for style in FIRST])
            if not result.may_be_close_decisions():
                break
        result.notes.append(_TIPPED.format(weights))
    elif result.may_be_rounding():
        try:
            result = make(screened=True)
        except UnstableError:
            return result, _UNSTABLE
        result.notes.append(_SCREENED)
    return result, ""


def _refuse_unconfirmed(source: Source, done: Done, original: Original) -> None:
    """For a model that was compared neither with the release that saved it nor with cases."""
    if doubts := read_json(done["load"] / UNCONFIRMED_FILE):
        assert source.oracle
        release = f"{source.oracle.title} {source.release()}"
        heading = f"cellmill cannot tell what a file of {release} means by:"
        raise ModelError(
            f"{listed(heading, map(printable, doubts), _MAX_PROBLEMS_SHOWN)}\n"
            f"The model was not checked by that release ({original.verdict}). Convert it where "
            f"{release} is installed, or give its results in verify.cases"
        )


def _judge(
    bundle: Bundle,
    options: Options,
    source: Source,
    narrow: Sequence[NarrowTensor],
    original: Original,
    report: Verification,
) -> Round:
    """The round that the bundle passed."""
    weights = options.of(MYELIN).weights
    kernels = {name for tensor in narrow if tensor.error for name in tensor.kernels}
    new_round = partial(Round, bundle, options, source, original, kernels)
    result, advice = _last_round(new_round, weights)
    _record(result, report)
    if source.oracle:
        report["original"] = original.verdict
    problems, coverage = result.findings.problems, result.truth.coverage
    causes = list(dict.fromkeys(overflows(bundle, narrow, coverage)))
    if problems or causes:
        advice += _OVERFLOW if causes else _LOSSY.format(weights) if kernels else ""
        advice = advice or _MISREAD * original.verdict.startswith("differs")
        raise _refuse(
            [*filter(None, [*causes, result.first_difference()]), *problems], report, advice
        )
    if doubts := list(unproven(narrow, coverage, options.verify, weights)):
        raise _refuse(doubts, report, _UNPROVEN)
    return result


def _judge_reading(
    bundle: Bundle,
    options: Options,
    source: Source,
    done: Done,
    narrow: Sequence[NarrowTensor],
    report: Verification,
) -> tuple[Round, list[str]]:
    """Also holds the bundle to the original and the cases. Gives the original's notes too."""
    with (
        oracle_process(options.verify, source) as process,
        tempfile.TemporaryDirectory(prefix="cellmill-") as scratch,
    ):
        original = Original(process, bundle, options.verify, source, Path(scratch))
        result = _judge(bundle, options, source, narrow, original, report)
    if not original.confirms and CASES not in report["compared_with"]:
        _refuse_unconfirmed(source, done, original)
    return result, original.notes


def _judge_quantized(
    bundle: Bundle,
    options: Options,
    source: Source,
    done: Done,
    narrow: Sequence[NarrowTensor],
    report: Verification,
) -> tuple[Round, list[str]]:
    """The original and the cases judge the float32 model, whose distance was measured before."""
    exact = empty_report(options)
    with tempfile.TemporaryDirectory(prefix="cellmill-", dir=bundle.folder.parents[1]) as scratch:
        model = float_bundle(options, source, done, Path(scratch))
        _, notes = _judge_reading(model, options, source, done, [], exact)
    alone = replace(options.verify, tensorflow=None, examples=(), is_quantized=True)
    nobody = Original(None, bundle, alone, source, Path())
    result = _judge(bundle, replace(options, verify=alone), source, narrow, nobody, report)
    rows = [{**row, "subject": f"{row['subject']} in float32"} for row in exact["comparisons"]]
    report["comparisons"] += rows
    report["compared_with"] += exact["compared_with"]
    if "original" in exact:
        report["original"] = exact["original"].replace("matches", "before quantising, matches", 1)
    return result, notes


def verify(options: Options, source: Source, done: Done, out: Path) -> None:
    import_plugins(options.source.plugins)
    folder, report = out / "bundle", empty_report(options)
    assemble(options, done, folder)
    write_manifest(options, source, done, folder, report)
    bundle, packed_weights = Bundle(folder, check=False), read_packed_weights(done)
    if faults := store_faults(
        bundle, RawWeights(source, done[options.model_stage]), packed_weights
    ):
        raise _refuse(faults, report)
    narrow = narrow_tensors(bundle, [packed for by, packed in packed_weights if by is MYELIN])
    judge = _judge_quantized if options.quantize else _judge_reading
    # While a small model is verified, other processes are still importing on the other cores.
    is_small = (folder / STORE).stat().st_size < _SMALL_MODEL_BYTES
    with blas_threads(1) if is_small else nullcontext():
        result, original_notes = judge(bundle, options, source, done, narrow, report)

    if report["untested"] and report["compared_with"]:
        result.notes.append(_untested_note(report["untested"]))
    for cell in compiled_cells(bundle):
        if trial := result.vector(cell):
            leeways = result.ties.by_cell.get(cell, ())
            write_vector(folder, cell, trial.call, report["rtol"], report["atol"], leeways)
        else:
            result.notes.append(
                f"{cell} took only your own inputs, which are not stored, so it has no test "
                "vector: only code that was executed here can be loaded"
            )
    notes = [*result.notes, *original_notes, *_unexecuted(options, result.artifacts)]
    if result.notes:
        report["notes"] = result.notes
    write_manifest(options, source, done, folder, report)
    if options.of(MYELIN).slim:
        make_slim(folder, MYELIN.name, REFERENCE.name)
    write_json(out / "report.json", report)
    write_json(out / "notes.json", notes)
