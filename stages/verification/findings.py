"""What was compared with what, and how far apart they were."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...graph.dtypes import Array
from ...runtime.comparison import Leeway, compare

Leeways = dict[tuple[str, ...], Leeway | None]  # by subject, output and perhaps a call's label


@dataclass
class Findings:
    rtol: float
    atol: float
    leeways: Leeways = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    # Keyed by what was run, on which back end, and what it was compared with.
    rows: dict[tuple[str, str, str], dict[str, Any]] = field(default_factory=dict)

    def record(
        self,
        subject: str,
        backend: str,
        against: str,
        label: str,
        actual: Mapping[str, Array],
        expected: Mapping[str, Array],
    ) -> list[str]:
        """Compares the outputs of one call, and names those that do not match."""
        row = self.rows.setdefault(
            (subject, backend, against),
            {"subject": subject, "backend": backend, "against": against, "calls": 0, "outputs": {}},
        )
        row["calls"] += 1
        wrong = []
        for name, wanted in expected.items():
            leeway = self.leeways.get((subject, name, label)) or self.leeways.get((subject, name))
            difference = compare(actual[name], wanted, self.rtol, self.atol, leeway)
            worst = row["outputs"].setdefault(name, {"max_abs_error": 0.0, "max_rel_error": 0.0})
            worst["max_abs_error"] = max(worst["max_abs_error"], difference.absolute)
            worst["max_rel_error"] = max(worst["max_rel_error"], difference.relative)
            if difference.problem:
                wrong.append(name)
                # An output may repeat a cell of the gate's table, which no report holds.
                is_private = label.startswith("the gate's")
                problem = (
                    difference.problem.partition(": at ")[0] if is_private else difference.problem
                )
                self.problems.append(
                    f"{subject} on {backend} against {against}, for {label}: {name!r} {problem}"
                )
        return wrong

    def merge(self, other: Findings) -> None:
        self.problems += other.problems
        self.rows |= other.rows
