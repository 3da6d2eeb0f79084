"""Recurrent cells, and the loop that runs one over time.

A step takes products that its caller has made. Make the input's and the state's apart, and not
one of the two joined, so that the compiler can take the input's out of the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..builder import Builder, Results, Step
from ..ir import Value
from ..sizes import Dim
from .activations import sigmoid, tanh
from .arithmetic import clamp
from .shapes import along, split

Activation = Callable[[Builder, Value], Value]


class LstmStep(NamedTuple):
    hidden: Value
    cell: Value
    gates: Mapping[str, Value]  # i, f, c and o, after their activations
    squashed: Value  # the cell after the output's activation


def lstm_step(
    b: Builder,
    gates: Value | Sequence[Value],
    cell: Value,
    *,
    order: str = "ifco",
    gate: Activation = sigmoid,
    candidate: Activation = tanh,
    output: Activation = tanh,
    peepholes: Mapping[str, Value | Callable[[Value], Value]] | None = None,
    forget_bias: float = 0.0,
    coupled: bool = False,
    cell_clip: float | Callable[[Value], Value] | None = None,
) -> LstmStep:
    """One step, from the sums for the gates: a list, or one tensor with them along its last axis.

    `order` names them: input, forget, candidate and output. A peephole, by its gate's letter, is a
    vector to multiply the cell by, or a function of the cell. If `coupled`, the forget gate is one
    less the input gate. `cell_clip` bounds the new cell, or is a function to apply to it.
    """
    parts = split(b, gates, -1, len(order)) if isinstance(gates, Value) else gates
    sums = dict(zip(order, parts, strict=True))
    if forget_bias:
        sums["f"] = b.add(sums["f"], forget_bias)

    def opened(name: str, state: Value) -> Value:
        if (peephole := (peepholes or {}).get(name)) is None:
            return gate(b, sums[name])
        seen = b.mul(state, peephole) if isinstance(peephole, Value) else peephole(state)
        return gate(b, b.add(sums[name], seen))

    write = opened("i", cell)
    forget, written = b.sub(1, write) if coupled else opened("f", cell), candidate(b, sums["c"])
    cell = b.add(b.mul(forget, cell), b.mul(write, written))
    if cell_clip:
        cell = cell_clip(cell) if callable(cell_clip) else clamp(b, cell, -cell_clip, cell_clip)
    read, squashed = opened("o", cell), output(b, cell)
    found = {"i": write, "f": forget, "c": written, "o": read}
    return LstmStep(b.mul(read, squashed), cell, found, squashed)


class GruStep(NamedTuple):
    hidden: Value
    gates: Mapping[str, Value]  # z, r and h, after their activations


def gru_update(
    b: Builder,
    hidden: Value,
    sums: Mapping[str, Value],
    candidate_of: Callable[[Value], Value],
    gate: Activation = sigmoid,
) -> GruStep:
    """From the sums for the gates z and r, and the candidate as a function of the reset gate."""
    keep, reset = gate(b, sums["z"]), gate(b, sums["r"])
    written = candidate_of(reset)
    mixed = b.add(b.mul(keep, hidden), b.mul(b.sub(1, keep), written))
    return GruStep(mixed, {"z": keep, "r": reset, "h": written})


def gru_step(
    b: Builder,
    from_input: Value,
    hidden: Value,
    recurrent: Value,
    recurrent_bias: Value | None = None,
    *,
    order: str = "zrh",
    reset_after: bool = False,
    gate: Activation = sigmoid,
    candidate: Activation = tanh,
) -> GruStep:
    """One step, from the input's product with its bias, and the matrix [units, 3 * units].

    `order` names their columns: update (z), reset (r) and, last, the candidate (h). The reset gate
    scales the state or, if `reset_after`, the state's product.
    """
    units = recurrent.shape[0]

    def product(x: Value, first: int, count: int) -> Value:
        window = (-1, first * units, count * units)
        y = b.matmul(x, b.slice_axis(recurrent, *window))
        return y if recurrent_bias is None else b.add(y, b.slice_axis(recurrent_bias, *window))

    new = split(b, from_input, -1, 3)
    old = split(b, product(hidden, 0, 2 + reset_after), -1, 2 + reset_after)

    def candidate_of(reset: Value) -> Value:
        seen = b.mul(reset, old[2]) if reset_after else product(b.mul(reset, hidden), 2, 1)
        return candidate(b, b.add(new[2], seen))

    sums = {order[place]: b.add(new[place], old[place]) for place in (0, 1)}
    return gru_update(b, hidden, sums, candidate_of, gate)


def length_mask(b: Builder, lengths: Value, steps: Dim, batch: Dim) -> Value:
    """[time, batch], true for the steps that are within each sequence's length."""
    lengths = b.cast(b.coerce(lengths, [batch], "the lengths of the sequences"), "int64")
    b.check_range(lengths, steps + 1, "the length of a sequence")
    return b.lt(b.expand_dims(b.iota(steps), 1), lengths)


def run_steps(
    b: Builder,
    step: Callable[[Value, Results], Results],
    x: Value,
    states: Results,
    *,
    mask: Value | None = None,
    reverse: bool = False,
    zero_masked: bool = True,
) -> tuple[Value, Results]:
    """Runs `step(row, states) -> states` over x[time, batch, ...]. The first state is the output.

    Gives the outputs in the order of x, and the last states. Where mask[time, batch] is false, the
    states stay, and the output is zero or, unless `zero_masked`, the one before.
    """

    def body(_: Value, now: Results, rows: Results) -> Step:
        following = step(rows[0], now)
        if mask is None:
            return following, following[:1]
        live = [along(b, rows[1], 0, state.rank) for state in now]
        kept = list(map(b.select, live, following, now))
        return kept, [b.select(live[0], following[0], 0) if zero_masked else kept[0]]

    xs = [x] if mask is None else [x, mask]
    last, (outputs,) = b.scan(x.shape[0], states, xs, body, reverse=reverse)
    return outputs, last
