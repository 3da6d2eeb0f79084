"""What a conversion tells its caller: the fields of `--json`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from ..base.errors import CellmillError, GateError, VerificationError, printable
from ..bundle.quantization import Quantization, loss_text, plan_text
from ..bundle.verified import Verified, verified_text

Status = Literal["published", "unchanged", "withheld", "planned", "refused", "failed"]

_HEADLINES = {
    "published": "published version {version}",
    "unchanged": "version {version} stays current",
    "withheld": "version {version} is ready, but not current",
    "planned": "dry run, nothing written",
}


class StageResult(TypedDict):
    name: str
    key: str | None  # unknown, in a dry run, until the stages that it reads have run
    path: str | None
    reused: bool
    seconds: float
    reason: str | None  # why it ran, or would run
    off: bool  # a compiler that was given no component, so its stage is empty


class Result(TypedDict):
    name: str
    status: Status
    error: str | None
    exit_code: int
    report: str | None
    version: int | None
    bundle: str | None
    published: bool
    stages: list[StageResult]
    notes: list[str]
    verified: Verified | None
    quantized: Quantization | None
    speed_up: float | None  # of the quantised model over float32, when it was quantised
    metrics: list[dict[str, Any]] | None  # as in the gate's report, if the gate was reached


def headline(result: Mapping[str, Any]) -> str:
    return _HEADLINES.get(result["status"], "{status}").format_map(result)


def summary(result: Result) -> list[str]:
    """A result as lines for people, without its error."""
    rows = [(stage["name"], _stage_text(stage, result["status"])) for stage in result["stages"]]
    if verified := result["verified"]:
        rows += [("compared", verified_text(verified)), ("original", verified["original"] or "")]
    if found := result["quantized"]:
        rows += [("quantized", plan_text(found, result["speed_up"])), ("loss", loss_text(found))]
    rows += [("gate", _metric_text(metric)) for metric in result["metrics"] or ()]
    if result["metrics"] == []:
        rows.append(("gate", "quality was not checked: the config has no gate.metrics"))
    rows += [("note", note) for note in result["notes"]]
    rows += [("bundle", result["bundle"] or ""), ("report", result["report"] or "")]
    lines = [f"  {label:<10} {text}" for label, text in rows if text]
    return list(map(printable, [f"{result['name']}: {headline(result)}", *lines]))


def _stage_text(stage: StageResult, status: Status) -> str:
    if stage["off"] or stage["reused"]:
        return "off" if stage["off"] else "reused"
    is_planned = status == "planned"
    return f"would run: {stage['reason']}" if is_planned else f"ran in {stage['seconds']:.2f} s"


def _metric_text(metric: Mapping[str, Any]) -> str:
    value = "has no score" if metric["value"] is None else f"is {metric['value']:.4g}"
    given = [key for key in ("current", "floor", "margin") if metric[key] is not None]
    limits = ", ".join(f"{key} {metric[key]:.4g}" for key in given)
    status = metric["status"] if {"floor", "margin"} & {*given} else "not gated"
    text = f"{metric.get('title', metric['name'])} {value} on {metric['data']}: {status}"
    return f"{text} ({limits})" if limits else text


def new_result(name: str, status: Status) -> Result:
    return Result(
        name=name,
        status=status,
        error=None,
        exit_code=0,
        report=None,
        version=None,
        bundle=None,
        published=False,
        stages=[],
        notes=[],
        verified=None,
        quantized=None,
        speed_up=None,
        metrics=None,
    )


def failed_result(name: str, error: CellmillError) -> Result:
    is_refusal = isinstance(error, GateError | VerificationError)
    result = new_result(name, "refused" if is_refusal else "failed")
    result["error"], result["exit_code"] = str(error), error.exit_code
    return result
