"""TensorFlow 1's fused recurrent cells, and greedy decoding of their CTC outputs."""

from __future__ import annotations

from ....graph.builder import Results, Step
from ....graph.ir import Value
from ....graph.nn import indexing, recurrent, reductions, shapes
from ....graph.nn.arithmetic import both
from ....graph.nn.shapes import flatten, pad_axis
from ..op import Op
from ..registry import Result, register_op

_LSTM_OUTPUTS = ("i", "cs", "f", "o", "ci", "co", "h")


def _affine(op: Op, x: Value, state: Value, weights: Value, bias: Value) -> Value:
    """Two products and not one of [x, state], so that a loop can hoist the first."""
    b, width = op.b, x.shape[1]
    b.require(weights.shape[0], "==", width + state.shape[1], "a recurrent cell's weights")
    from_input = b.matmul(x, b.slice_axis(weights, 0, 0, width))
    from_state = b.matmul(state, b.slice_axis(weights, 0, width, state.shape[1]))
    return b.add(b.add(from_input, bias), from_state)


def _lstm_step(op: Op, x: Value, cell: Value, hidden: Value) -> list[Value]:
    weights, *peepholes, bias = op.values[-5:]
    hidden, cell, gates, squashed = recurrent.lstm_step(
        op.b,
        _affine(op, x, hidden, weights, bias),
        cell,
        order="ifco" if op.type == "BlockLSTMV2" else "icfo",
        peepholes=dict(zip("ifo", peepholes, strict=True)) if op.attrs["use_peephole"] else None,
        forget_bias=op.attrs.get("forget_bias", 0),
        cell_clip=max(op.attrs["cell_clip"], 0),
    )
    return [gates["i"], cell, gates["f"], gates["o"], gates["c"], squashed, hidden]


@register_op("LSTMBlockCell", "T", forget_bias=1.0, cell_clip=3.0, use_peephole=False)
def _lstm_cell(op: Op) -> Result:
    operands = (op.ranked(index, 2) for index in range(3))
    return dict(zip(_LSTM_OUTPUTS, _lstm_step(op, *operands), strict=True))


@register_op("BlockLSTM", "T", forget_bias=1.0, cell_clip=3.0, use_peephole=False)
@register_op("BlockLSTMV2", "T", cell_clip=0.0, use_peephole=False)
def _lstm(op: Op) -> Result:
    b, x, steps = op.b, op.ranked(1, 3), op.scalar(0)
    b.check_range(steps, x.shape[0] + 1, "seq_len_max")

    def step(_: Value, states: Results, rows: Results) -> Step:
        results = _lstm_step(op, rows[0], *states)
        return [results[1], results[-1]], results

    states = [op.ranked(2, 2), op.ranked(3, 2)]
    return dict(
        zip(_LSTM_OUTPUTS, b.scan(x.shape[0], states, [x], step, iterations=steps)[1], strict=True)
    )


@register_op("GRUBlockCell", "T")
def _gru_cell(op: Op) -> Result:
    b, x, hidden = op.b, op.ranked(0, 2), op.ranked(1, 2)
    reset, update = shapes.split(b, _affine(op, x, hidden, *op.values[2::2]), 1, 2)

    def candidate(opened: Value) -> Value:
        return b.unary("tanh", _affine(op, x, b.mul(hidden, opened), *op.values[3::2]))

    mixed, gates = recurrent.gru_update(b, hidden, {"r": reset, "z": update}, candidate)
    return {"r": gates["r"], "u": gates["z"], "c": gates["h"], "h": mixed}


@register_op("CTCGreedyDecoder", "T", merge_repeated=False, blank_index=-1)
def _greedy_ctc(op: Op) -> Result:
    b, logits = op.b, op.b.transpose(op.ranked(0, 3), [1, 0, 2])
    (batch, steps, classes), blank = logits.shape, op.attrs["blank_index"]
    lengths = b.cast(b.coerce(op.value(1), [batch], "the sequence lengths"), "int64")
    b.check(b.le(lengths, steps), "a sequence length is more than the number of steps")
    b.require(classes, ">=", blank + 1 if blank >= 0 else -blank, "blank_index")
    live, labels = (
        b.lt(b.iota(steps), b.expand_dims(lengths, 1)),
        reductions.arg_extreme(b, "max", logits, 2, skip_nan=True),
    )
    kept = both(b, live, b.ne(labels, blank if blank >= 0 else classes + blank))
    if op.attrs["merge_repeated"]:
        kept = both(
            b, kept, b.ne(labels, b.slice_axis(pad_axis(b, labels, 1, 1, 0, -1), 1, 0, steps))
        )
    counts = b.cumulate("add", b.cast(kept, "int64"), 1)
    places = b.index(indexing.nonzero(b, flatten(b, kept)), 1, 0)
    columns, values = (b.gather(flatten(b, x), places, checked=False) for x in (counts, labels))
    peaks = b.select(live, b.reduce("max", logits, [2]), 0)
    return {
        "decoded_indices": b.stack([b.div(places, steps), b.sub(columns, 1)], 1),
        "decoded_values": values,
        "decoded_shape": b.stack([b.size(batch), b.maximum(b.reduce("max", counts, [0, 1]), 0)]),
        "log_probability": b.unary("neg", b.reduce("add", peaks, [1], keepdims=True)),
    }
