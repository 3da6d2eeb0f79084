"""Builds a component's functions from its unit.

`<component>/sequence` does all steps in one call, and `<component>/step` does one. Both take:

- `features`, int32 `[steps, lanes, count]`: the ids of the fixed channels, the source rows of the
  links, and last the step's number within its sentence. Negative values stand for nothing. A bulk
  component has no links here, and a sequence has none to itself, which its loop carries.
- `bags/<i>`: for a fixed channel with sets of ids, the result of `<component>/bags/<i>`. Such a
  feature's value is then a row of this.
- `link/<i>`: the whole source layer of a link, and `attended`, that of the attention component.
- `previous/<layer>`, in a step only: the unit's state.

Their outputs are the unit's layers, as `[steps * lanes, width]`. Lanes run side by side, so that a
batch reads each weight once per step, and sentences follow one another within a lane. A step
function and a bulk component have one lane.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from ...base.errors import ModelError
from ...graph.builder import Builder, Results, Step
from ...graph.ir import Cell, Constraint, Node, Value
from ...graph.model import Function
from ...graph.nn import reductions, shapes
from ...graph.rewrite import prune
from ...graph.sizes import Dim
from ...protos.dragnn_pb2 import ComponentSpec
from ...specs.components import is_bulk, place_of
from ...specs.faults import Faults
from ...specs.features.compiler import Feature
from ...specs.network import Network, Unit
from ...specs.weights import WeightFinder
from .subgraphs import SubgraphUnit

Layers = dict[str, Value]
Linked = tuple[Value, Value]  # activations [rows, size, width], and [rows, size, 1] true for none


@dataclass(frozen=True)
class Design:
    """What a component's cells are built from. The spec has its sizes."""

    spec: ComponentSpec
    unit: Unit
    link_widths: Sequence[int | None]  # None for a layer with a column per token
    attended_width: int | None
    weights: WeightFinder
    faults: Faults


