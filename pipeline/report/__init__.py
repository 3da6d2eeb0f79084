"""A run's report, as JSON and as one HTML page made from that JSON."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from typing import Any

from ...base.files import json_bytes
from ..job import Job
from ..publish.versions import Versions, scores_in
from ..result import Result

REPORT_FORMAT = 1
MAX_VERSIONS_PLOTTED = 20


def _history(
    versions: Versions, result: Result, gate: Any
) -> dict[str, list[tuple[int | None, float]]]:
    """Each of this run's metrics over the last versions. A refused model has no number."""
    own = scores_in(gate)
    if not own:
        return {}
    state, version = versions.state(), result["version"]
    numbers = versions.oldest_first([*state.records, *filter(None, [version])], state)
    order = [*numbers[-MAX_VERSIONS_PLOTTED:], *([None] if version is None else [])]
    scores = {
        n: own if n in (None, version) else scores_in(versions.gate_of(state.records[n or 0]))
        for n in order
    }
    return {
        name: [(number, x) for number in order if (x := scores[number].get(name)) is not None]
        for name in own
    }


def write_report(name: str, job: Job, result: Result, details: Mapping[str, Any]) -> None:
    """Writes the page `name`, and the JSON beside it. The caller has the output's lock."""
    # A run that writes no report imports neither Jinja nor NumPy.
    from ...bundle.describe import describe_bundle
    from .page import render

    model = describe_bundle(details["bundle"]) if "bundle" in details else {}
    model.pop("version", None)
    verification = details.get("verification") or model.pop("verification", None)
    versions = Versions(job.output)
    report = {
        "format_version": REPORT_FORMAT,
        **result,
        "finished": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "source": job.source_location,
        "output": job.output,
        "compared_with": details.get("compared_with"),
        "gate": details.get("gate"),
        "history": _history(versions, result, details.get("gate")),
        "verification": verification,
        "model": model or None,
    }
    store = versions.store
    store.write(name.removesuffix(".html") + ".json", json_bytes(report))
    store.write(name, render(report).encode())
