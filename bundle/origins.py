"""Reads and writes `origins.json`, which names the layer of each node and constraint.

It lies outside `cells/`, so no compiler's key and no program's digest depends on it. It is read
only when a name is wanted. Older bundles lack it, and all their origins are empty.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ..base.files import read_json, write_json
from ..graph.ir import Cell, join_origins

ORIGINS = "origins.json"


def write_origins(
    folder: Path, uses: Mapping[str, Sequence[Cell]], constraints: Mapping[str, Sequence[str]]
) -> None:
    """`uses` has the equal cells stored under each name, and `constraints` is by function."""
    cells, checks = {}, dict[str, dict[str, str]]()
    for name, equal in uses.items():
        shared = zip(*(cell.parts for cell in equal), strict=True)
        cells[name] = [join_origins(part.origin for part in parts) for parts in shared]
        found = checks[name] = {}
        for node, origin in zip(equal[0].graph.walk(), cells[name], strict=False):
            if message := node.attrs.get("message"):
                found[message] = join_origins([found.get(message, ""), origin])
    write_json(folder / ORIGINS, {"cells": cells, "checks": checks, "constraints": constraints})


class Origins:
    """The origins of a bundle, or of the load stage's directory."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ORIGINS

    @cached_property
    def _stored(self) -> Any:
        return read_json(self._path) if self._path.exists() else None

    def of_cell(self, cell: str) -> list[str]:
        """One for each of `Cell.parts`, or none."""
        return self._stored["cells"][cell] if self._stored else []

    def of_check(self, cell: str, message: str) -> str:
        """The layers that may fail so. Compiled code tells its checks apart only by message."""
        return self._stored["checks"][cell].get(message, "") if self._stored else ""

    def of_constraint(self, function: str, place: int) -> str:
        return self._stored["constraints"][function][place] if self._stored else ""