class _Draft:
    """One function under construction."""

    def __init__(self, design: Design) -> None:
        self.design, self.spec, self.b = design, design.spec, Builder(design.spec.name)
        self._names: list[str] = []
        self._origins: dict[Node | Constraint, str] = {}

    def input(self, name: str, dtype: str, *shape: Dim | None) -> Value:
        self._names.append(name)
        return self.b.input(dtype, [self.b.new_symbol() if dim is None else dim for dim in shape])

    def finish(self, layers: Mapping[str, Value]) -> Function:
        cell = self.b.finish(list(layers.values()))
        cell = cell.with_origins(self._origins.get(part, part.origin) for part in cell.parts)
        pruned = Cell(prune(cell.graph), cell.constraints)
        return Function(self.spec.name, pruned, tuple(self._names), tuple(layers))

    def claim(self, layer: str, value: Value) -> Value:
        """Gives a layer or channel the nodes behind its value that no earlier one has claimed."""
        pending = [value]
        while pending:
            node = self.b.producer(pending.pop())
            if node is not None and node not in self._origins:
                self._origins[node] = f"{self.spec.name}/{layer}"
                pending += [*node.operands, *(x for inner in node.graphs for x in inner.outputs)]
        return value

    def network(self, place: str = "network_unit") -> Network:
        return Network(self.b, self.spec, self.design.weights, self.design.faults.inside(place))

    def rows_of(self, table: Value, ids: Value) -> Value:
        """`table[ids]`, with zeros for negative ids."""
        b = self.b
        return b.select(b.expand_dims(b.lt(ids, 0), -1), 0.0, b.gather(table, ids, checked=False))

    def side_by_side(self, channel: str, x: Value) -> Value:
        return self.claim(channel, self.b.reshape(x, [x.shape[0], x.shape[1] * x.shape[2]]))

    def matrix(self, index: int) -> Value:
        channel = self.spec.fixed_feature[index]
        shape = channel.vocabulary_size + 1, channel.embedding_dim
        return self.network(place_of(channel)).weight(f"fixed_embedding_matrix_{index}", *shape)

    def embed_fixed(self, index: int, ids: Value, features: Sequence[Feature]) -> Value:
        b, channel = self.b, self.spec.fixed_feature[index]
        if channel.embedding_dim < 0:
            return b.cast(b.maximum(ids, -1), "float32")
        if not all(feature.bounded for feature in features):
            message = f"{place_of(channel)} has a value beyond its vocabulary_size"
            b.check(b.le(ids, channel.vocabulary_size), f"component {self.spec.name!r}: {message}")
        in_bags = [feature.bags is not None for feature in features]
        if not any(in_bags):
            return self.side_by_side(channel.name, self.rows_of(self.matrix(index), ids))
        sums = self.input(f"bags/{index}", "float32", None, channel.embedding_dim)
        parts, start = [], 0
        for bagged, run in groupby(in_bags):
            count = len(list(run))
            table = sums if bagged else self.matrix(index)
            parts.append(self.rows_of(table, b.slice_axis(ids, 1, start, count)))
            start += count
        return self.side_by_side(channel.name, b.concat(parts, 1))

    def table(self, index: int) -> Value:
        return self.input(f"link/{index}", "float32", None, self.design.link_widths[index])

    def follow(self, index: int, steps: Value) -> Linked:
        return self.rows_of(self.table(index), steps), self.b.expand_dims(self.b.lt(steps, 0), -1)

    def embed_link(self, index: int, linked: Linked) -> Value:
        channel, (activations, absent) = self.spec.linked_feature[index], linked
        if channel.embedding_dim > 0:
            flagged = self.b.concat([activations, self.b.cast(absent, "float32")], 2)
            name, net = f"linked_embedding_matrix_{index}", self.network(place_of(channel))
            activations = net.project(flagged, name, channel.embedding_dim)
        return self.side_by_side(channel.name, activations)

    def features(
        self, steps: Dim, lanes: Dim, links: Sequence[int]
    ) -> tuple[list[Value], dict[int, Value], Value]:
        """`[rows, size]` for each fixed channel and each link given, and which steps are first."""
        b, spec = self.b, self.spec
        sizes = [channel.size for channel in spec.fixed_feature]
        sizes += [*(spec.linked_feature[index].size for index in links), 1]
        features = self.input("features", "int32", steps, lanes, sum(sizes))
        rows = b.reshape(features, [steps * lanes, sum(sizes)])
        *parts, marks = shapes.split(b, rows, 1, sizes)
        count = len(spec.fixed_feature)
        return parts[:count], dict(zip(links, parts[count:], strict=True)), b.eq(marks, 0)

    def own_links(self) -> dict[str, int]:
        """The widths of the layers by which the component links to itself."""
        pairs = zip(self.spec.linked_feature, self.design.link_widths, strict=True)
        return {c.source_layer: w for c, w in pairs if c.source_component == self.spec.name and w}

    def attended(self) -> Value | None:
        width = self.design.attended_width
        return None if width is None else self.input("attended", "float32", None, width)

    def apply(
        self,
        fixed: Sequence[Value],
        linked: Sequence[Value],
        previous: Layers,
        attended: Value | None,
    ) -> Layers:
        net = self.network()
        net.fixed = dict(zip((c.name for c in self.spec.fixed_feature), fixed, strict=True))
        net.linked = dict(zip((c.name for c in self.spec.linked_feature), linked, strict=True))
        net.previous, net.attended = previous, attended
        layers = dict(self.design.unit.build(net))
        if not layers or any((x.dtype, x.rank) != ("float32", 2) for x in layers.values()):
            raise ModelError(f"its layers must be float32 matrices, but they are {layers}")
        for name, width in {**self.own_links(), **self.design.unit.widths}.items():
            if name not in layers or layers[name].shape[1] != width:
                raise ModelError(f"it reads back a layer {name!r} of width {width}, but has none")
        return {name: self.claim(name, value) for name, value in layers.items()}

    def one_step(
        self,
        ids: Sequence[Value],
        features: Sequence[Sequence[Feature]],
        links: Sequence[Linked],
        state_prefix: str,
    ) -> Layers:
        b, unit = self.b, self.design.unit
        previous = {
            n: self.input(state_prefix + n, "float32", 1, unit.widths[n]) for n in unit.state
        }
        if not isinstance(unit, SubgraphUnit):
            fixed = [self.embed_fixed(i, ids[i], features[i]) for i in range(len(ids))]
            linked = [self.embed_link(*each) for each in enumerate(links)]
            return self.apply(fixed, linked, previous, self.attended())
        given = dict(previous)
        for index, channel in enumerate(ids):
            for place in range(self.spec.fixed_feature[index].size):
                given[_ids_name(index, place)] = b.index(channel, 1, place)
        for index, linked_pair in enumerate(links):
            given.update(zip(_link_names(index), linked_pair, strict=True))
        return unit.step(b, given)


def _ids_name(channel: int, place: int) -> str:
    return f"fixed_channel_{channel}_index_{place}_ids"


def _link_names(channel: int) -> tuple[str, str]:
    return f"linked_channel_{channel}_activations", f"linked_channel_{channel}_out_of_bounds"


