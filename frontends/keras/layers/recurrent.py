"""Recurrent layers: a cell in a loop over time, with masks, state and two directions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ....graph.builder import Builder
from ....graph.ir import Value
from ...entries import OneOf
from ...tensorflow.ops.formulas import along, move_axis
from ..architecture import Spec
from ..formulas import floats, truth
from ..layer import Layer
from ..nests import leaves
from ..registry import built_in, register_layer
from . import cells

_LOOP: dict[str, Any] = {
    "return_sequences": False,
    "return_state": False,
    "go_backwards": False,
    "stateful": False,
    "time_major": False,
    "zero_output_for_mask": False,
    "num_constants": OneOf(None, 0),
}
_HINTS = "unroll use_cudnn input_dim input_length"
_KEYS = f"units {_HINTS} {cells.TRAINING_KEYS}"


def _cell(layer: Layer) -> Callable[..., Any]:
    if "cell" in layer.config:
        return layer.sublayer("cell", layer.config["cell"])
    name = f"{layer.instance.spec.class_name}Cell"
    config = {key: layer.config[key] for key in built_in()[name].attributes & layer.config.keys()}
    return layer.sublayer("cell", Spec(name, "", {**config, "dtype": layer.dtype}, "keras"))


def _mask(layer: Layer, x: Value, states: Sequence[Value], asked: Any) -> Value | None:
    """Given first states, Keras 3 skips masked steps only if the call names the mask."""
    return None if layer.tracer.generation == 3 and states and asked is None else layer.mask(x)


def _where(b: Builder, live: Value, new: Value, old: Value | int) -> Value:
    return b.select(along(b, live, 0, new.rank), new, old)


@register_layer("RNN", f"cell {_HINTS}", **_LOOP)
@register_layer("SimpleRNN", _KEYS, **_LOOP, **cells.SIMPLE)
@register_layer("LSTM", _KEYS, **_LOOP, **cells.LSTM)
@register_layer("GRU", _KEYS, **_LOOP, **cells.GRU)
@register_layer("CuDNNLSTM CuDNNGRU", f"units unit_forget_bias {_HINTS}", **_LOOP)
@register_layer(
    "ConvLSTM1D ConvLSTM2D ConvLSTM3D",
    f"filters kernel_size {_HINTS} {cells.TRAINING_KEYS}",
    **_LOOP,
    **cells.CONV_LSTM,
)
def _recurrent(
    layer: Layer, inputs: Any, initial_state: Any = None, mask: Any = None, constants: None = None
) -> Any:
    b, config, cell = layer.b, layer.config, _cell(layer)
    x, *given = leaves(inputs)  # Keras 2 may give the first states among the inputs
    given = given if initial_state is None else leaves(initial_state)
    if constants is not None or x.rank < 3:
        layer.refuse(f"it needs a batch of sequences and no constants, but is given {x}")
    mask, time = _mask(layer, x, given, mask), 0 if config["time_major"] else 1
    rows = [move_axis(b, floats(layer, x), time, 0)]
    if mask is not None:
        live = b.reshape(truth(b, mask), mask.shape[:2])
        rows.append(move_axis(b, b.coerce(live, x.shape[:2], "a mask"), time, 0))

    # A trial step gives the shapes of the output and the states. Nothing reads its results.
    output, trial = cell(b.full(rows[0].shape[1:], 0, layer.dtype), None)
    trial = leaves(trial)
    kept = layer.tracer.state(layer.instance, trial) if config["stateful"] else None
    zeros = [b.full(each.shape, 0, each.dtype) for each in (*trial, output)]
    first = b.like(
        [floats(layer, s) for s in given] or kept or zeros[:-1], trial, "the first states"
    )
    # The last output needs a place of its own in the loop, unless it is a state.
    place = trial.index(output) if output in trial and mask is None else len(trial)

    def step(_: Value, now: Sequence[Value], row: Sequence[Value]) -> tuple[Any, Any]:
        y, following = cell(row[0], list(now[: len(trial)]))
        following = leaves(following)
        if mask is not None:
            y = _where(b, row[1], y, 0 if config["zero_output_for_mask"] else now[-1])
            following = [_where(b, row[1], *pair) for pair in zip(following, now, strict=False)]
        return [*following, y][: len(now)], [y] if config["return_sequences"] else []

    carries = [*first, zeros[-1]] if place == len(trial) else first
    last, ys = b.scan(x.shape[time], carries, rows, step, reverse=bool(config["go_backwards"]))
    states = list(last[: len(trial)])
    if kept is not None:
        kept[:] = states
    y = last[place]
    if config["return_sequences"]:
        y = move_axis(b, b.reverse(ys[0], 0) if config["go_backwards"] else ys[0], 0, time)
        y = layer.masked(y, layer.mask(x))
    return [y, *states] if config["return_state"] else y


_MERGES: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "concat": lambda b, x, y: b.concat([x, y], -1),
    "sum": lambda b, x, y: b.add(x, y),
    "mul": lambda b, x, y: b.mul(x, y),
    "ave": lambda b, x, y: b.div(b.add(x, y), 2),
}


@register_layer(
    "Bidirectional",
    "layer",
    backward_layer=None,
    merge_mode=OneOf(*_MERGES, None),
    num_constants=OneOf(None, 0),
)
def _bidirectional(
    layer: Layer, inputs: Any, initial_state: Any = None, mask: Any = None, constants: None = None
) -> Any:
    b, forward = layer.b, layer.config["layer"]
    x, *given = leaves(inputs)
    given = given if initial_state is None else leaves(initial_state)
    opposite = {**forward.config, "go_backwards": not forward.config.get("go_backwards")}
    backward = layer.config["backward_layer"] or replace(forward, name="", config=opposite)
    has_steps, half = bool(forward.config.get("return_sequences")), len(given) // 2

    def run(attribute: str, spec: Spec, first: list[Value]) -> list[Value]:
        spec = replace(spec, config={**spec.config, "zero_output_for_mask": has_steps})
        return leaves(layer.sublayer(attribute, spec)(x, first, mask=mask, constants=constants))

    ahead, *states = run("forward_layer", forward, given[:half])
    behind, *more_states = run("backward_layer", backward, given[half:])
    behind = (
        b.reverse(behind, 0 if forward.config.get("time_major") else 1) if has_steps else behind
    )
    mode = layer.config["merge_mode"]
    ys = [ahead, behind] if mode is None else [_MERGES[mode](b, ahead, behind)]
    mask = layer.mask(x) if has_steps and layer.tracer.generation == 2 else None  # Keras 3 drops it
    results = [*(layer.masked(y, mask) for y in ys), *states, *more_states]
    return results if len(results) > 1 else results[0]
