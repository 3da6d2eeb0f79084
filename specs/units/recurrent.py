"""Recurrent units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from ...base.errors import ModelError
from ...graph.builder import Results, Step
from ...graph.ir import Value
from ...graph.nn import recurrent, shapes
from ..attributes import Attributes
from ..network import Network, Unit, register_unit
from ..weights import AVERAGE
from .editions import NO_EDITION, edition_of
from .feed_forward import TRAINING

_BASIC_CELL = "layer_norm_basic_lstm_cell"


def _sizes(attributes: Attributes, default: str | None) -> list[int]:
    attributes.ignore(TRAINING)
    sizes = attributes.integers("hidden_layer_sizes", default)
    if not sizes:
        raise ModelError("the parameter 'hidden_layer_sizes' needs at least one size")
    return sizes


@register_unit("LSTMNetwork")
class Lstm(Unit):
    """Coupled input and forget gates, and full peephole matrices."""

    state = ("lstm_c", "lstm_h")

    def __init__(self, attributes: Attributes) -> None:
        self._size, *others = _sizes(attributes, None)
        if others:
            raise ModelError("the parameter 'hidden_layer_sizes' takes one size in this unit")
        # Google's runtime can narrow its own copies. The trained weights stay float32.
        attributes.ignore(["use_bfloat16_matrices"])
        self._omit_logits = attributes.flag("omit_logits")
        self._factor = attributes.integer("factored_hidden_dim", -1)
        self._edition = edition_of(attributes)
        self.widths = dict.fromkeys(("lstm_h", "lstm_c", "layer_0"), self._size)

    def _product(self, net: Network, name: str, x: Value) -> Value:
        if self._factor > 0:
            x, name = net.project(x, f"{name}_in", self._factor), f"{name}_out"
        return net.project(x, name, self._size)

    def _gate(self, net: Network, gate: str, x: Value, h: Value) -> Value:
        total = net.b.add(self._product(net, f"x2{gate}", x), net.weight(f"b{gate}", self._size))
        return net.b.add(self._product(net, f"h2{gate}", h), total)

    def build(self, net: Network) -> Mapping[str, Value]:
        x = net.input(without=self.state)
        # Links with the states' names take their place.
        c, h = (net.linked.get(name) or net.previous[name] for name in self.state)
        gates = [self._gate(net, gate, x, h) for gate in "ico"]
        peepholes = {gate: partial(self._product, net, f"c2{gate}") for gate in "io"}
        h, c, *_ = recurrent.lstm_step(
            net.b, gates, c, order="ico", peepholes=peepholes, coupled=True
        )
        layers = {"lstm_h": h, "lstm_c": c, "layer_0": h}
        return layers if self._omit_logits else layers | self._logits(net, h)

    def _logits(self, net: Network, h: Value) -> dict[str, Value]:
        """The package of 2017 computes them from raw weights, even if all else is averaged."""
        names = [f"{net.spec.name}/{name}_softmax" for name in ("weights", "bias")]
        has_choice = net.spec.num_actions > 1 and names[0] + AVERAGE in net.weights.types
        if self._edition == "2017":
            net.weights.raw.update(names)
        elif has_choice and not self._edition and net.weights.graph is None:
            net.faults.add(NO_EDITION.format("whether its logits come from averaged weights"))
        return net.logits(h)


def _kernel(net: Network, scope: str) -> tuple[str, str]:
    """The names of a TensorFlow cell's matrix and bias, which changed in version 1.2.

    So did the scopes between `cell/` and `scope`.
    """
    matrix = net.find(f"cell/(.*/)?{scope}/(kernel|weights)", f"cell/{scope}/kernel")
    folder, _, name = matrix.rpartition("/")
    return matrix, f"{folder}/{'bias' if name == 'kernel' else 'biases'}"


def _basic_lstm(
    net: Network, scope: str, normalise: bool, x: Value, state: Sequence[Value], size: int
) -> list[Value]:
    """One step of TensorFlow's LayerNormBasicLSTMCell. The state is c and h."""
    b, (c, h) = net.b, state
    matrix, bias = _kernel(net, f"{scope}/{_BASIC_CELL}")
    folder = matrix.rpartition("/")[0]

    def norm(value: Value, name: str) -> Value:
        if not normalise:
            return value
        return net.layer_norm(value, f"{folder}/{name}/gamma", f"{folder}/{name}/beta")

    gates = net.project(b.concat([x, h], 1), matrix, 4 * size)
    if not normalise:
        gates = b.add(gates, net.weight(bias, 4 * size))
    names = ("input", "transform", "forget", "output")
    parts = list(map(norm, shapes.split(b, gates, 1, 4), names))
    h, c, *_ = recurrent.lstm_step(
        b, parts, c, order="icfo", forget_bias=1.0, cell_clip=lambda cell: norm(cell, "state")
    )
    return [c, h]


