"""Recurrent layers: a cell in a loop over time, with masks, state and two directions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn.arithmetic import either
from ....graph.nn.recurrent import run_steps
from ....graph.nn.shapes import move_axis
from ...op_table import OneOf
from ..architecture import Spec
from ..formulas import floats, truth
from ..layer import Layer
from ..nests import leaves
from ..registry import LAYERS, register_layer
from ..releases import Rule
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
    config = {
        key: layer.config[key] for key in LAYERS.built_in[name].attributes & layer.config.keys()
    }
    return layer.sublayer("cell", Spec(name, "", {**config, "dtype": layer.dtype}, "keras"))


def _mask(layer: Layer, x: Value, states: Sequence[Value], asked: Any) -> Value | None:
    """The mask by which steps are skipped. `asked` is the one that the call names."""
    mask = layer.mask(x)
    return (
        None if mask and states and asked is None and layer.follows(Rule.STATE_HIDES_MASK) else mask
    )


def _passed_on(layer: Layer, x: Value) -> Value | None:
    mask = layer.mask(x)
    return None if mask and layer.follows(Rule.RNN_DROPS_MASK) else mask


def _first_states(layer: Layer, given: list[Value], kept: list[Value] | None) -> list[Value] | None:
    b = layer.b
    if given and kept and layer.follows(Rule.KEPT_STATE_COMES_FIRST):
        has_begun = either(b, *(b.reduce("max", b.ne(s, 0), range(s.rank)) for s in kept))
        return [b.select(has_begun, *pair) for pair in zip(kept, given, strict=True)]
    return given or kept


def _has_fast_path(config: Mapping[str, Any]) -> bool:
    """Whether TensorFlow 2 runs an LSTM or GRU by the function that has a twin for cuDNN."""
    usual = {"activation": "tanh", "recurrent_activation": "sigmoid", "use_bias": True}
    is_usual = all(config.get(key) == value for key, value in usual.items())
    is_plain = not (config.get("unroll") or config.get("recurrent_dropout"))
    return is_usual and is_plain and bool(config.get("reset_after", True))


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
    steps = move_axis(b, floats(layer, x), time, 0)
    if mask is not None:
        if any(size != 1 for size in mask.shape[2:]):
            layer.refuse(f"it needs a mask with one flag for each step, but is given {mask}")
        mask = b.coerce(b.reshape(truth(b, mask), mask.shape[:2]), x.shape[:2], "a mask")
        mask = move_axis(b, mask, time, 0)

    # A trial step gives the shapes of the output and the states. Nothing reads its results.
    output, trial = cell(b.full(steps.shape[1:], 0, layer.dtype), None)
    trial = leaves(trial)
    kept = layer.tracer.state(layer.instance, trial) if config["stateful"] else None
    zeros = [b.full(each.shape, 0, each.dtype) for each in (output, *trial)]
    first = _first_states(layer, [floats(layer, state) for state in given], kept)
    first = list(b.like(first or zeros[1:], trial, "the first states"))
    # The loop carries the output before the states, unless the first state will do for it.
    is_state = output is trial[0] and (
        mask is None or (layer.follows(Rule.MASKED_STEP_GIVES_STATE) and not config.get("unroll"))
    )
    carried = [] if is_state else zeros[:1]

    def step(row: Value, now: Sequence[Value]) -> list[Value]:
        y, following = cell(row, list(now[len(carried) :]))
        return [y][: len(carried)] + leaves(following)

    is_reversed, is_zeroed = bool(config["go_backwards"]), bool(config["zero_output_for_mask"])
    if is_zeroed and mask is not None and _has_fast_path(config):
        is_zeroed = not layer.follows(Rule.FAST_PATH_REPEATS_OUTPUT)
    ys, last = run_steps(
        b, step, steps, [*carried, *first], mask=mask, reverse=is_reversed, zero_masked=is_zeroed
    )
    y, states = last[0], list(last[len(carried) :])
    if kept is not None:
        kept[:] = states
    if config["return_sequences"]:
        y = move_axis(b, b.reverse(ys, 0) if is_reversed else ys, 0, time)
        y = layer.masked(y, _passed_on(layer, x))
    elif mask is not None and is_zeroed:
        y = b.index(ys, 0, 0 if is_reversed else ys.shape[0] - 1)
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
    is_zeroed = has_steps and not (
        layer.mask(x) and layer.follows(Rule.BIDIRECTIONAL_REPEATS_OUTPUT)
    )
    if layer.mask(x) and not has_steps and forward.config.get("zero_output_for_mask"):
        is_zeroed = layer.follows(Rule.BIDIRECTIONAL_OBEYS_ZEROING)

    def run(attribute: str, spec: Spec, first: list[Value]) -> list[Value]:
        config = {**spec.config, "zero_output_for_mask": is_zeroed}
        if config.get("stateful") and layer.follows(Rule.BIDIRECTIONAL_FORGETS_STATE):
            config["stateful"] = False
        spec = replace(spec, config=config)
        return leaves(layer.sublayer(attribute, spec)(x, first, mask=mask, constants=constants))

    ahead, *states = run("forward_layer", forward, given[:half])
    behind, *more_states = run("backward_layer", backward, given[half:])
    behind = (
        b.reverse(behind, 0 if forward.config.get("time_major") else 1) if has_steps else behind
    )
    mode = layer.config["merge_mode"]
    ys = [ahead, behind] if mode is None else [_MERGES[mode](b, ahead, behind)]
    mask = _passed_on(layer, x) if has_steps else None
    results = [*(layer.masked(y, mask) for y in ys), *states, *more_states]
    return results if len(results) > 1 else results[0]
