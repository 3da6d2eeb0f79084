"""The gate: whether a verified bundle is also fit to replace the current version."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...base.errors import CellmillError, ConfigError, InputError
from ...base.isolation import call_isolated
from ...base.options import create
from ...bundle.manifest import Manifest
from ...bundle.reader import Bundle
from ...runtime.signature import default_signature
from ..options import GateOptions, MetricOptions
from .compatibility import broken_callers, changed_columns, named_inputs
from .formulas import FORMULAS, LOWER_IS_BETTER
from .overflow import nonfinite_weights, overflowing_outputs

if TYPE_CHECKING:
    from .metrics import Names, Score

_log = logging.getLogger("cellmill")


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


def _scores(
    bundle: Path, metrics: Sequence[MetricOptions], plugins: Sequence[str], names: Names
) -> list[Score]:
    from .metrics import needs_own_process, scores

    if needs_own_process(bundle):
        return call_isolated(scores, bundle, metrics, plugins, names)
    return scores(bundle, metrics, plugins, names)


def _metric_faults(metric: MetricOptions, value: float, before: float | None) -> Iterator[str]:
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
        names = {name: each for name, each in named_inputs(new).items() if name in bare}
        return _scores(current, [metric], plugins, names)[0].value
    except CellmillError as error:  # which may quote the data, so it stays out of the report
        _log.warning("the current version cannot be scored: %s", error)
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
    except (ConfigError, InputError) as error:
        if result.passed:
            raise
        _log.warning("the new model cannot be scored: %s", error)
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
    result.add_check("finite_weights", list(nonfinite_weights(bundle)), options)
    if current is None:
        details = ["there is no current version"]
        result.report["checks"].append(
            {"name": "signatures", "status": "skipped", "details": details}
        )
    else:
        try:
            faults = list(broken_callers(candidate, current))
            changes = list(changed_columns(Manifest.read(current), bundle.manifest))
        except CellmillError as error:
            faults, changes = [f"the current version cannot be compared: {error}"], []
        result.add_check("signatures", faults, options)
        if changes or named_inputs(bundle.manifest):
            result.add_check("columns", changes, options)
    only_nan = bundle.manifest.verification.get("only_nan", ())
    faults = [f"{name!r} was NaN for every input that verification tried" for name in only_nan]
    if options.metrics:
        faults += _add_metrics(result, candidate, current, options, plugins)
        result.report["notes"] += [
            f"{name!r} takes the columns {', '.join(names[:30])}{' ...' * (len(names) > 30)}"
            for name, names in named_inputs(bundle.manifest).items()
        ]
    if not any(metric.name in FORMULAS for metric in options.metrics):  # whose rows judge better
        faults += dict.fromkeys(overflowing_outputs(bundle))
    result.add_check("finite_outputs", faults, options)
    for use in options.checks:
        custom = create(use.use, "cellmill.gates", use.options)
        result.add_check(use.use, list(custom.check(candidate, current)), options)
    return result