@register_unit("LayerNormBasicLSTMNetwork")
class StackedLstm(Unit):
    def __init__(self, attributes: Attributes) -> None:
        self._sizes = _sizes(attributes, "256")
        self._normalise = attributes.flag("layer_norm", True)
        states = {f"state_{s}_{n}": size for n, size in enumerate(self._sizes) for s in "ch"}
        self.state, self.widths = list(states), states | {"last_layer": self._sizes[-1]}

    def build(self, net: Network) -> Mapping[str, Value]:
        x, layers = net.input(), dict[str, Value]()
        for index, size in enumerate(self._sizes):
            names = self.state[2 * index : 2 * index + 2]
            before = [net.previous[name] for name in names]
            after = _basic_lstm(net, f"cell_{index}", self._normalise, x, before, size)
            layers.update(zip(names, after, strict=True))
            x = after[1]
        return layers | {"last_layer": x} | net.logits(x)


def _gru(net: Network, scope: str, x: Value, h: Value, size: int) -> Value:
    b = net.b

    def affine(name: str, state: Value, width: int) -> Value:
        return net.affine(b.concat([x, state], 1), *_kernel(net, f"{scope}/{name}"), width)

    def candidate(reset: Value) -> Value:
        return b.unary("tanh", affine("candidate", b.mul(reset, h), size))

    sums = dict(zip("rz", shapes.split(b, affine("gates", h, 2 * size), 1, 2), strict=True))
    return recurrent.gru_update(b, h, sums, candidate).hidden


@register_unit("GRUNetwork")
class StackedGru(Unit):
    """TensorFlow's GRUCell, wrapped and stacked as LayerNormBasicLSTMNetwork wraps its cell."""

    def __init__(self, attributes: Attributes) -> None:
        self._sizes = _sizes(attributes, "256")
        states = {f"state_h_{index}": size for index, size in enumerate(self._sizes)}
        self.state, self.widths = list(states), states | {"last_layer": self._sizes[-1]}

    def build(self, net: Network) -> Mapping[str, Value]:
        x, layers = net.input(), {}
        for index, name in enumerate(self.state):
            x = layers[name] = _gru(
                net, f"cell_{index}/gru_cell", x, net.previous[name], self._sizes[index]
            )
        return layers | {"last_layer": x} | net.logits(x)


@register_unit("BulkBiLSTMNetwork")
class BidirectionalLstm(Unit):
    bulk = True

    def __init__(self, attributes: Attributes) -> None:
        self._sizes = _sizes(attributes, "256")
        self._normalise = attributes.flag("layer_norm", True)
        attributes.ignore(["parallel_iterations"])

    def _pass(self, net: Network, x: Value, index: int, direction: str, scope: str) -> Value:
        b, size, steps = net.b, self._sizes[index], x.shape[0]
        scope = f"cell_{index}/bidirectional_rnn/{scope}"

        def step(_: Value, state: Results, rows: Results) -> Step:
            after = _basic_lstm(net, scope, self._normalise, rows[0], state, size)
            return after, after[1:]

        first = [net.weight(f"initial_state_{direction}_{part}_{index}", 1, size) for part in "ch"]
        rows = [b.expand_dims(x, 1)]
        _, (outputs,) = b.scan(steps, first, rows, step, reverse=direction == "backward")
        return b.reshape(outputs, [steps, size])

    def build(self, net: Network) -> Mapping[str, Value]:
        b, x = net.b, net.input(without=["lengths"])
        length = b.coerce(net.link("lengths"), [1, 1], "the link 'lengths'")
        b.check(b.eq(length, x.shape[0]), "the link 'lengths' is not the number of steps")
        for index in range(len(self._sizes)):
            forward = self._pass(net, x, index, "forward", "fw")
            x = b.concat([forward, self._pass(net, x, index, "backward", "bw")], 1)
        return {"outputs": x, "last_layer": x} | net.logits(x)
