"""A run's report as one HTML page, which has no script and fetches nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...formats.saved_model.signatures import tensor_text
from ..result import headline
from .graph import draw
from .markup import Markup, tag

Json = Mapping[str, Any]

_MOST_VARIABLES = 20
_MOST_NODES_OPEN = 100
_TONES = {
    **dict.fromkeys(["published", "unchanged", "passed", "executed"], "good"),
    **dict.fromkeys(["withheld", "waived", "not executed"], "warn"),
    **dict.fromkeys(["refused", "failed"], "bad"),
}
_STYLE = Markup("""
:root { color-scheme: light dark; --ink: #1c2330; --dim: #5d6779; --line: #d9dee7; --page: #fff;
  --panel: #f4f6f9; --good: #17693a; --warn: #8a5a00; --bad: #b3261e; --accent: #2b5fc7; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ef; --dim: #9aa5b8; --line: #384050;
  --page: #14181f; --panel: #1e242e; --good: #6fd398; --warn: #e8b85c; --bad: #ff8f87;
  --accent: #86aefc; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page);
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; margin-bottom: .5rem; } h2 { font-size: 1.15rem; margin: 2rem 0 .5rem; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1rem; } dd { margin: 0; }
dt, th, .dim { color: var(--dim); }
.scroll { overflow: auto; max-height: 44rem; margin-bottom: 1rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums;
  overflow-wrap: normal; }
th, td { text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0;
  border-bottom: 1px solid var(--line); white-space: pre-line; }
