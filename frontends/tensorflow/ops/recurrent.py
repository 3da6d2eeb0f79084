"""TensorFlow 1's fused recurrent cells, and greedy decoding of their CTC outputs."""

from __future__ import annotations

from collections.abc import Sequence

from ....graph.ir import Value
from ..op import Op
from ..registry import Result, register_op
from .formulas import both, clamp, flatten, pad_axis, ranked, scalar
from .reductions import first_extreme

_LSTM_OUTPUTS = ("i", "cs", "f", "o", "ci", "co", "h")


def _affine(op: Op, x: Value, state: Value, weights: Value, bias: Value) -> Value:
    """Two products and not one of [x, state], so that a loop can hoist the first."""
    b, width = op.b, x.shape[1]
    b.require(weights.shape[0], "==", width + state.shape[1], "a recurrent cell's weights")
    from_input = b.matmul(x, b.slice_axis(weights, 0, 0, width))
    from_state = b.matmul(state, b.slice_axis(weights, 0, width, state.shape[1]))
    return b.add(b.add(from_input, bias), from_state)


def _gates(op: Op, x: Value, count: int) -> list[Value]:
    width = x.shape[1] // count
    op.b.require(x.shape[1], "==", width * count, "a recurrent cell's gates")
    return [op.b.slice_axis(x, 1, index * width, width) for index in range(count)]


def _lstm_step(op: Op, x: Value, cell: Value, hidden: Value) -> list[Value]:
    b, (weights, *peepholes, bias) = op.b, op.values[-5:]
    order = "ifco" if op.type == "BlockLSTMV2" else "icfo"
    gates = dict(zip(order, _gates(op, _affine(op, x, hidden, weights, bias), 4), strict=True))

    def opened(name: str, state: Value) -> Value:
        peephole = peepholes["ifo".index(name)]
        total = (
            b.add(gates[name], b.mul(state, peephole)) if op.attrs["use_peephole"] else gates[name]
        )
        return b.unary("sigmoid", total)

    gates["f"] = b.add(gates["f"], op.attrs.get("forget_bias", 0))
    write, forget, candidate = opened("i", cell), opened("f", cell), b.unary("tanh", gates["c"])
    cell = b.add(b.mul(candidate, write), b.mul(cell, forget))
    if op.attrs["cell_clip"] > 0:
        cell = clamp(b, cell, -op.attrs["cell_clip"], op.attrs["cell_clip"])
    read, squashed = opened("o", cell), b.unary("tanh", cell)
    return [write, cell, forget, read, candidate, squashed, b.mul(squashed, read)]


@register_op("LSTMBlockCell", "T", forget_bias=1.0, cell_clip=3.0, use_peephole=False)
def _lstm_cell(op: Op) -> Result:
    operands = (ranked(op, index, 2) for index in range(3))
    return dict(zip(_LSTM_OUTPUTS, _lstm_step(op, *operands), strict=True))


@register_op("BlockLSTM", "T", forget_bias=1.0, cell_clip=3.0, use_peephole=False)
@register_op("BlockLSTMV2", "T", cell_clip=0.0, use_peephole=False)
def _lstm(op: Op) -> Result:
    b, x, steps = op.b, ranked(op, 1, 3), scalar(op, 0)
    b.check_range(steps, x.shape[0] + 1, "seq_len_max")

    def step(
        _: Value, states: Sequence[Value], rows: Sequence[Value]
    ) -> tuple[list[Value], list[Value]]:
        results = _lstm_step(op, rows[0], *states)
        return [results[1], results[-1]], results

    states = [ranked(op, 2, 2), ranked(op, 3, 2)]
    return dict(
        zip(_LSTM_OUTPUTS, b.scan(x.shape[0], states, [x], step, trips=steps)[1], strict=True)
    )


@register_op("GRUBlockCell", "T")
def _gru_cell(op: Op) -> Result:
    b, x, hidden = op.b, ranked(op, 0, 2), ranked(op, 1, 2)
    reset, update = _gates(op, b.unary("sigmoid", _affine(op, x, hidden, *op.values[2::2])), 2)
    candidate = b.unary("tanh", _affine(op, x, b.mul(hidden, reset), *op.values[3::2]))
    mixed = b.add(b.mul(update, b.sub(hidden, candidate)), candidate)
    return {"r": reset, "u": update, "c": candidate, "h": mixed}


@register_op("CTCGreedyDecoder", "T", merge_repeated=False, blank_index=-1)
def _greedy_ctc(op: Op) -> Result:
    b, logits = op.b, op.b.transpose(ranked(op, 0, 3), [1, 0, 2])
    (batch, steps, classes), blank = logits.shape, op.attrs["blank_index"]
    lengths = b.cast(b.coerce(op.value(1), [batch], "the sequence lengths"), "int64")
    b.check(b.le(lengths, steps), "a sequence length is more than the number of steps")
    b.require(classes, ">=", blank + 1 if blank >= 0 else -blank, "blank_index")
    live, labels = (
        b.lt(b.iota(steps), b.expand_dims(lengths, 1)),
        first_extreme(b, "max", logits, 2),
    )
    kept = both(b, live, b.ne(labels, blank if blank >= 0 else classes + blank))
    if op.attrs["merge_repeated"]:
        kept = both(
            b, kept, b.ne(labels, b.slice_axis(pad_axis(b, labels, 1, 1, 0, -1), 1, 0, steps))
        )
    counts = b.cumulate("add", b.cast(kept, "int64"), 1)
    places = b.index(b.host("sets.where", [flatten(b, kept)], [("int64", [None, 1])])[0], 1, 0)
    columns, values = (b.gather(flatten(b, x), places, checked=False) for x in (counts, labels))
    peaks = b.select(live, b.reduce("max", logits, [2]), 0)
    return {
        "decoded_indices": b.stack([b.div(places, steps), b.sub(columns, 1)], 1),
        "decoded_values": values,
        "decoded_shape": b.stack([b.size(batch), b.maximum(b.reduce("max", counts, [0, 1]), 0)]),
        "log_probability": b.unary("neg", b.reduce("add", peaks, [1], keepdims=True)),
    }
