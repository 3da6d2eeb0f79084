"""A model's JSON as layers and calls, alike for every version of Keras."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...base.errors import ModelError
from ...graph import dtypes
from .nests import leaves, mapped

MAX_NESTING = 48
NETWORKS = ("Functional", "Model")
# The keys of a config that may hold other layers.
_NESTING_KEYS = (
    *("layers", "layer", "backward_layer", "cell", "cells", "activation", "recurrent_activation"),
)
_KERAS_MODULE = re.compile(r"(keras|tf_keras|keras_core|tensorflow(_model_optimization)?)(\.|$)")


@dataclass(frozen=True)
class LayerOutput:
    """One result of one call of a layer."""

    layer: str
    call: int
    result: int
    shape: Any = field(default=None, compare=False)  # as Keras 3 records it


@dataclass(frozen=True)
class LayerCall:
    args: list[Any]
    kwargs: dict[str, Any]

    @property
    def refs(self) -> list[LayerOutput]:
        return [leaf for leaf in leaves([self.args, self.kwargs]) if isinstance(leaf, LayerOutput)]


@dataclass(frozen=True, eq=False)
class Spec:
    """A layer, model or op as the file describes it."""

    class_name: str
    name: str
    config: dict[str, Any]
    module: str | None = None  # None if the file does not say, as no `.h5` does
    calls: list[LayerCall] = field(default_factory=list)  # in the network around it
    build_shape: Any = None
    # The shapes that the file records for its result, at the layers that read it.
    result_shapes: list[Any] = field(default_factory=list)

    @property
    def is_foreign(self) -> bool:
        """Whether the file says that the class is not Keras's own."""
        return self.module is not None and not _KERAS_MODULE.match(self.module)

    @property
    def is_network(self) -> bool:
        return self.class_name in NETWORKS and not self.is_foreign

    def nested(self) -> Iterator[Spec]:
        """The layers in its config. Of a network, those that its outputs need."""
        if self.is_network:
            yield from dict.fromkeys(layer for layer, _ in schedule(self.config))
        else:
            yield from (leaf for leaf in leaves(self.config) if isinstance(leaf, Spec))


def _plain(data: Any) -> Any:
    """JSON with the tuples, arrays, slices and tensors that Keras wraps in dicts unwrapped."""
    if isinstance(data, list | tuple):
        return type(data)(map(_plain, data))
    if not isinstance(data, dict):
        return data
    inner: Any = data.get("config", data.get("items"))
    match data.get("class_name"):
        case "__tuple__" | "TensorShape" if inner is not None:
            return tuple(_plain(inner["value"] if isinstance(inner, dict) else inner))
        case "__numpy__" | "__tensor__" if inner["dtype"] in dtypes.COMPILED:
            return np.array(inner["value"], dtypes.to_numpy(inner["dtype"]))
        case "__numpy__" | "__tensor__" | "__bytes__":
            return inner["value"]
        case "__slice__":
            return _plain(inner)  # start, stop and step, as Keras 2 writes a slice
        case "__ellipsis__":
            return ...
        case "__keras_tensor__":
            layer, call, result = inner["keras_history"]
            return LayerOutput(layer, call, result, inner.get("shape"))
    if data.get("type") == "ndarray" and data.keys() == {"type", "value"}:  # Keras 2.0
        return data["value"]
    return {key: _plain(item) for key, item in data.items()}


def _is_ref(data: Any, lengths: tuple[int, ...] = (3,)) -> bool:
    if not isinstance(data, list | tuple) or len(data) not in lengths:
        return False
    return isinstance(data[0], str) and isinstance(data[1], int)


