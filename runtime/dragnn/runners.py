"""Runs one DRAGNN component on a batch of sentences.

`frontends.dragnn.cells` says what its functions take.
"""

from __future__ import annotations

import struct
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from ...specs.components import Component, choosing_layer
from ...specs.features.compiler import Feature, Positional
from ...specs.features.extractor import Extractor
from ...specs.features.sources import StepNumber
from ...specs.features.tokens import Bags
from ...specs.sentences import Sentence
from ...specs.states import NOTHING, SentenceState
from ...specs.transitions import System
from ...specs.translators import TRANSLATORS, Translator
from .calls import InstancePool

if TYPE_CHECKING:
    from ...backends.interface import Buffers
    from ...graph.dtypes import Array
    from ..function import FunctionRunner, Shapes

_IDS_PER_BAG = 12


@dataclass(slots=True)
class BatchMatrix:
    """A matrix for a batch. Item k of sentence i is in the row `starts[i] + k * stride`."""

    matrix: Array
    starts: Sequence[int]
    stride: int = 1

    def of(self, sentence: int, count: int) -> Array:
        start = self.starts[sentence]
        return self.matrix[start : start + count * self.stride : self.stride]


@dataclass(slots=True)
class ComponentResult:
    """A component's last state in each sentence, and its layers with an item per step."""

    states: list[SentenceState]
    layers: dict[str, BatchMatrix]


Results = Mapping[str, ComponentResult]
Link = tuple[int, Translator, str]  # a linked feature's place, its translator and its source


@dataclass(frozen=True)
class _BagRows(Positional):
    """The table from a focus to its row of sums, where each token has `count` bags."""

    place: int
    count: int

    def __call__(self, state: SentenceState) -> list[int]:
        return [*range(self.place, state.size * self.count, self.count), NOTHING, NOTHING]


