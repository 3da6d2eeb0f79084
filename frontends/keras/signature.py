"""The names, types and shapes of a Keras model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...base.errors import ModelError, printable
from ...graph import dtypes
from ..naming import Sizes
from .architecture import LayerOutput, Spec
from .nests import leaves
from .policies import policy_of
from .registry import table_name


@dataclass(frozen=True)
class ModelInput:
    name: str
    dtype: str
    shape: Sizes | None


def declared_input(layer: Spec, name: str) -> ModelInput:
    """The input that an InputLayer, or the first layer of a Sequential model, asks for."""
    config = layer.config
    shape = config.get("batch_shape") or config.get("batch_input_shape")
    if shape is None and config.get("input_shape") is not None:
        shape = (None, *config["input_shape"])
    dtype = config.get("input_dtype") or policy_of(config).name or "float32"
    if layer.class_name in ("TextVectorization", "StringLookup") and not config.get("invert"):
        dtype = "string"
    dtype = "float32" if dtype.startswith("mixed_") else dtype
    if layer.class_name == "InputLayer" and (config.get("sparse") or config.get("ragged")):
        raise ModelError(printable(f"the input {name!r} is sparse or ragged, but must be dense"))
    if dtype not in dtypes.COMPILED | {"string"}:
        raise ModelError(printable(f"the input {name!r} has the type {dtype}"))
    if shape is not None and not all(n is None or (type(n) is int and n >= 0) for n in shape):
        raise ModelError(printable(f"the input {name!r} has the shape {shape}"))
    return ModelInput(name, dtype, None if shape is None else tuple(shape))


def _keys(nest: Any, outer: str = "") -> list[str]:
    """For each of the `leaves`, the dict keys that lead to it."""
    if isinstance(nest, Mapping):
        return [k for key in sorted(nest) for k in _keys(nest[key], f"{outer}/{key}".lstrip("/"))]
    if isinstance(nest, list | tuple):
        return [key for item in nest for key in _keys(item, outer)]
    return [outer]


def _distinct(names: Iterable[str]) -> list[str]:
    """As Keras names the outputs of one layer: `lstm`, `lstm_1`, `lstm_2`."""
    wanted = list(names)
    found: list[str] = []
    for name in wanted:
        fresh, count = name, 0
        while fresh in found or (count and fresh in wanted):
            count += 1
            fresh = f"{name}_{count}"
        found.append(fresh)
    return found


def _names(refs: Any) -> list[str]:
    return _distinct(key or ref.layer for key, ref in zip(_keys(refs), leaves(refs), strict=True))


def _is_stateful(spec: Spec) -> bool:
    return bool(spec.config.get("stateful")) or any(map(_is_stateful, spec.nested()))


def inputs_of(model: Spec) -> list[ModelInput]:
    """A file may hold the size of a training batch, but Keras takes any unless there is state."""
    declared = _declared_inputs(model)
    if _is_stateful(model):
        return declared
    return [replace(x, shape=(None, *x.shape[1:])) if x.shape else x for x in declared]


def _declared_inputs(model: Spec) -> list[ModelInput]:
    if model.is_network:
        layers, refs = {x.name: x for x in model.config["layers"]}, model.config["input_layers"]
        pairs = zip(leaves(refs), _names(refs), strict=True)
        return [declared_input(layers[ref.layer], name) for ref, name in pairs]
    if table_name(model) == "FeatureSpace":
        features = sorted(model.config["features"].items())
        return [ModelInput(name, each["config"]["dtype"], (None, 1)) for name, each in features]
    if model.class_name != "Sequential":
        found = declared_input(model, "input")
    elif "layers" in (first := model.config["layers"][0]).config:
        (found,) = _declared_inputs(first)
    else:
        is_input = first.class_name == "InputLayer"
        found = declared_input(first, first.name if is_input else f"{first.name}_input")
    if found.shape is None and all(isinstance(n, int | None) for n in model.build_shape or [""]):
        found = replace(found, shape=tuple(model.build_shape))
    return [found]


def output_names(model: Spec, results: Any) -> list[str]:
    if model.is_network:
        refs: list[LayerOutput] = model.config["output_layers"]
        return _names(refs)
    last = model.config["layers"][-1].name if model.class_name == "Sequential" else "output"
    return _distinct(key or last for key in _keys(results))