def _with_refs(data: Any, found: Callable[[Any], Any], lengths: tuple[int, ...] = (3,)) -> Any:
    if _is_ref(data, lengths):
        return found(data)
    if isinstance(data, dict):
        return {key: _with_refs(item, found, lengths) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return type(data)(_with_refs(item, found, lengths) for item in data)
    return data


def _call(node: Any, *, keeps_lists: bool) -> LayerCall:
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        return LayerCall(list(node["args"]), node["kwargs"])
    # Keras 2 writes each tensor of the first argument as [layer, call, result, other arguments].
    kwargs: dict[str, Any] = {}

    def first(item: Any) -> Any:
        kwargs.update(
            _with_refs(item[3], lambda ref: LayerOutput(*ref)) if item[3:] and item[3] else {}
        )
        return item[2] if item[0] == "_CONSTANT_VALUE" else LayerOutput(*item[:3])

    argument = _with_refs(node, first, (3, 4))
    is_single = isinstance(argument, list) and len(argument) == 1 and not keeps_lists
    return LayerCall([argument[0] if is_single else argument], kwargs)


def _renumbered(config: dict[str, Any], generation: int) -> None:
    """Makes every `LayerOutput` count the calls in this network, from 0.

    Keras 2 may count a nested model's own graph as its first call, and Keras 3 does among the
    outputs. Early releases of Keras 3 also counted a layer's calls in other models.
    """
    layers = {layer.name: layer for layer in config["layers"]}
    refs = [ref for layer in layers.values() for call in layer.calls for ref in call.refs]
    beyond = {
        ref.layer
        for ref in (*refs, *leaves(config["output_layers"]))
        if ref.layer in layers and ref.call >= len(layers[ref.layer].calls)
    }

    def counted(ref: Any, *, is_output: bool = False) -> Any:
        if not isinstance(ref, LayerOutput) or (layer := layers.get(ref.layer)) is None:
            return ref
        if len(layer.calls) <= 1:
            return replace(ref, call=0)
        if generation == 3:
            return replace(ref, call=ref.call - (is_output and layer.is_network))
        return replace(ref, call=ref.call - ("layers" in layer.config and ref.layer in beyond))

    outputs = config["output_layers"]
    config["output_layers"] = mapped(lambda ref: counted(ref, is_output=True), outputs)
    config["input_layers"] = mapped(counted, config["input_layers"])
    for layer in layers.values():
        layer.calls[:] = [LayerCall(*mapped(counted, [c.args, c.kwargs])) for c in layer.calls]


def _is_layer(data: Any) -> bool:
    if not isinstance(data, dict) or data.get("class_name") in (None, "function", "__lambda__"):
        return False
    return isinstance(data.get("config"), dict | list)


def _spec(data: Any, generation: int, depth: int) -> Spec:
    if depth > MAX_NESTING:
        raise ModelError(f"its layers are nested more than {MAX_NESTING} deep")
    # Until 2.2.2, the config of a Sequential model is the list of its layers.
    config = {"layers": data["config"]} if isinstance(data["config"], list) else {**data["config"]}

    def nested(item: Any) -> Any:
        return _spec(item, generation, depth + 1) if _is_layer(item) else item

    for key in config.keys() & _NESTING_KEYS:
        item = config[key]
        config[key] = list(map(nested, item)) if isinstance(item, list | tuple) else nested(item)
    if data["class_name"] == "FeatureSpace":
        features = [each["config"] for each in data["config"]["features"].values()]
        config["preprocessors"] = [nested(each.pop("preprocessor")) for each in features]
    package, _, class_name = data["class_name"].rpartition(">")
    module = (data["module"] or "") if "module" in data else None
    if package and module is None and class_name != "CustomScaleLayer":
        module = ""
    keeps_lists = class_name in ("TFOpLambda", "SlicingOpLambda")
    spec = Spec(
        class_name,
        str(data.get("name") or config.get("name") or ""),
        config,
        module,
        [_call(node, keeps_lists=keeps_lists) for node in data.get("inbound_nodes", ())],
        (data.get("build_config") or {}).get("input_shape") or config.get("build_input_shape"),
    )
    if spec.is_network:
        for side in ("input_layers", "output_layers"):
            config[side] = _with_refs(config[side], lambda ref: LayerOutput(*ref))
        _renumbered(config, generation)
        layers = {layer.name: layer for layer in config["layers"]}
        for ref in (ref for x in layers.values() for call in x.calls for ref in call.refs):
            if ref.shape and ref.layer in layers:
                layers[ref.layer].result_shapes.append(ref.shape)
    elif class_name == "Sequential" and not spec.is_foreign:
        for layer, following in itertools.pairwise(config["layers"]):
            layer.result_shapes.extend([following.build_shape] if following.build_shape else [])
    return spec


def read_spec(data: Any, generation: int) -> Spec:
    """`generation` is 2 or 3, the major version of the Keras that wrote it."""
    return _spec(_plain(data), generation, 0)


def schedule(network: Mapping[str, Any]) -> list[tuple[Spec, int]]:
    """The calls that a network's outputs need, in Keras's order: the farthest from them first.

    The order matters where one layer takes the mask off a tensor that another reads.
    """
    layers = {layer.name: layer for layer in network["layers"]}
    done = {(ref.layer, 0) for ref in leaves(network["input_layers"])}
    entered: set[tuple[str, int]] = set()
    order: list[tuple[Spec, int]] = []
    pending = [(ref.layer, ref.call) for ref in reversed(leaves(network["output_layers"]))]
    while pending:
        name, call = now = pending[-1]
        if now in done:
            pending.pop()
            continue
        if name not in layers or not 0 <= call < len(layers[name].calls):
            raise ModelError(f"it reads call {call} of the layer {name!r}, which is not there")
        needed = [(ref.layer, ref.call) for ref in reversed(layers[name].calls[call].refs)]
        if now not in entered:
            entered.add(now)
            if any(each in entered and each not in done for each in needed):
                raise ModelError(f"the layer {name!r} depends on itself")
            pending += needed
            continue
        done.add(pending.pop())
        order.append((layers[name], call))
    depths: dict[tuple[str, int], int] = {}
    for layer, call in reversed(order):
        depth = depths.setdefault((layer.name, call), 0)
        for ref in layer.calls[call].refs:
            depths[ref.layer, ref.call] = max(depth + 1, depths.get((ref.layer, ref.call), 0))
    calls = [(layers[name], call) for name, call in sorted(depths, key=lambda each: -depths[each])]
    return [each for each in calls if (each[0].name, each[1]) in entered]
