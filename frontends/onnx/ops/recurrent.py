"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ....graph.builder import Builder, Results
from ....graph.ir import Value
from ....graph.nn import arithmetic, contraction, recurrent, shapes
from ....graph.nn.recurrent import Activation
from ...op_table import OneOf
from ..op import OnnxOp, Result
from ..table import register
from .elementwise import FUNCTIONS

# The number of gates of each op, and its usual activations.
_KINDS = {
    "RNN": (1, ["Tanh"]),
    "GRU": (3, ["Sigmoid", "Tanh"]),
    "LSTM": (4, ["Sigmoid", "Tanh", "Tanh"]),
}
_NAMES = "Relu Tanh Sigmoid LeakyRelu ThresholdedRelu HardSigmoid Elu Softsign Softplus"
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], dict[str, float]]] = {
    **{name.lower(): FUNCTIONS[name] for name in _NAMES.split()},
    "affine": (lambda b, x, alpha, beta: b.add(b.mul(x, alpha), beta), {"alpha": 1, "beta": 0}),
    "scaledtanh": (
        lambda b, x, alpha, beta: b.mul(b.unary("tanh", b.mul(x, beta)), alpha),
        {"alpha": 1, "beta": 1},
    ),
}


def _activations(op: OnnxOp, directions: int) -> list[Activation]:
    """Those of all directions. Each takes the next alpha and beta, if it has use for them."""
    given = {key: iter(op.attrs.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    usual, clip = _KINDS[op.type][1], op.attrs.get("clip")

    def activation(place: int, name: str) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            op.refuse(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        settings = [next(given[key], default) for key, default in defaults.items()]
        if clip is None or place % len(usual) == 2:  # an LSTM's cell is not clipped
            return lambda b, x: function(b, x, *settings)
        return lambda b, x: function(b, arithmetic.clamp(b, x, -clip, clip), *settings)

    names = op.attrs.get("activations") or usual * directions
    return [activation(place, name) for place, name in enumerate(names)]


def _step(
    op: OnnxOp, direction: int, functions: Sequence[Activation]
) -> Callable[[Value, Results], Results]:
    b: Builder = op.b
    kernel, hidden = (b.transpose(b.index(op.ranked(i, 3), 0, direction), [1, 0]) for i in (1, 2))
    biases = shapes.split(b, b.index(op.ranked(3, 2), 0, direction), 0, 2) if op.has(3) else []
    looks = shapes.split(b, b.index(op.ranked(7, 2), 0, direction), 0, 3) if op.has(7) else []
    b.require(hidden.shape[1], "==", _KINDS[op.type][0] * hidden.shape[0], "its gates")

    def step(x: Value, states: Results) -> Results:
        new = contraction.matmul(b, x, kernel)
        if op.type == "GRU":
            new, bias = (b.add(new, biases[0]), biases[1]) if biases else (new, None)
            kind: Any = {"gate": functions[0], "candidate": functions[1]}
            after = bool(op.attrs["linear_before_reset"])
            found = recurrent.gru_step(b, new, states[0], hidden, bias, reset_after=after, **kind)
            return [found.hidden]
        new = b.add(new, b.add(*biases)) if biases else new
        sums = b.add(new, b.matmul(states[0], hidden))
        if op.type == "RNN":
            return [functions[0](b, sums)]
        return recurrent.lstm_step(
            b,
            sums,
            states[1],
            order="iofc",
            gate=functions[0],
            candidate=functions[1],
            output=functions[2],
            peepholes=dict(zip("iof", looks, strict=False)),
            coupled=bool(op.attrs["input_forget"]),
        )[:2]

    return step


@register(
    "RNN GRU LSTM",
    "hidden_size activations activation_alpha activation_beta clip",
    linear_before_reset=0,
    input_forget=0,
    direction=OneOf("forward", "reverse", "bidirectional"),
    layout=OneOf(0, 1),
)
def _recurrent(op: OnnxOp) -> Result:
    b, direction, batch_first = op.b, op.attrs["direction"], op.attrs["layout"]
    count, width = 1 + (direction == "bidirectional"), len(_KINDS[op.type][1])
    x, units = shapes.move_axis(b, op.ranked(0, 3), batch_first, 0), op.ranked(2, 3).shape[2]
    b.require(op.attrs.get("hidden_size", units), "==", units, "hidden_size")
    shape, functions, mask = (count, x.shape[1], units), _activations(op, count), None
    first = [
        b.coerce(shapes.move_axis(b, op.value(index), batch_first, 0), shape, "the first state")
        if op.has(index)
        else b.full(shape, 0, x.dtype)
        for index in ((5, 6) if op.type == "LSTM" else (5,))
    ]
    if op.has(4):
        mask = recurrent.length_mask(b, op.value(4), *x.shape[:2])
        # ONNX Runtime gives zeros as the last state of an empty sequence.
        first = [b.select(b.expand_dims(b.lt(0, op.value(4)), 1), state, 0) for state in first]
    runs = [
        recurrent.run_steps(
            b,
            _step(op, index, functions[index * width : (index + 1) * width]),
            x,
            [b.index(state, 0, index) for state in first],
            mask=mask,
            reverse=direction == "reverse" or index == 1,
        )
        for index in range(count)
    ]
    y = b.stack([outputs for outputs, _ in runs], 1)
    last = [b.stack(states, batch_first) for states in zip(*(run[1] for run in runs), strict=True)]
    return shapes.move_axis(b, y, 2, 0) if batch_first else y, *last
