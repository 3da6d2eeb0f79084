"""Compiles a cell to one object file for each target."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from ...base.errors import ConfigError
from ...bundle.artifacts import Artifact, PackedWeight
from ...graph import dtypes, sizes
from ...graph.ir import Cell
from ...graph.serialize import type_to_json
from ..interface import CannotCompile
from . import abi, objects
from .abi import WEIGHT_TYPES
from .codegen.driver import Program
from .passes.optimise import optimise
from .schedule import arena, bands, copies, fusion, labels, lowering, overwriting, winograd
from .schedule.steps import Block, Product, walk
from .schedule.validation import validated
from .targets import Target, best_level, resolve


class Lowered(NamedTuple):
    ir: str
    info: dict[str, Any]
    packed_weights: tuple[PackedWeight, ...]


@sizes.unlimited()
def schedule(cell: Cell, weights: str = "float32", slim: bool = False) -> Block:
    """The fused steps of a cell, which are the same for every target."""
    if weights not in WEIGHT_TYPES:
        raise ConfigError(f"Myelin's weights must be one of {', '.join(WEIGHT_TYPES)}: {weights!r}")
    values = [*cell.graph.inputs, *(value for node in cell.graph.walk() for value in node.outputs)]
    if refused := sorted({value.dtype for value in values} - dtypes.COMPILED):
        raise CannotCompile(f"Myelin cannot compile values of type {', '.join(refused)}")
    block = lowering.lower(optimise(cell.graph, slim), weights, slim)
    with validated(block, "merging copies"):
        copies.merge_copied(block)
    copies.drop_idle_copies(block)
    with validated(block, "fusing and overwriting"):
        fusion.fuse(block)
        fusion.drop_unread(block)
        bands.split_into_bands(block)
        overwriting.overwrite_operands(block)
        winograd.add_fallbacks(block)
    return block


def lower(
    cell: Cell, target: Target, *, prefix: str, weights: str = "float32", profile: bool = False
) -> Lowered:
    """LLVM IR that exports the two functions of `abi`. Only the IR depends on the target."""
    return _write(cell, schedule(cell, weights), target, prefix, weights, profile)


@sizes.unlimited()
def _write(
    cell: Cell, block: Block, target: Target, prefix: str, weights: str, profile: bool
) -> Lowered:
    program = Program(cell, block, arena.plan(block), target, profile)
    ir = program.text(prefix)
    info = {
        "abi": abi.VERSION,
        "prefix": prefix,
        "weights": weights,
        "symbols": list(cell.symbols),
        "inputs": [type_to_json(value) for value in cell.graph.inputs],
        "outputs": [type_to_json(value) for value in cell.graph.outputs],
        "variables": list(program.variables),
        "checks": list(program.checks),
        "parallel": program.is_parallel,
        "can_cancel": program.can_cancel,
        **(
            {}
            if program.labels is None
            else {"steps": program.labels, "layers": labels.layers(block)}
        ),
    }
    packed_weights = {packed.name: packed for packed in program.packed_weights.values()}
    return Lowered(ir, info, tuple(packed_weights.values()))


def _with_dots(targets: Iterable[Target], block: Block) -> list[Target]:
    """A cell with products of integers is also compiled for each level's dot product."""
    is_needed = any(isinstance(step, Product) and step.group > 1 for step in walk(block))
    pairs = ((each, each.with_dot if is_needed else each) for each in targets)
    return list(dict.fromkeys(target for pair in pairs for target in pair))


def compile_cell(
    cell: Cell,
    folder: Path,
    name: str,
    *,
    targets: Sequence[str] = (),
    weights: str = "float32",
    slim: bool = False,
    profile: bool = False,
) -> Artifact:
    """With `profile`, the code times each step, and `info` lists the "steps" and "layers"."""
    prefix = "cellmill_" + hashlib.sha256(name.encode()).hexdigest()[:16]
    block, compiling = schedule(cell, weights, slim), {}
    # LLVM works on one target while Python writes the next.
    with ThreadPoolExecutor(1) as llvm:
        for target in _with_dots(map(resolve, targets or [best_level()]), block):
            lowered = _write(cell, block, target, prefix, weights, profile)
            compiling[target.name] = llvm.submit(objects.compile_object, lowered.ir, target)
    files = {target: f"{name}.{target}.o" for target in compiling}
    for file, code in zip(files.values(), compiling.values(), strict=True):
        (folder / file).write_bytes(code.result())
    return Artifact(
        tuple(files.values()), {**lowered.info, "objects": files}, lowered.packed_weights
    )
