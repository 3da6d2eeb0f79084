"""The gate: whether a verified bundle is also fit to replace the current version."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...backends.table import REFERENCE, is_slim
from ...base.errors import CellmillError, ConfigError, InputError
from ...base.isolation import call_isolated
from ...base.options import create
from ...bundle.manifest import Manifest
from ...bundle.program import read_functions
from ...bundle.reader import Bundle
from ...formats.saved_model.signatures import tensor_text
from ...graph import dtypes
from ...runtime.signature import default_signature
from ..options import GateOptions, MetricOptions
from .overflow import overflowing_outputs

if TYPE_CHECKING:
    from .metrics import Names, Score

_CHUNK = 1 << 22


@dataclass
class GateResult:
    """The gate's report, and its reasons for refusing. Both are stored, so they quote no data."""

    report: dict[str, list[Any]] = field(
        default_factory=lambda: {"checks": [], "metrics": [], "notes": []}
    )
    refusals: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.refusals

    def judge(self, name: str, faults: Sequence[str], waived: bool) -> str:
        if not waived:
            self.refusals += [f"{name}: {fault}" for fault in faults]
        return "passed" if not faults else "waived" if waived else "refused"

    def add_check(self, name: str, faults: Sequence[str], options: GateOptions) -> None:
        status = self.judge(name, faults, name in options.waive)
        self.report["checks"].append({"name": name, "status": status, "details": list(faults)})


def _nonfinite_weights(bundle: Bundle) -> Iterator[str]:
    slim = is_slim(bundle.manifest)  # then some weights are there only in their packed form
    for name, entry in bundle.manifest.variables.items():
        inexact = entry.dtype in dtypes.FLOATS or entry.dtype.startswith("complex")
        if (entry.origin == "packed" and not slim) or not inexact:
            continue
        # Graphs use infinite constants on purpose, as masks and open-ended bounds.
        is_bad = np.isnan if entry.origin == "constant" else lambda x: ~np.isfinite(x)
        flat = bundle.variable(name).reshape(-1)
        count = sum(int(is_bad(flat[i : i + _CHUNK]).sum()) for i in range(0, flat.size, _CHUNK))
        if count:
            yield f"{entry.source or name!r} has {count} NaN or infinite values of {flat.size}"


def _narrows(given: Sequence[Any], accepted: Sequence[Any], ties: dict[str, Any]) -> bool:
    """Whether some shape that `given` allows is not allowed by `accepted`."""
    return len(given) != len(accepted) or any(
        (b if isinstance(b, int) else ties.setdefault(b, a)) != a
        for a, b in zip(given, accepted, strict=True)
    )