class _BagChannel:
    """Sums the embeddings of each token's set of ids once, however many features look at it."""

    def __init__(self, features: Sequence[Feature], function: FunctionRunner) -> None:
        self._instances = InstancePool(function)
        self._bags: list[Bags] = list(dict.fromkeys(each.bags for each in features if each.bags))
        self.features = [
            each.then(_BagRows(self._bags.index(each.bags), len(self._bags))) if each.bags else each
            for each in features
        ]

    def count(self, sentence: Sentence) -> int:
        return len(self._bags) * len(sentence.words)

    def _sum(self, ids: Array, starts: Array) -> Array:
        # Both heights grow together, so that few pairs of them arise.
        height = self._instances.height(max(len(starts), len(ids) // _IDS_PER_BAG) + 1)
        shapes = ((height * _IDS_PER_BAG,), (height,))
        instance = self._instances.take(shapes)
        all_ids, all_starts = instance.inputs
        all_ids[: len(ids)] = ids
        # The ids that an earlier call left all go into a bag beyond the last.
        all_starts[: len(starts)], all_starts[len(starts) :] = starts, len(ids)
        instance.compute()
        sums = instance.outputs[0][: len(starts)].copy()
        self._instances.put_back(shapes, instance)
        return sums

    def sums(self, sentences: Sequence[Sentence]) -> BatchMatrix:
        first, *others = [self._sum(*each.values(sentences)) for each in self._bags]
        matrix = np.hstack([first, *others]).reshape(-1, first.shape[1]) if others else first
        return BatchMatrix(matrix, [0, *accumulate(map(self.count, sentences[:-1]))])


class Runner:
    """Runs one component. This is the base of `StepRunner` and `SequenceRunner`."""

    def __init__(
        self,
        component: Component,
        system: System,
        function: FunctionRunner,
        functions: Mapping[str, FunctionRunner],
        links: Sequence[int],
    ) -> None:
        spec = component.spec
        self.name, self.system, self.layers = spec.name, system, function.output_names
        self.decides = component.decides
        self.pairwise = not all(isinstance(v.shape[1], int) for v in function.plan.outputs.values())
        self._function, self._instances = function, InstancePool(function)
        self._chooser = choosing_layer(self.layers)
        self._bags: dict[str, _BagChannel] = {}
        # The places among the features whose values are items of each input.
        self._readers: dict[str, list[int]] = {}
        features: list[Feature] = []
        for index, channel in enumerate(component.fixed):
            if summing := functions.get(f"{spec.name}/bags/{index}"):
                bagged = self._bags[f"bags/{index}"] = _BagChannel(channel, summing)
                channel = bagged.features
                places = enumerate(channel, len(features))
                self._readers[f"bags/{index}"] = [place for place, each in places if each.bags]
            features += channel
        self._links: list[Link] = []
        for index in links:
            link, first = spec.linked_feature[index], len(features)
            features += component.linked[index]
            self._readers[f"link/{index}"] = list(range(first, len(features)))
            for place in range(first, len(features)):
                translate = TRANSLATORS[link.source_translator]
                self._links.append((place, translate, link.source_component))
        self._all_features = [*features, Feature(StepNumber())]
        self._sources = {
            f"link/{index}": (link.source_component, link.source_layer)
            for index, link in enumerate(spec.linked_feature)
        } | {"attended": (spec.attention_component, "layer_0")}

    def _roomy(self, name: str, table: Array) -> tuple[int, ...]:
        """The shape for an input. Only attention reads rows that no feature names."""
        height = len(table) if name == "attended" else self._instances.height(len(table))
        return height, table.shape[1]

    def _table(self, name: str, sentences: Sequence[Sentence], earlier: Results) -> BatchMatrix:
        if name in self._bags:
            return self._bags[name].sums(sentences)
        component, layer = self._sources[name]
        return earlier[component].layers[layer]

    def run(
        self, sentences: Sequence[Sentence], earlier: Results, wanted: Collection[str]
    ) -> ComponentResult:
        """Runs on sentences that are not empty, and keeps at least the `wanted` layers."""
        raise NotImplementedError


class StepRunner(Runner):
    """Runs a component one step at a time, because its features depend on its decisions."""

    def __init__(
        self, component: Component, system: System, functions: Mapping[str, FunctionRunner]
    ) -> None:
        spec = component.spec
        function = functions[f"{spec.name}/step"]
        super().__init__(component, system, function, functions, range(len(spec.linked_feature)))
        self._extractor = Extractor(self._all_features)
        # Where outputs go after each step: into a row of a link's table, or into the state.
        self._appended: list[tuple[int, int]] = []
        self._carried: list[tuple[int, int]] = []
        self._given: dict[int, str] = {}
        for place, name in enumerate(function.input_names[1:], 1):
            source, layer = self._sources.get(name, ("", name.removeprefix("previous/")))
            if name.startswith("previous/"):
                self._carried.append((place, self.layers.index(layer)))
            elif source == spec.name:
                self._appended.append((place, self.layers.index(layer)))
            else:
                self._given[place] = name

    def _shapes(self, given: dict[int, Array], steps: int) -> Shapes:
        shapes: list[Any] = [value.shape for value in self._function.plan.inputs.values()]
        for place, _ in self._appended:
            shapes[place] = (self._instances.height(steps), shapes[place][1])
        for place, table in given.items():
            shapes[place] = self._roomy(self._given[place], table)
        return tuple(shapes)

    def _count(self, name: str, sentence: Sentence, sources: Mapping[str, SentenceState]) -> int:
        if name in self._bags:
            return self._bags[name].count(sentence)
        return sources[self._sources[name][0]].step

    def run(
        self, sentences: Sequence[Sentence], earlier: Results, wanted: Collection[str]
    ) -> ComponentResult:
        tables = {name: self._table(name, sentences, earlier) for name in self._given.values()}
        counts = list(map(self.system.steps, sentences))
        *starts, total = accumulate(counts, initial=0)
        layers = {}
        for name in wanted:
            width: Any = self._function.plan.outputs[name].shape[1]
            layers[name] = BatchMatrix(np.empty((total, width), np.float32), starts)
        states = list(map(self.system.start, sentences))
        for index, (state, steps) in enumerate(zip(states, counts, strict=True)):
            sources = {name: result.states[index] for name, result in earlier.items()}
            given = {
                place: tables[name].of(index, self._count(name, state.sentence, sources))
                for place, name in self._given.items()
            }
            kept = [(table.of(index, steps), self.layers.index(n)) for n, table in layers.items()]
            instance = self._instances.take(shapes := self._shapes(given, steps))
            for place, table in given.items():
                instance.inputs[place][: len(table)] = table
            for place, _ in self._carried:
                instance.inputs[place][...] = 0
            self._walk(state, sources | {self.name: state}, instance, kept)
            self._instances.put_back(shapes, instance)
        return ComponentResult(states, layers)

    def _walk(
        self,
        state: SentenceState,
        sources: Mapping[str, SentenceState],
        instance: Buffers,
        kept: list[tuple[Array, int]],
    ) -> None:
        # This loop is most of a parser's time, so all that it needs is looked up beforehand.
        inputs, outputs, compute = instance.inputs, instance.outputs, instance.compute
        extract, decides = self._extractor.stepper(state), self.decides
        choose, advance = self.system.choose, self.system.advance
        links = [(place, translate, sources[name]) for place, translate, name in self._links]
        growing = [*kept, *((inputs[place], layer) for place, layer in self._appended)]
        copies = [(table, outputs[layer][0]) for table, layer in growing]
        carried = [(inputs[place], outputs[layer]) for place, layer in self._carried]
        features, logits = inputs[0][0, 0], outputs[self.layers.index(self._chooser)][0]
        # NumPy takes several times as long to store a list.
        write, buffer = struct.Struct(f"{len(features)}i").pack_into, features.data
        for step in range(self.system.steps(state.sentence)):
            values = extract()
            for place, translate, source in links:
                values[place] = translate(source, values[place])
            write(buffer, 0, *values)
            compute()
            for table, row in copies:
                table[step] = row
            for before, after in carried:
                before[...] = after
            advance(state, choose(state, logits) if decides else 0)
            state.step = step + 1
