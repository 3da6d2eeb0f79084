"""Recurrent units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...base.errors import ModelError
from ...graph.ir import Value
from ..attributes import Attributes
from ..network import Network, Unit, register_unit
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
        self.widths = dict.fromkeys(("lstm_h", "lstm_c", "layer_0"), self._size)

    def _gate(self, net: Network, gate: str, **inputs: Value) -> Value:
        total = net.weight(f"b{gate}", self._size)
        for source, x in inputs.items():
            name = f"{source}2{gate}"
            if self._factor > 0:
                x, name = net.project(x, f"{name}_in", self._factor), f"{name}_out"
            total = net.b.add(net.project(x, name, self._size), total)
        return total

    def build(self, net: Network) -> Mapping[str, Value]:
        b, x = net.b, net.input(without=self.state)
        # Links with the states' names take their place.
        c, h = (net.linked.get(name) or net.previous[name] for name in self.state)
        update = b.unary("sigmoid", self._gate(net, "i", x=x, h=h, c=c))
        written = b.unary("tanh", self._gate(net, "c", x=x, h=h))
        c = b.add(b.mul(update, written), b.mul(b.sub(1.0, update), c))
        output = b.unary("sigmoid", self._gate(net, "o", x=x, h=h, c=c))
        h = b.mul(output, b.unary("tanh", c))
        layers = {"lstm_h": h, "lstm_c": c, "layer_0": h}
        return layers if self._omit_logits else layers | net.logits(h)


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
    update, written, forget, output = (
        norm(b.slice_axis(gates, 1, index * size, size), name)
        for index, name in enumerate(("input", "transform", "forget", "output"))
    )
    kept = b.mul(c, b.unary("sigmoid", b.add(forget, 1.0)))
    c = norm(b.add(kept, b.mul(b.unary("sigmoid", update), b.unary("tanh", written))), "state")
    return [c, b.mul(b.unary("tanh", c), b.unary("sigmoid", output))]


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


@register_unit("GRUNetwork")
class StackedGru(Unit):
    """TensorFlow's GRUCell, wrapped and stacked as LayerNormBasicLSTMNetwork wraps its cell."""

    def __init__(self, attributes: Attributes) -> None:
        self._sizes = _sizes(attributes, "256")
        states = {f"state_h_{index}": size for index, size in enumerate(self._sizes)}
        self.state, self.widths = list(states), states | {"last_layer": self._sizes[-1]}

    def build(self, net: Network) -> Mapping[str, Value]:
        b, x, layers = net.b, net.input(), {}
        for index, (name, size) in enumerate(zip(self.state, self._sizes, strict=True)):
            h, scope = net.previous[name], f"cell_{index}/gru_cell"
            gates = net.affine(b.concat([x, h], 1), *_kernel(net, f"{scope}/gates"), 2 * size)
            reset, keep = (b.unary("sigmoid", b.slice_axis(gates, 1, k, size)) for k in (0, size))
            seen = b.concat([x, b.mul(reset, h)], 1)
            written = b.unary("tanh", net.affine(seen, *_kernel(net, f"{scope}/candidate"), size))
            x = layers[name] = b.add(b.mul(keep, h), b.mul(b.sub(1.0, keep), written))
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

        def step(
            _: Value, state: Sequence[Value], rows: Sequence[Value]
        ) -> tuple[list[Value], list[Value]]:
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