def bag_function(design: Design, index: int) -> Function:
    """Sums embeddings: bag k has the `ids` from `starts[k]` up to the next start."""
    cell = _Draft(design)
    b, ids, starts = cell.b, cell.input("ids", "int32", None), cell.input("starts", "int32", None)
    marks = reductions.tally(b, starts, ids.shape[0], "int32")
    owners = b.sub(b.cumulate("add", marks, 0), 1)
    rows = cell.rows_of(cell.matrix(index), ids)
    zeros = b.full([starts.shape[0], rows.shape[1]], 0.0, "float32")
    return cell.finish({"sums": b.scatter(zeros, owners, rows, "add")})


def step_function(design: Design, features: Sequence[Sequence[Feature]]) -> Function:
    cell = _Draft(design)
    ids, steps, _ = cell.features(1, 1, range(len(design.spec.linked_feature)))
    links = [cell.follow(*each) for each in steps.items()]
    return cell.finish(cell.one_step(ids, features, links, "previous/"))


def exported_step_function(design: Design) -> Function:
    """One step with the inputs of the cells that Google's DRAGNN exports."""
    cell = _Draft(design)
    b, ids, links = cell.b, [], []
    for index, fixed in enumerate(design.spec.fixed_feature):
        places = [cell.input(_ids_name(index, place), "int32", 1) for place in range(fixed.size)]
        ids.append(b.stack(places, 1))
    for index, link in enumerate(design.spec.linked_feature):
        names = _link_names(index)
        pair = [cell.input(names[0], "float32", link.size, design.link_widths[index])]
        if link.embedding_dim > 0:
            pair.append(cell.input(names[1], "float32", link.size, 1))
        links.append((b.expand_dims(pair[0], 0), b.expand_dims(pair[-1], 0)))
    return cell.finish(cell.one_step(ids, [()] * len(ids), links, ""))


def sequence_function(design: Design, features: Sequence[Sequence[Feature]]) -> Function:
    cell, spec = _Draft(design), design.spec
    b = cell.b
    links = range(len(spec.linked_feature))
    outer = [i for i in links if spec.linked_feature[i].source_component != spec.name]
    bulk, ids, steps = is_bulk(spec), list[Value](), dict[int, Value]()
    length, lanes = b.new_symbol(), 1 if bulk else b.new_symbol()
    if spec.fixed_feature or not bulk:
        ids, steps, first = cell.features(length, lanes, [] if bulk else outer)
    fixed = [cell.embed_fixed(i, ids[i], features[i]) for i in range(len(ids))]
    linked = {
        i: cell.table(i) if bulk else cell.embed_link(i, cell.follow(i, steps[i])) for i in outer
    }
    attended = cell.attended()
    if len(outer) == len(links) and not design.unit.state:
        return cell.finish(cell.apply(fixed, list(linked.values()), {}, attended))
    return cell.finish(_loop(cell, b.reshape(first, [length, lanes, 1]), fixed, linked, attended))


def _loop(
    cell: _Draft, first: Value, fixed: list[Value], linked: dict[int, Value], attended: Value | None
) -> Layers:
    """Scans over steps. The state, and the layers that the component links to, are carried."""
    b, spec, unit = cell.b, cell.spec, cell.design.unit
    own = {i: c for i, c in enumerate(spec.linked_feature) if c.source_component == spec.name}
    widths = {name: unit.widths[name] for name in unit.state} | cell.own_links()
    slots: dict[str, int] = {}  # aliases of one value share a result of the loop

    def step(_: Value, carried: Results, rows: Results) -> Step:
        fresh, *given = rows
        previous = {name: b.select(fresh, 0.0, x) for name, x in zip(widths, carried, strict=True)}
        links = dict(zip(linked, given[len(fixed) :], strict=True))
        for i, channel in own.items():
            last = b.expand_dims(previous[channel.source_layer], 1)
            links[i] = cell.embed_link(i, (last, b.expand_dims(fresh, 1)))
        in_order = [links[i] for i in sorted(links)]
        layers = cell.apply(given[: len(fixed)], in_order, previous, attended)
        distinct = list(dict.fromkeys(layers.values()))
        slots.update({name: distinct.index(value) for name, value in layers.items()})
        return [layers[name] for name in widths], distinct

    length, lanes, _ = first.shape
    inputs = [b.reshape(x, [length, lanes, x.shape[1]]) for x in (*fixed, *linked.values())]
    zeros = [b.full([lanes, width], 0.0, "float32") for width in widths.values()]
    _, results = b.scan(length, zeros, [first, *inputs], step)
    matrices = [b.reshape(result, [length * lanes, result.shape[2]]) for result in results]
    return {name: matrices[slot] for name, slot in slots.items()}