def _signature_breaks(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in new["inputs"]:
        if name in old["defaults"] and name not in new["defaults"]:
            yield f"has lost the default of the input {name!r}"
        elif name not in old["inputs"] and name not in new["defaults"]:
            yield f"needs the new input {name!r}"
    ties: dict[str, Any] = {}
    for side in ("input", "output"):
        for name, before in old[f"{side}s"].items():
            after = new[f"{side}s"].get(name)
            if after is None:
                yield f"has lost the {side} {name!r}"
                continue
            if side == "input":
                changed = _narrows(before["shape"], after["shape"], ties)
            else:
                sizes = [ties.get(dim, dim) for dim in after["shape"]]
                changed = len(sizes) != len(before["shape"]) or any(
                    isinstance(a, int) and a != b
                    for a, b in zip(before["shape"], sizes, strict=True)
                )
            if changed or before["dtype"] != after["dtype"]:
                types = f"from {tensor_text(before)} to {tensor_text(after)}"
                yield f"changes the {side} {name!r} {types}"


def _default_breaks(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """What changes for callers that name no signature."""
    before, after = default_signature(old), default_signature(new)
    if before is None or before not in new or before == after:
        return
    if after is None:
        yield "callers that name no signature would now have to"
    else:
        faults = _signature_breaks(old[before], new[after])
        yield from (f"the new default signature, {after!r}, {fault}" for fault in faults)


def _predictions(folder: Path) -> frozenset[str]:
    from ...runtime.model import open_version

    # A slim bundle lacks the reference, and no other needs its compiled code for this.
    annotator = open_version(
        folder, None if is_slim(Manifest.read(folder)) else REFERENCE.name
    ).annotator
    return annotator.predicts if annotator else frozenset()


def _signatures(folder: Path, manifest: Manifest) -> dict[str, Any]:
    """The manifest's signatures, each with the inputs that callers may leave out."""
    plans = read_functions(folder)
    return {n: {**each, "defaults": plans[n].defaults} for n, each in manifest.signatures.items()}


def _broken_callers(candidate: Path, current: Path) -> Iterator[str]:
    old, new = Manifest.read(current), Manifest.read(candidate)
    if old.takes_sentences != new.takes_sentences:
        yield f"the current version is a {old.kind} model, and this is a {new.kind} model"
    elif new.takes_sentences:
        # Its callers see tokens, not the tensors between its components.
        if old.program_digest != new.program_digest:
            lost = _predictions(current) - _predictions(candidate)
            yield from (
                f"the model no longer predicts each token's {name}" for name in sorted(lost)
            )
    else:
        before, after = _signatures(current, old), _signatures(candidate, new)
        for name, signature in before.items():
            if name not in after:
                yield f"the signature {name!r} is gone"
            else:
                faults = _signature_breaks(signature, after[name])
                yield from (f"the signature {name!r} {fault}" for fault in faults)
        yield from _default_breaks(before, after)


def _named_inputs(manifest: Manifest) -> dict[str, list[str]]:
    return {n: x for each in manifest.signatures for n, x in manifest.columns(each).items()}


def _changed_columns(old: Manifest, new: Manifest) -> Iterator[str]:
    """Scoring jobs find an input's values by these names, so the model must agree on the order."""
    names = _named_inputs(new)
    inputs = {name for each in new.signatures.values() for name in each["inputs"]}
    for name, before in _named_inputs(old).items():
        if name not in names:
            if name in inputs:
                yield f"the input {name!r} has lost its column names. Give them in source.columns"
            continue
        for at, (was, now) in enumerate(zip_longest(before, names[name], fillvalue=""), 1):
            if was.strip().casefold() != now.strip().casefold():
                yield (
                    f"column {at} of the input {name!r} was {was!r}, and is {now!r}. If only the "
                    "gate's table changed, set source.columns to the order of training"
                )
                break


def _scores(
    bundle: Path, metrics: Sequence[MetricOptions], plugins: Sequence[str], names: Names
) -> list[Score]:
    from .metrics import needs_own_process, scores

    if needs_own_process(bundle):
        return call_isolated(scores, bundle, metrics, plugins, names)
    return scores(bundle, metrics, plugins, names)


def _metric_faults(metric: MetricOptions, value: float, before: float | None) -> Iterator[str]:
    from .formulas import LOWER_IS_BETTER

    sign = -1 if metric.name in LOWER_IS_BETTER else 1
    if not math.isfinite(value):
        yield f"is {value} on {metric.data.name}"
    elif metric.floor is not None and sign * value < sign * metric.floor:
        side = "below the floor" if sign > 0 else "above the limit"
        yield f"is {value:.6g} on {metric.data.name}, {side} of {metric.floor:g}"
    if metric.margin is not None and before is not None and sign * (before - value) > metric.margin:
        yield (
            f"is {value:.6g} on {metric.data.name}, worse than the current version's {before:.6g} "
            f"by more than {metric.margin:g}"
        )


def _current_value(
    current: Path, candidate: Path, metric: MetricOptions, plugins: Sequence[str]
) -> float | None:
    """A version that has no names for an input's columns borrows the candidate's."""
    try:
        old, new = Manifest.read(current), Manifest.read(candidate)
        signature = old.signatures.get(metric.signature or default_signature(old.signatures) or "")
        bare = (
            [n for n, x in signature["inputs"].items() if "columns" not in x] if signature else []
        )
        names = {name: each for name, each in _named_inputs(new).items() if name in bare}
        return _scores(current, [metric], plugins, names)[0].value
    except CellmillError as error:  # which may quote the data, so it stays out of the report
        logging.getLogger("cellmill").warning("the current version cannot be scored: %s", error)
        return None


def _add_metrics(
    result: GateResult,
    candidate: Path,
    current: Path | None,
    options: GateOptions,
    plugins: Sequence[str],
) -> list[str]:
    """Gives the places where the candidate answers NaN."""
    scores: Sequence[Score | None]
    try:
        scores = _scores(candidate, options.metrics, plugins, {})
    except (ConfigError, InputError):
        if result.passed:
            raise
        scores = [None] * len(options.metrics)  # the data cannot fit a signature that was refused
    for metric, score in zip(options.metrics, scores, strict=True):
        value, before, status = None, None, "skipped"
        if score is not None:
            value = score.value
            before = _current_value(current, candidate, metric, plugins) if current else None
            faults = [*_metric_faults(metric, value, before), *filter(None, [score.doubt])]
            if current and before is None and metric.margin is not None:
                faults.append("the current version cannot be scored for comparison")
            status = result.judge(metric.name, faults, metric.waive or metric.name in options.waive)
            if not faults and metric.floor is None and None in (metric.margin, before):
                status = "not gated"
            result.report["notes"] += [x for x in score.notes if x not in result.report["notes"]]
        finite = [x if x is not None and math.isfinite(x) else None for x in (value, before)]
        result.report["metrics"].append(
            {
                "name": metric.name,
                "title": metric.title,
                "data": metric.data.name,
                "value": finite[0],
                "current": finite[1],
                "floor": metric.floor,
                "margin": metric.margin,
                "status": status,
            }
        )
    return [*dict.fromkeys(score.nan for score in scores if score and score.nan)]


def check(
    candidate: Path, current: Path | None, options: GateOptions, plugins: Sequence[str] = ()
) -> GateResult:
    """Runs every check. A waived one is still run and reported, but refuses nothing."""
    result = GateResult()
    bundle = Bundle(candidate, check=False)
    result.add_check("finite_weights", list(_nonfinite_weights(bundle)), options)
    if current is None:
        details = ["there is no current version"]
        result.report["checks"].append(
            {"name": "signatures", "status": "skipped", "details": details}
        )
    else:
        try:
            faults = list(_broken_callers(candidate, current))
            changes = list(_changed_columns(Manifest.read(current), bundle.manifest))
        except CellmillError as error:
            faults, changes = [f"the current version cannot be compared: {error}"], []
        result.add_check("signatures", faults, options)
        if changes or _named_inputs(bundle.manifest):
            result.add_check("columns", changes, options)
    only_nan = bundle.manifest.verification.get("only_nan", ())
    faults = [f"{name!r} was NaN for every input that verification tried" for name in only_nan]
    if options.metrics:
        faults += _add_metrics(result, candidate, current, options, plugins)
        result.report["notes"] += [
            f"{name!r} takes the columns {', '.join(names[:30])}{' ...' * (len(names) > 30)}"
            for name, names in _named_inputs(bundle.manifest).items()
        ]
    else:  # real rows would judge better
        faults += dict.fromkeys(overflowing_outputs(bundle))
    result.add_check("finite_outputs", faults, options)
    for use in options.checks:
        custom = create(use.use, "cellmill.gates", use.options)
        result.add_check(use.use, list(custom.check(candidate, current)), options)
    return result
