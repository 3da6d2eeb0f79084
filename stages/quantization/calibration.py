"""Runs real rows on the reference, and keeps a sample of what each layer is given.

One pass backwards tells how much an error in each of a layer's rows and columns moves the outputs.
Rows that matter more are more likely to be kept, so padding never is.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...backends.buffered import BufferedInstance
from ...backends.interface import Buffers, Sizes
from ...backends.reference.interpreter import Interpreter
from ...bundle.reader import Bundle
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.ir import Cell
from ..verification.strength.pullbacks import NodeRun, Pullback, Scrutiny, Windows
from ..verification.strength.tape import Dependence, Tape
from .data import Call, Data
from .layers import Layer

_MOST_ROWS, _MOST_ELEMENTS = 4096, 1 << 22  # of one layer's sample


class Sample:
    """Rows of a layer's input, drawn by priority sampling."""

    def __init__(self, layer: Layer) -> None:
        self._layer, self._random = layer, np.random.default_rng(0)
        width = layer.widths[0] if layer.kind == "table" else layer.depth
        self._limit = max(256, min(_MOST_ROWS, _MOST_ELEMENTS // width))
        self._parts: list[tuple[Array, ...]] = []
        self._threshold = 0.0  # the highest priority that was turned away
        self.seen = 0  # rows, kept or not
        self.columns = np.zeros(sum(layer.widths))  # the squared effect of an error in each

    def _rows(self, step: NodeRun, chosen: Array) -> tuple[Array, Array]:
        """The rows, and for each the values by channel that set its range."""
        x = step.result if self._layer.kind == "table" else step.operands[0]
        if step.node.op != "conv":
            rows = x.reshape(-1, x.shape[-1])[chosen]
            return rows, rows[:, :0]
        windows = Windows(step, step.operands[1].shape[:-2])
        padded, places = windows.padded(x, 0), np.unravel_index(chosen, step.result.shape[:-1])
        rows = np.concatenate([padded[tap][places] for _, tap in windows.taps()], 1)
        if self._layer.kind == "pointwise":
            return rows, rows[:, :0]
        return rows, np.abs(x).max(tuple(range(1, x.ndim - 1)))[places[0]]

    def _best(self, priorities: Array) -> Array:
        order = np.argsort(-priorities, kind="stable")
        self._threshold = max(self._threshold, priorities[order[self._limit :]].max(initial=0))
        return np.asarray(order[priorities[order] > self._threshold])

    def add(self, step: NodeRun, effects: Array) -> None:
        """`effects` has the squared effect of an error in each row of the step's result."""
        self.seen += len(effects)
        priorities = np.sqrt(effects) / (1 - self._random.random(len(effects)))
        chosen = self._best(priorities)
        part = (*self._rows(step, chosen), effects[chosen], priorities[chosen])
        is_finite = np.isfinite(part[0]).all(1) & np.isfinite(part[1]).all(1)
        self._parts.append(tuple(x[is_finite] for x in part))
        if sum(len(each[0]) for each in self._parts) > 2 * self._limit:
            self._join()

    def _join(self) -> tuple[Array, ...]:
        joined = [np.concatenate(parts) for parts in zip(*self._parts, strict=True)]
        chosen = self._best(joined[-1])
        self._parts = [tuple(x[chosen] for x in joined)]
        return self._parts[0]

    @property
    def is_empty(self) -> bool:
        return not any(len(part[0]) for part in self._parts)

    def drawn(self) -> tuple[Array, Array, Array, Array]:
        """Rows, their peaks, their weights for statistics, and the effect that each stands for."""
        rows, peaks, effects, _ = self._join()
        weights = np.maximum(np.sqrt(effects), self._threshold)
        shares = (weights / weights.sum()).astype(np.float32)
        return rows, peaks if peaks.size else rows, shares, np.sqrt(effects) * weights


class _Tape(Tape):
    def __init__(self, calibration: Calibration, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._calibration = calibration
        self.found: dict[tuple[Layer, int], tuple[NodeRun, Array]] = {}

    def weight_effect(self, step: NodeRun, index: int) -> Pullback | None:
        layer = self._calibration.layers.get(step.node)
        if layer is None or not step.result.size:
            return None

        def note(gradient: Array) -> float:
            squares = np.square(gradient, dtype=np.float64).reshape(-1, gradient.shape[-1])
            start = sum(layer.widths[: layer.nodes[step.node]])
            self._calibration.samples[layer].columns[start:][: squares.shape[1]] += squares.sum(0)
            key = layer, id(step.result if layer.kind == "table" else step.operands[0])
            self.found[key] = step, squares.sum(1) + self.found.get(key, (None, 0))[1]
            return 0.0

        return note


class _Recorder:
    """Stands in for a cell's executable."""

    target = Interpreter.target

    def __init__(self, calibration: Calibration, cell: Cell, bundle: Bundle) -> None:
        self._calibration, self.cell, self._dependence = calibration, cell, Dependence(cell)
        self._interpreter = Interpreter(cell, bundle.variable, lambda *x: self._tape.watch(*x))
        self._random = np.random.default_rng(0)
        self._spreads: dict[int, float] = {}  # by output

    def _seed(self, place: int, x: Array, has_floats: bool) -> Array | None:
        """Random signs, in units of how much the output varies."""
        signs = self._random.integers(0, 2, x.shape, np.int8).astype(np.float32) * 2 - 1
        mask = self._calibration.mask
        if mask is not None and self._calibration.data.has_tokens(self.cell.graph.outputs[place]):
            signs[~mask] = 0
        if dtypes.name_of(x.dtype) not in dtypes.FLOATS:
            return None if has_floats else signs
        if not self._spreads.get(place) and x.size:
            rows = np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0)
            rows = rows.reshape(-1, x.shape[-1] if x.ndim > 1 else 1)
            spread = (rows - rows.mean(0)).std() or rows.std() or np.abs(rows).max()
            self._spreads[place] = float(spread)
        return np.asarray(signs / (self._spreads.get(place) or 1) / max(1, x.size) ** 0.5)

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        graph, calibration = self.cell.graph, self._calibration
        has_floats = any(
            x.dtype in dtypes.FLOATS and x in self._dependence.weighted for x in graph.outputs
        )
        scrutiny = Scrutiny(saturated=True, decisions=True)
        self._tape = _Tape(calibration, self.cell, self._dependence, sizes, scrutiny)
        outputs = self._interpreter.run(inputs, sizes)
        self._tape.go_back([self._seed(*each, has_floats) for each in enumerate(outputs)])
        for (layer, _), (step, effects) in self._tape.found.items():
            calibration.samples[layer].add(step, effects * calibration.rows)
        del self._tape
        return outputs

    def bind(self, sizes: Sizes) -> Buffers:
        return BufferedInstance(self, self.cell, sizes)


class Calibration:
    def __init__(self, data: Data, layers: Sequence[Layer]) -> None:
        self.data, self.samples = data, {layer: Sample(layer) for layer in layers}
        self.layers = {node: layer for layer in layers for node in layer.nodes}
        self.mask: Array | None = None  # of the call that is running
        self.rows = 0

    def recorders(self, bundle: Bundle, cells: Mapping[str, Cell]) -> dict[str, _Recorder]:
        return {name: _Recorder(self, cell, bundle) for name, cell in cells.items()}

    def run(self, calls: Sequence[Call], run: Callable[[list[Call]], object]) -> None:
        for call in self.data.batches(calls):
            self.mask, self.rows = call.mask, call.rows
            run([call])

    @property
    def work(self) -> int:
        """The multiplications in all layers so far."""
        return sum(s.seen * each.size for each, s in self.samples.items() if each.kind != "table")
