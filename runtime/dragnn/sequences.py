"""Runs all steps of a DRAGNN component in one call, for a batch of sentences."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from heapq import heapreplace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from ...base.errors import ModelError
from ...specs.attributes import Attributes
from ...specs.components import Component, is_bulk
from ...specs.features.compiler import Feature
from ...specs.features.extractor import Extractor
from ...specs.names import unit_name
from ...specs.sentences import Sentence
from ...specs.spanning import best_heads
from ...specs.states import NOTHING, SentenceState
from ...specs.transitions import CharShiftOnly, System
from ...specs.translators import POSITIONAL
from .runners import BatchMatrix, ComponentResult, Link, Results, Runner

if TYPE_CHECKING:
    from ...graph.dtypes import Array
    from ..function import FunctionRunner

_LANES = 6
_KEPT_LENGTHS = 256


class _Sweeper:
    """The features of all steps. Those that follow from a sentence's length are kept by length."""

    def __init__(self, system: System, features: list[Feature], links: list[Link]) -> None:
        self._system, self._count = system, len(features)
        kept = {place for place, feature in enumerate(features) if feature.positional}
        kept -= {place for place, translate, _ in links if translate not in POSITIONAL}
        if isinstance(system, CharShiftOnly):
            kept.clear()
        self._sources = sorted({source for place, _, source in links if place in kept})
        self._places = sorted(kept), [place for place in range(len(features)) if place not in kept]
        self._extractors = [Extractor([features[p] for p in places]) for places in self._places]
        self._links = [
            [(places.index(link[0]), *link[1:]) for link in links if link[0] in places]
            for places in self._places
        ]
        self._blocks: dict[tuple[int, ...], Array] = {}

    def _values(
        self, part: int, index: int, state: SentenceState, earlier: Results
    ) -> list[Sequence[int]]:
        values = self._extractors[part].sweep(self._system, state)
        for place, translate, component in self._links[part]:
            source = earlier[component].states[index]
            values[place] = [translate(source, value) for value in values[place]]
        return values

    def _block(self, index: int, state: SentenceState, earlier: Results) -> Array:
        key: tuple[int, ...] = (state.size, self._system.steps(state.sentence))
        for name in self._sources:
            source = earlier[name].states[index]
            key += (source.size, source.step)
        block = self._blocks.get(key)
        if block is None:
            block = np.empty((self._count, key[1]), np.int32)
            for place, values in zip(
                self._places[0], self._values(0, index, state, earlier), strict=True
            ):
                block[place] = values
            if self._places[0] and key[1] <= _KEPT_LENGTHS and len(self._blocks) < _KEPT_LENGTHS:
                self._blocks[key] = block
        return block

    def sweep(self, states: list[SentenceState], earlier: Results) -> tuple[Array, list[int]]:
        """`[features, steps of all sentences]`, and each sentence's number of steps."""
        blocks = [self._block(*each, earlier) for each in enumerate(states)]
        values = np.concatenate(blocks, axis=1)
        if self._places[1]:
            sweeps = [self._values(1, *each, earlier) for each in enumerate(states)]
            for place, parts in zip(self._places[1], zip(*sweeps, strict=True), strict=True):
                values[place] = list(chain.from_iterable(parts))
        return values, [block.shape[1] for block in blocks]


def _pack(counts: Sequence[int], lanes: int) -> tuple[list[int], int]:
    """Spreads sentences over lanes. Gives each one's first row, and the fullest lane's steps."""
    starts, ends = [0] * len(counts), list(range(lanes))  # a heap of each lane's next row
    for sentence in sorted(range(len(counts)), key=counts.__getitem__, reverse=True):
        starts[sentence] = heapreplace(ends, ends[0] + counts[sentence] * lanes)
    return starts, max(ends) // lanes


