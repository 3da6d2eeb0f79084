"""Tests a probe: a cell that is compiled again with some of its inner values as outputs.

A probe reads the bundle's own packed weights.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...backends.interface import Compiler, LoadOptions
from ...backends.table import COMPILERS
from ...base.isolation import call_isolated
from ...bundle.reader import Bundle
from ...graph.dtypes import Array
from ...graph.ir import Cell
from ...runtime.comparison import Leeway
from ...runtime.executables import recompile
from ...runtime.vectors import CellCall
from .execution import NUMPY_REFERENCE, compiled_cells
from .findings import Findings


class Probe(NamedTuple):
    shows: str  # what its outputs are
    cell: str
    make: Callable[[Cell], Cell | None]
    calls: Sequence[CellCall]
    leeways: Sequence[Leeway | None]


def _run(folder: Path, compiler: Compiler[Any], probe: Probe) -> list[list[Array]]:
    bundle = Bundle(folder, check=False)
    cell = probe.make(bundle.cell(probe.cell))
    assert cell is not None
    executable = recompile(bundle, compiler, cell, LoadOptions())
    return [executable.run(call.inputs, call.sizes) for call in probe.calls]


def compare_probe(bundle: Bundle, probe: Probe, findings: Findings) -> None:
    """Holds every compiler of the cell to the reference."""
    subject = f"the {probe.shows} in {probe.cell}"
    names = [f"{probe.shows} {index}" for index in range(len(probe.leeways))]
    findings.leeways |= {(subject, n): x for n, x in zip(names, probe.leeways, strict=True)}
    for compiler in COMPILERS.values():
        if probe.cell not in compiled_cells(bundle, compiler.name):
            continue
        work = bundle.folder, compiler, probe
        results = call_isolated(_run, *work) if compiler.needs_own_process else _run(*work)
        for call, result in zip(probe.calls, results, strict=True):
            ours, theirs = (dict(zip(names, xs, strict=True)) for xs in (result, call.outputs))
            label = "the inputs of its other calls"
            findings.record(subject, compiler.name, NUMPY_REFERENCE, label, ours, theirs)
