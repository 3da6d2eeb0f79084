"""The units of biaffine parsers, which score every pair of tokens."""

from __future__ import annotations

from collections.abc import Mapping

from ...base.errors import ModelError
from ...formats.saved_model.reader import node_name
from ...graph.ir import Value
from ..attributes import Attributes
from ..network import Network, Unit, register_unit
from .editions import NO_EDITION, edition_of


def _ends(net: Network) -> tuple[Value, Value]:
    if net.fixed or net.linked.keys() != {"sources", "targets"}:
        raise ModelError("it takes the two links 'sources' and 'targets', and no other feature")
    sources, targets = net.link("sources"), net.link("targets")
    return sources, net.b.coerce(targets, [sources.shape[0], targets.shape[1]], "the two links")


@register_unit("BiaffineDigraphNetwork")
class BiaffineDigraph(Unit):
    """Scores arcs, with roots on the diagonal.

    Google changed the formula and kept the variables: since 2018 a row is a target, not a
    source, and the root has a term for its source as well.
    """

    bulk = True

    def __init__(self, attributes: Attributes) -> None:
        self._edition = edition_of(attributes)

    def _is_old(self, net: Network) -> bool:
        if self._edition:
            return self._edition == "2017"
        nodes = net.weights.nodes
        diagonals = {name for name, node in nodes.items() if node.op == "MatrixSetDiag"}
        if diagonals:
            transposes = (node for node in nodes.values() if node.op == "Transpose" and node.input)
            return not any(node_name(node.input[0]) in diagonals for node in transposes)
        net.faults.add(NO_EDITION.format("which formula it was trained with"))
        return False

    def build(self, net: Network) -> Mapping[str, Value]:
        b, (sources, targets), old = net.b, _ends(net), self._is_old(net)
        steps, width = sources.shape
        root = b.expand_dims(net.weight("root", width), 0)
        arc = net.weight("weights_arc", width, targets.shape[1])
        bias = b.expand_dims(net.weight("weights_source", width), 1)
        columns = b.transpose(targets, [1, 0])
        scores = b.add(b.matmul(b.matmul(sources, arc), columns), b.matmul(sources, bias))
        roots = b.matmul(b.matmul(root, arc), columns)
        if not old:
            roots = b.add(roots, b.matmul(root, bias))
        places = b.iota(steps)
        scores = b.select(b.eq(b.expand_dims(places, 1), places), roots, scores)
        return {"adjacency": scores if old else b.transpose(scores, [1, 0])}


@register_unit("BiaffineLabelNetwork")
class BiaffineLabel(Unit):
    def __init__(self, attributes: Attributes) -> None:
        self._labels = attributes.integer("num_labels")
        if self._labels < 1:
            raise ModelError("the parameter 'num_labels' must be positive")

    def build(self, net: Network) -> Mapping[str, Value]:
        b, (sources, targets), labels = net.b, _ends(net), self._labels
        (rows, width), depth = sources.shape, targets.shape[1]
        pair = b.reshape(net.weight("weights_pair", labels, width, depth), [labels * width, depth])
        mixed = b.reshape(b.matmul(targets, b.transpose(pair, [1, 0])), [rows, labels, width])
        scores = b.reduce("add", b.mul(mixed, b.expand_dims(sources, 1)), [2])
        for x, name in ((sources, "weights_source"), (targets, "weights_target")):
            weights = b.transpose(net.weight(name, labels, x.shape[1]), [1, 0])
            scores = b.add(scores, b.matmul(x, weights))
        return {"labels": b.add(scores, net.weight("biases", labels))}


@register_unit("MstSolverNetwork")
class MstSolver(Unit):
    """Passes scores on to the host, which finds the tree."""

    bulk = True

    def __init__(self, attributes: Attributes) -> None:
        attributes.flag("forest")
        attributes.ignore(["loss", "crf_max_dynamic_range"])

    def build(self, net: Network) -> Mapping[str, Value]:
        scores = net.input(without=["lengths"])
        square = net.b.coerce(scores, [scores.shape[0]] * 2, "a spanning tree")
        return {"scores": square, "logits": square}