class SequenceRunner(Runner):
    """Runs a component whose features are known beforehand, all steps in one call.

    A bulk component, or one with attention, must be given one sentence at a time.
    """

    def __init__(
        self, component: Component, system: System, functions: Mapping[str, FunctionRunner]
    ) -> None:
        spec = component.spec
        function, bulk = functions[f"{spec.name}/sequence"], is_bulk(spec)
        links = [i for i, c in enumerate(spec.linked_feature) if c.source_component != spec.name]
        super().__init__(component, system, function, functions, [] if bulk else links)
        self._bulk, self._sweeper = bulk, _Sweeper(system, self._all_features, self._links)
        self._forest = None
        if unit_name(spec) == "MstSolverNetwork":
            self._forest = Attributes(spec.network_unit.parameters).flag("forest")

    def _features(
        self, states: list[SentenceState], earlier: Results, tables: Mapping[str, BatchMatrix]
    ) -> tuple[Array, list[int]]:
        """The input `features`, and the first row of each sentence."""
        values, counts = self._sweeper.sweep(states, earlier)
        if len(states) == 1:
            return values.T[:, None], [0]
        for name, places in self._readers.items():
            items, table = values[places], tables[name]
            rows = items * table.stride + np.repeat(table.starts, counts)
            values[places] = np.where(items < 0, NOTHING, rows)
        lanes = min(_LANES, sum(counts) // max(counts))
        lanes = _LANES if self._instances.compiles_shapes else lanes
        starts, steps = _pack(counts, lanes)
        features = np.full((steps * lanes, len(values)), NOTHING, np.int32)
        features[np.repeat(starts, counts) + values[-1] * lanes] = values.T
        return features.reshape(steps, lanes, -1), starts

    def run(
        self, sentences: Sequence[Sentence], earlier: Results, wanted: Collection[str]
    ) -> ComponentResult:
        states, names = list(map(self.system.start, sentences)), self._function.input_names
        tables = {n: self._table(n, sentences, earlier) for n in names if n != "features"}
        arrays, starts, lanes = {name: table.matrix for name, table in tables.items()}, [0], 1
        if "features" in names:
            arrays["features"], starts = self._features(states, earlier, tables)
            lanes = arrays["features"].shape[1]
        needed = {*wanted, self._chooser} if self.decides else wanted
        outputs = self._call([arrays[name] for name in names], needed)
        layers = {name: BatchMatrix(output, starts, lanes) for name, output in outputs.items()}
        for index, state in enumerate(states):
            steps = len(outputs[self._chooser]) if self._bulk else self.system.steps(state.sentence)
            if self.decides:
                self._decode(state, layers[self._chooser].of(index, steps))
            state.step = steps
        return ComponentResult(states, layers)

    def _call(self, arrays: list[Array], needed: Collection[str]) -> dict[str, Array]:
        features, instances = arrays[0], self._instances
        # Rounding heights up spares XLA most compiles, but a bulk unit would see the unused rows.
        if self._bulk or not instances.compiles_shapes:
            return dict(zip(self.layers, self._function.call(arrays), strict=True))
        steps, lanes, count = features.shape
        shapes = (
            (instances.height(steps), lanes, count),
            *map(self._roomy, self._function.input_names[1:], arrays[1:]),
        )
        instance = instances.take(shapes)
        for buffer, array in zip(instance.inputs, arrays, strict=True):
            buffer[: len(array)] = array
        instance.compute()
        outputs = {
            n: instance.outputs[self.layers.index(n)][: steps * lanes].copy() for n in needed
        }
        instances.put_back(shapes, instance)
        return outputs

    def _decode(self, state: SentenceState, logits: Array) -> None:
        if self._bulk and len(logits) != self.system.steps(state.sentence):
            raise ModelError(
                f"component {self.name!r} has {len(logits)} rows of logits for "
                f"{self.system.steps(state.sentence)} steps; link it to layers with a row per step"
            )
        if self._forest is None:
            self.system.decode(state, logits)
        else:
            for head in best_heads(logits, forest=self._forest):
                self.system.advance(state, head)
