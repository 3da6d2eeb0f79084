"""Writes the cell of a compiled component, weights included, and checks the file by running it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from google.protobuf import text_format

from ..backends.reference.interpreter import Interpreter
from ..base.errors import VerificationError
from ..graph.dtypes import FLOATS, Array
from ..graph.ir import Cell, Node, Value
from ..graph.model import Function
from ..graph.rewrite import prune, rewrite
from ..protos.dragnn_pb2 import CellSubgraphSpec, ComponentSpec
from .flow.file import read_flow, write_flow
from .flow.translation import run_flow, to_flow

_TOLERANCE = 1e-4
_TRIALS = 4
_FEATURE_PREFIXES = ("fixed_channel_", "linked_channel_")

# Runs a written cell, from its file.
Run = Callable[[Sequence[Array]], Sequence[Array]]


def frozen(function: Function, weights: Callable[[str], Array]) -> Function:
    """The function with a constant for each variable: the store holds none for a cell."""

    def rule(node: Node, nodes: list[Node]) -> Sequence[Value] | None:
        if node.op != "variable":
            return None
        nodes.append(Node("constant", (), node.outputs, {"value": weights(node.attrs["name"])}))
        return node.outputs

    return replace(function, cell=Cell(rewrite(prune(function.cell.graph), rule)))


def cell_spec(function: Function) -> CellSubgraphSpec:
    """Names the cell's inputs and outputs, in the order of the module's arguments and results."""
    spec = CellSubgraphSpec()
    for name in function.inputs:
        kind = "TYPE_FEATURE" if name.startswith(_FEATURE_PREFIXES) else "TYPE_RECURRENT"
        spec.input.add(name=name, tensor=f"{function.component}/INPUT/{name}:0", type=kind)
    for name in function.outputs:
        spec.output.add(name=name, tensor=f"{function.component}/OUTPUT/{name}:0")
    return spec


def write_myelin(function: Function, path: Path) -> Run:
    """Writes the cell as a flow."""
    write_flow(path, to_flow(function))
    flow = read_flow(path)

    def run(inputs: Sequence[Array]) -> list[Array]:
        results = run_flow(flow, dict(zip(function.inputs, inputs, strict=True)))
        return [results[name] for name in function.outputs]

    return run


def write_xla(function: Function, path: Path) -> Run:
    """Writes the cell as StableHLO, with its `jax.export` file and its cell spec."""
    from ..backends.xla import compiler, loader

    artifact = compiler.compile_cell(function.cell, path.parent, path.stem, ["cpu"])
    text = text_format.MessageToString(cell_spec(function))
    path.with_suffix(".cell-spec").write_bytes(text.encode())
    variables: dict[str, Array] = {}
    module = loader.load(artifact, path.parent, variables.__getitem__, cell=lambda: function.cell)
    return lambda inputs: module.run(inputs, {})


def _sample_inputs(function: Function, component: ComponentSpec) -> Iterator[list[Array]]:
    random = np.random.default_rng(0)
    vocabularies = {
        f"fixed_channel_{index}": channel.vocabulary_size
        for index, channel in enumerate(component.fixed_feature)
    }

    def sample(name: str, value: Value) -> Array:
        shape = value.fixed_shape
        if value.dtype in FLOATS:
            return random.uniform(-1, 1, shape).astype(value.dtype)
        limit = max(vocabularies[name.partition("_index_")[0]], 1)
        return random.integers(limit, size=shape).astype(value.dtype)

    for _ in range(_TRIALS):
        yield list(map(sample, function.inputs, function.cell.graph.inputs))


def verify(
    run: Run, function: Function, component: ComponentSpec, weights: Callable[[str], Array]
) -> None:
    """Compares a written cell with the reference back end on the cell as it was built."""
    reference = Interpreter(function.cell, weights)
    for inputs in _sample_inputs(function, component):
        results = zip(function.outputs, run(inputs), reference.run(inputs, {}), strict=True)
        for name, actual, expected in results:
            # The rounding of a sum follows the size of its terms, not that of its result.
            limit = _TOLERANCE * np.abs(expected).max(initial=1)
            if actual.shape != expected.shape or not np.all(np.abs(actual - expected) <= limit):
                raise VerificationError(
                    f"component {component.name!r}: the layer {name!r} of its compiled cell is "
                    "not finite, or differs from the reference. "
                    "Check the model's weights; nothing was written"
                )