th { font-size: .85rem; font-weight: 600; }
code, pre { font: .85rem/1.5 ui-monospace, monospace; }
pre, .note { background: var(--panel); border-left: 4px solid var(--warn); padding: .6rem 1rem; }
pre { white-space: pre-wrap; border-color: var(--bad); }
.good { color: var(--good); } .warn { color: var(--warn); } .bad { color: var(--bad); }
.bar { display: inline-block; height: .6rem; background: var(--accent); border-radius: 2px; }
details { border: 1px solid var(--line); border-radius: 6px; padding: .5rem 1rem; margin: .5rem 0; }
summary { cursor: pointer; }
svg path { fill: none; stroke: var(--dim); } svg rect { fill: var(--panel); stroke: var(--dim); }
svg text { font: 10.5px ui-monospace, monospace; text-anchor: middle; fill: var(--ink); }
svg .type { fill: var(--dim); } .leaf rect { fill: var(--page); stroke: var(--line); }
.heavy rect { stroke: var(--accent); stroke-width: 2; } .inner rect { stroke-dasharray: 4 2; }
.port rect { stroke: var(--good); stroke-width: 2; }
""")
_LEGEND = "Green: inputs and outputs. Blue: heavy steps. Dashed: inside a loop or branch."


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup | None:
    body = [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
    head = tag("tr", [tag("th", heading) for heading in headings])
    return tag("div", tag("table", head, body), class_="scroll") if body else None


def _status(word: str) -> Markup:
    return tag("strong", word, class_=_TONES.get(word, "dim"))


def _bar(share: float) -> Markup:
    return tag("span", class_="bar", style=f"width:{8 * share:.2f}rem")


def _number(value: float | None, form: str = ".6g") -> str:
    return "-" if value is None else format(value, form)


def _size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


def _summary(report: Json) -> list[object]:
    facts = [
        (key, report[key]) for key in ("finished", "source", "output", "bundle") if report[key]
    ]
    outcome = tag("span", headline(report), class_=_TONES.get(report["status"]))
    return [
        tag("h1", report["name"], ": ", outcome),
        tag("dl", [[tag("dt", key.capitalize()), tag("dd", value)] for key, value in facts]),
        report["error"] and tag("pre", report["error"]),
        [tag("p", note, class_="note") for note in report["notes"]],
    ]


def _stages(stages: Sequence[Json]) -> list[object]:
    longest = max((stage["seconds"] for stage in stages), default=0) or 1
    rows = [
        (
            stage["name"],
            tag("span", "reused", class_="dim") if stage["reused"] else f"ran: {stage['reason']}",
            None if stage["reused"] else f"{stage['seconds']:.2f}s",
            _bar(stage["seconds"] / longest),
            tag("code", stage["key"][:12], title=stage["path"]),
        )
        for stage in stages
    ]
    table = _table(["Stage", "Work", "Time", "", "Key"], rows)
    return [tag("h2", "Finished stages"), table or tag("p", "None.")]


def _gate(gate: Json, current: int | None) -> list[object]:
    checks = [(c["name"], _status(c["status"]), "\n".join(c["details"])) for c in gate["checks"]]
    metrics = [
        (
            metric["name"],
            _status(metric["status"]),
            metric["data"],
            *(_number(metric[key]) for key in ("value", "current")),
            _number(None if None in scores else scores[0] - scores[1], "+.4g"),
            *(_number(metric[key]) for key in ("floor", "margin")),
        )
        for metric in gate["metrics"]
        for scores in [(metric["value"], metric["current"])]
    ]
    before = f"Version {current}" if current else "Current"
    headings = ["Metric", "Result", "Data", "This model", before, "Change", "Floor", "Margin"]
    return [
        tag("h2", "Gate"),
        _table(["Check", "Result", "Details"], checks),
        _table(headings, metrics),
    ]


def _verification(found: Json) -> list[object]:
    errors = [
        (
            *(row[key] for key in ("subject", "backend", "against", "calls")),
            name,
            *(_number(worst[key], ".2e") for key in ("max_abs_error", "max_rel_error")),
        )
        for row in found["comparisons"]
        for name, worst in row["outputs"].items()
    ]
    artifacts = [
        (backend, target, _status(state))
        for backend, states in found["artifacts"].items()
        for target, state in states.items()
    ]
    verdict = _status("passed" if found["passed"] else "failed")
    headings = ["What", "Back end", "Against", "Calls", "Output", "Worst error", "Worst relative"]
    return [
        tag("h2", "Verification"),
        tag("p", verdict, f" at rtol {found['rtol']:g} and atol {found['atol']:g}"),
        _table(headings, errors),
        _table(["Back end", "Target", "On this machine"], artifacts),
    ]


def _interface(model: Json) -> list[object]:
    components = [
        (
            name,
            ", ".join(entry["backends"]) or "reference",
            ", ".join(entry["host"]) or "-",
            "\n".join(f"{backend}: {why}" for backend, why in entry["refused"].items()) or "-",
        )
        for name, entry in model["components"].items()
    ]
    signatures = [
        (name, *(_tensors(signature[side]) for side in ("inputs", "outputs")))
        for name, signature in model["signatures"].items()
    ]
    return [
        tag("h2", "Model"),
        _table(["Component", "Back ends", "On the host", "Not compiled"], components),
        _table(["Signature", "Inputs", "Outputs"], signatures),
    ]


def _tensors(tensors: Json) -> Markup:
    return tag(
        "code", "\n".join(f"{name}: {tensor_text(tensor)}" for name, tensor in tensors.items())
    )


def _sizes(model: Json) -> list[object]:
    total = sum(model["sizes"].values())
    parts = sorted(model["sizes"].items(), key=lambda part: -part[1])
    largest = sorted(model["variables"], key=lambda variable: -variable["size"])[:_MOST_VARIABLES]
    variables = [
        (v["name"], tag("code", tensor_text(v)), v["origin"], _size(v["size"])) for v in largest
    ]
    return [
        tag("h2", f"Sizes: {_size(total)} in all"),
        _table(["Part", "Size", ""], [(name, _size(n), _bar(n / total)) for name, n in parts]),
        tag(
            "details",
            tag("summary", f"The largest {len(largest)} of {len(model['variables'])} variables"),
            _table(["Variable", "Type", "Origin", "Size"], variables),
        ),
    ]


def _cell(cell: Json) -> Markup:
    count, drawn = cell["node_count"], len(cell["nodes"])
    place = "on the host" if cell["on_host"] else "compiled"
    ops = ", ".join(f"{times} {op}" for op, times in cell["ops"].items())
    return tag(
        "details",
        tag("summary", f"{cell['name']} of {', '.join(cell['functions'])}: {count} nodes, {place}"),
        tag("p", ops, f". The first {drawn} are drawn." if drawn < count else None, class_="dim"),
        tag("div", draw(cell["nodes"], cell["outputs"]), class_="scroll") if drawn else None,
        open="" if count <= _MOST_NODES_OPEN else None,
    )


def render(report: Json) -> str:
    body = _summary(report)
    if report["gate"]:
        body += _gate(report["gate"], report["compared_with"])
    body += _stages(report["stages"])
    if report["verification"]:
        body += _verification(report["verification"])
    if model := report["model"]:
        body += [
            _interface(model),
            _sizes(model),
            tag("h2", "Cells"),
            tag("p", _LEGEND, class_="dim"),
        ]
        body += map(_cell, model["cells"])
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", f"{report['name']}: {headline(report)}"),
        tag("style", _STYLE),
    ]
    return f"<!doctype html>\n{tag('html', tag('head', head), tag('body', body), lang='en')}\n"
