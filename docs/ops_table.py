"""Rewrites the tables in ops.md from the importer's registry: python docs/ops_table.py"""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from cellmill.frontends.tensorflow.registry import OPS

PAGE = Path(__file__).with_name("ops.md")
MARK = "<!-- What follows is written by docs/ops_table.py. -->\n"


def _quoted(items: list[object] | list[str]) -> str:
    return ", ".join('`""`' if item == "" else f"`{item}`" for item in items)


def tables() -> str:
    # A name with an underscore is the importer's own, and is in no model.
    entries = {name: x for name, x in sorted(OPS.built_in.items()) if not name.startswith("_")}
    families: dict[str, list[str]] = defaultdict(list)
    limits: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, entry in entries.items():
        families[entry.handler.__module__.rpartition(".")[2].replace("_", " ")].append(name)
        for attribute, choices in entry.choices.items():
            limits[attribute, _quoted(list(choices))].append(name)
    lines = ["## The ops", "", f"There are {len(entries)}.", "", "| Family | Ops |", "|---|---|"]
    lines += [f"| {family} | {_quoted(names)} |" for family, names in sorted(families.items())]
    lines += ["", "## Attributes with a fixed set of values", ""]
    lines += ["| Attribute | Values | Ops |", "|---|---|---|"]
    lines += [
        f"| `{a}` | {values} | {_quoted(names)} |" for (a, values), names in sorted(limits.items())
    ]
    return "\n".join(["", *lines, ""])


def page() -> str:
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + tables()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
