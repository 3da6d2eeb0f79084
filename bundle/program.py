"""Reads `cells/program.json`, which says how a bundle's functions are made of cells."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..base.files import read_json
from ..graph import serialize
from ..graph.dtypes import Array
from ..graph.ir import Cell, Constraint, Value
from .origins import Origins


@dataclass(frozen=True)
class SegmentPlan:
    cell: str
    on_host: bool
    inputs: tuple[int, ...]


@dataclass(frozen=True)
class Grouping:
    """Says that a function's segments after the first run once for each group of rows.

    The first segment gives matrices of shape [rows, longest], and last the length of each row. The
    others see the rows of one group, cut to their length, and have size symbols of their own.
    """

    rows: tuple[str, ...]  # the symbols that stand for the number of a group's rows
    lengths: tuple[str, ...]  # and for their length
    constraints: tuple[Constraint, ...]  # on those
    alone: bool  # whether each row is a group, since the model may mix the rows of a batch

    def sizes(self, rows: int, length: int) -> dict[str, int]:
        """The values of the symbols for one group. Raises if the model does not take it."""
        values = dict.fromkeys(self.rows, rows) | dict.fromkeys(self.lengths, length)
        for constraint in self.constraints:
            constraint.check(values)
        return values

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "constraints": [*map(serialize.constraint_to_json, self.constraints)]}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Grouping:
        constraints = tuple(map(serialize.constraint_from_json, data["constraints"]))
        return cls(tuple(data["rows"]), tuple(data["lengths"]), constraints, data["alone"])


@dataclass(frozen=True)
class FunctionPlan:
    """A function's segments in order. Slots hold the inputs, the states, then their outputs."""

    component: str
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    states: Mapping[str, Value]
    constraints: tuple[Constraint, ...]
    segments: tuple[SegmentPlan, ...]
    results: tuple[int, ...]  # the slots of the outputs, then of the new states
    # Of a stored function, so that its errors can name layers.
    name: str = ""
    origins: Origins | None = field(default=None, compare=False)
    defaults: Mapping[str, Array] = field(default_factory=dict, compare=False)
    draws: bool = False  # whether it, or a variant, may draw random numbers
    # Tried in order where this plan refuses a call's sizes: see `graph.variants`.
    variants: tuple[FunctionPlan, ...] = ()
    grouping: Grouping | None = None  # of the signature `text`

    @property
    def all_segments(self) -> list[SegmentPlan]:
        """Its own segments, and then those of each variant."""
        return [segment for plan in (self, *self.variants) for segment in plan.segments]

    @property
    def compiled_cells(self) -> list[str]:
        """Those of its own segments, without the variants'."""
        return [segment.cell for segment in self.segments if not segment.on_host]

    @property
    def is_one_cell(self) -> bool:
        """Whether it is a single compiled cell, with no work for the host."""
        return [segment.on_host for segment in self.segments] == [False]

    def to_json(self) -> dict[str, Any]:
        groups = {"inputs": self.inputs, "outputs": self.outputs, "states": self.states}
        optional = {
            "defaults": {name: serialize.array_to_json(x) for name, x in self.defaults.items()},
            "draws": self.draws,
            "variants": [variant.to_json() for variant in self.variants],
            "grouping": self.grouping and self.grouping.to_json(),
        }
        return {
            "component": self.component,
            **{
                group: {name: serialize.type_to_json(value) for name, value in values.items()}
                for group, values in groups.items()
            },
            "constraints": [serialize.constraint_to_json(c) for c in self.constraints],
            "segments": list(map(asdict, self.segments)),
            "results": self.results,
            **{key: value for key, value in optional.items() if value},
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any], name: str, origins: Origins | None) -> FunctionPlan:
        inputs, outputs, states = (
            {key: serialize.type_from_json(each) for key, each in data[group].items()}
            for group in ("inputs", "outputs", "states")
        )
        return cls(
            data["component"],
            inputs,
            outputs,
            states,
            tuple(map(serialize.constraint_from_json, data["constraints"])),
            tuple(
                SegmentPlan(s["cell"], s["on_host"], tuple(s["inputs"])) for s in data["segments"]
            ),
            tuple(data["results"]),
            name,
            origins,
            {key: serialize.array_from_json(x) for key, x in data.get("defaults", {}).items()},
            data.get("draws", False),
            tuple(cls.from_json(variant, name, None) for variant in data.get("variants", ())),
            Grouping.from_json(data["grouping"]) if "grouping" in data else None,
        )


def _unnamed(plan: FunctionPlan) -> FunctionPlan:
    return replace(plan, component="", variants=tuple(map(_unnamed, plan.variants)))


def second_names(functions: Mapping[str, FunctionPlan]) -> dict[str, str]:
    """Each function that equals another, as a Keras export's `serve` does, with that one's name."""
    first: dict[str, str] = {}
    names = sorted(functions, key=lambda name: name != "serving_default")
    same = {n: first.setdefault(repr(_unnamed(functions[n]).to_json()), n) for n in names}
    return {name: other for name, other in same.items() if name != other}


def read_functions(folder: Path) -> dict[str, FunctionPlan]:
    """The functions of a bundle, or of the load stage's directory."""
    functions = read_json(folder / "cells" / "program.json")["functions"]
    origins = Origins(folder)
    return {name: FunctionPlan.from_json(data, name, origins) for name, data in functions.items()}


def read_cell(folder: Path, name: str) -> Cell:
    return serialize.cell_from_json(read_json(folder / "cells" / f"{name}.json"))
