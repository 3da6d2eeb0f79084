"""The names, types and shapes of a Keras model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...base.errors import ConfigError, ModelError, listed, printable
from ...base.names import alias_of, matching_patterns
from ...graph import dtypes
from .architecture import Ref, Spec, leaves
from .tracer import policy_name

Sizes = tuple[int | None, ...]


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    shape: Sizes | None


def declared_input(layer: Spec, name: str) -> Input:
    """The input that an InputLayer, or the first layer of a Sequential model, asks for."""
    config = layer.config
    shape = config.get("batch_shape") or config.get("batch_input_shape")
    if shape is None and config.get("input_shape") is not None:
        shape = (None, *config["input_shape"])
    dtype = config.get("input_dtype") or policy_name(config.get("dtype")) or "float32"
    if layer.class_name in ("TextVectorization", "StringLookup") and not config.get("invert"):
        dtype = "string"
    dtype = "float32" if dtype.startswith("mixed_") else dtype
    if layer.class_name == "InputLayer" and (config.get("sparse") or config.get("ragged")):
        raise ModelError(printable(f"the input {name!r} is sparse or ragged, but must be dense"))
    if dtype not in dtypes.COMPILED | {"string"}:
        raise ModelError(printable(f"the input {name!r} has the type {dtype}"))
    if shape is not None and not all(n is None or (type(n) is int and n >= 0) for n in shape):
        raise ModelError(printable(f"the input {name!r} has the shape {shape}"))
    return Input(name, dtype, None if shape is None else tuple(shape))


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


def inputs_of(model: Spec) -> list[Input]:
    """A file may hold the size of a training batch, but Keras takes any unless there is state."""
    declared = _declared_inputs(model)
    if _is_stateful(model):
        return declared
    return [replace(x, shape=(None, *x.shape[1:])) if x.shape else x for x in declared]


def _declared_inputs(model: Spec) -> list[Input]:
    if model.is_network:
        layers, refs = {x.name: x for x in model.config["layers"]}, model.config["input_layers"]
        pairs = zip(leaves(refs), _names(refs), strict=True)
        return [declared_input(layers[ref.layer], name) for ref, name in pairs]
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
        refs: list[Ref] = model.config["output_layers"]
        return _names(refs)
    last = model.config["layers"][-1].name if model.class_name == "Sequential" else "output"
    return _distinct(key or last for key in _keys(results))


class Naming:
    """Applies `source.aliases` and `source.shapes`, and collects what is wrong with them."""

    def __init__(
        self, shapes: Mapping[str, Sequence[int | None]], aliases: Mapping[str, str]
    ) -> None:
        self._shapes, self._aliases = shapes, aliases
        self._unused = {f"shapes: {name!r}" for name in shapes}
        self._unused |= {f"aliases: {pattern!r}" for pattern in aliases}
        self._seen: list[str] = []

    def renamed(self, names: Sequence[str]) -> list[str]:
        self._seen += [name for name in names if name not in self._seen]
        for name in names:
            self._unused -= {f"aliases: {p!r}" for p in matching_patterns(name, self._aliases)}
        new = [alias_of(name, self._aliases) for name in names]
        if twice := [name for name in new if new.count(name) > 1]:
            raise _misfit([f"aliases: two of {list(names)} become {twice[0]!r}"])
        return new

    def shape(self, declared: Input, alias: str) -> Sizes:
        key = alias if alias in self._shapes else declared.name
        self._unused.discard(f"shapes: {key!r}")
        if key not in self._shapes:
            if declared.shape is not None:
                return declared.shape
            raise ModelError(
                printable(
                    f"the file does not give the shape of the input {alias!r}. Give it in the "
                    f"config, with null for a free size: source.shapes: {{{alias}: [null, 3]}}"
                )
            )
        given = tuple(None if size == -1 else size for size in self._shapes[key])
        if declared.shape is None:
            return given
        pairs = list(zip(declared.shape, given, strict=False))
        if len(given) != len(declared.shape) or any(None not in p and p[0] != p[1] for p in pairs):
            raise _misfit([f"shapes: {alias!r} is {list(declared.shape)}, not {list(given)}"])
        return tuple(old if new is None else new for old, new in pairs)

    def check_all_used(self) -> None:
        if self._unused:
            raise _misfit([f"{each} matches none of {self._seen}" for each in sorted(self._unused)])


def _misfit(problems: Iterable[str]) -> ConfigError:
    heading = "the source's options do not fit its signatures:"
    return ConfigError(listed(heading, map(printable, problems)))
