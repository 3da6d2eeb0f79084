"""Finds the stored array of each weight that the layers asked for. None may be left over."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...base.errors import ModelError, listed, printable
from ...graph import dtypes
from ...graph.model import Variable
from .files.hdf5 import Stored
from .files.reader import KerasFile, key_of
from .instances import LayerInstance, Weight

# Names that every version gives to the same thing. They tell apart weights of one shape.
_ROLES = frozenset(
    {"kernel", "recurrent_kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance"}
)
# What the names of a sublayer's weights contain, by the attribute that holds the sublayer.
_SCOPES = {
    **{f"{name}_dense": name for name in ("query", "key", "value", "gate")},
    "output_dense": "attention_output",
    **{f"{way}_layer": f"{way}_.*" for way in ("forward", "backward")},
}
# Wrappers that list their own weights after those of the layer inside.
_OWN_WEIGHTS_LAST = ("PruneLowMagnitude", "QuantizeWrapper", "QuantizeWrapperV2")
# Wrappers whose place may repeat the inner layer's kernels before their own weights, or take them.
_TAKE_KERNELS = (*_OWN_WEIGHTS_LAST, "SpectralNormalization")
_TRAINING_STATE = re.compile(r"(^|/)(\w*metrics|optimizer|\w*seed_generator)(/|$)")
_MAX_LISTED = 20
_QUANTIZED = ". It was quantized, but the config does not say how. Save it unquantized"

Pairs = list[tuple[Weight, Stored]]


def _role(stored: Stored) -> str:
    return re.sub(r"(_\d+)*(:\d+)?$", "", stored.key.rpartition("/")[2])


def _fit(weights: Sequence[Weight], arrays: Sequence[Stored]) -> bool:
    def fits(weight: Weight, stored: Stored) -> bool:
        role = _role(stored)
        is_other = role != weight.name and {role, weight.name} <= _ROLES
        kinds = dtypes.FLOATS if weight.dtype in dtypes.FLOATS else dtypes.COMPILED
        return stored.shape == weight.shape and stored.dtype in kinds and not is_other

    return len(weights) == len(arrays) and all(map(fits, weights, arrays))


def _mismatch(layer: LayerInstance, weights: Sequence[Weight], arrays: Sequence[Stored]) -> str:
    needed = ", ".join(f"{each.name} {list(each.shape)}" for each in weights[:_MAX_LISTED])
    found = ", ".join(f"{each.dtype}{list(each.shape)}" for each in arrays[:_MAX_LISTED])
    is_quantized = "int8" in {x.dtype for x in arrays} - {x.dtype for x in weights}
    return (
        f"{layer.spec.name or layer.place} ({layer.spec.class_name}) needs "
        f"{needed or 'no weights'}, but the file has {found or 'none'}"
    ) + (_QUANTIZED if is_quantized else "")


def _own(layer: LayerInstance) -> list[Weight]:
    return sorted(layer.weights.values(), key=lambda weight: not weight.trainable)


def _by_place(model: LayerInstance, file: KerasFile, problems: list[str]) -> Pairs:
    pairs: Pairs = []
    layers = dict.fromkeys(model.walk())
    taken: dict[LayerInstance, list[Stored]] = {}
    for layer in (layer for layer in layers if layer.is_called):
        stored = file.places.get(layer.place, {})
        arrays = [stored[name] for name in sorted(stored, key=lambda name: (len(name), name))]
        weights = _own(layer)
        spare = len(arrays) - len(weights)
        if layer.spec.class_name in _TAKE_KERNELS and spare > 0:
            taken[layer.children["layer"]], arrays = arrays[:spare], arrays[spare:]
        elif layer in taken and spare < 0:
            arrays = taken[layer][spare:] + arrays
        if _fit(weights, arrays):
            pairs += zip(weights, arrays, strict=True)
        else:
            problems.append(_mismatch(layer, weights, arrays))
    known = {layer.place for layer in layers}
    idle = tuple(f"{layer.place}/" for layer in layers if not layer.is_called)
    problems += [
        f"no layer reads the weights at {place!r}"
        for place, stored in file.places.items()
        if stored and place not in known and not place.startswith(idle)
        if not _TRAINING_STATE.search(place)
        if place.startswith("layers/") or "layers" not in model.spec.config
    ]
    return pairs


def _split(layer: LayerInstance) -> tuple[list[Weight], list[Weight]]:
    """Keras 2's trainable weights of a layer, and its others."""
    trained = [weight for weight in layer.weights.values() if weight.trainable]
    fixed = [weight for weight in layer.weights.values() if not weight.trainable]
    for child in layer.children.values():
        more_trained, more_fixed = _split(child)
        trained, fixed = trained + more_trained, fixed + more_fixed
    if layer.spec.class_name in _OWN_WEIGHTS_LAST:
        fixed = fixed[len(layer.weights) :] + fixed[: len(layer.weights)]
    return (trained, fixed) if layer.trainable else ([], trained + fixed)


def _orders(layer: LayerInstance, generation: int) -> list[list[Weight]]:
    """The order of a layer's list by the flags in its config, and then others that Keras has used.

    A list has the trainable weights first, so freezing a nested layer moves its weights.
    """
    owned = [(inner, weight) for inner in layer.walk() for weight in _own(inner)]
    as_made = [weight for _, weight in owned]
    if generation == 2:
        trained, fixed = _split(layer)
    else:
        trained = [w for inner, w in owned if layer.trainable and inner.trainable and w.trainable]
        fixed = as_made
    unfrozen = sorted(as_made, key=lambda weight: not weight.trainable)
    return [list(dict.fromkeys(order)) for order in (trained + fixed, as_made, unfrozen)]


def _by_scope(layer: LayerInstance, arrays: list[Stored], generation: int) -> Pairs | None:
    """Deals a list out among the sublayers, if the name of each array says whose it is."""
    holders = {key: x for key, x in layer.children.items() if any(y.weights for y in x.walk())}
    scopes = {
        key: _SCOPES.get(key) or "|".join(re.escape(x.spec.name) for x in child.walk())
        for key, child in holders.items()
    }
    shares: dict[str, list[Stored]] = {key: [] for key in holders}
    for stored in arrays:
        parts = stored.key.removeprefix("model_weights/").split("/")[1:-1]
        owners = [k for k, scope in scopes.items() if any(re.fullmatch(scope, p) for p in parts)]
        if layer.weights or len(holders) > 1 != len(owners):
            return None
        shares[owners[0] if owners else next(iter(holders))].append(stored)
    found = [_readings(holders[key], share, generation) for key, share in shares.items()]
    return [pair for (one,) in found for pair in one] if {*map(len, found)} == {1} else None


def _readings(layer: LayerInstance, arrays: list[Stored], generation: int) -> list[Pairs]:
    """The ways in which a layer's list may be meant. Names count for more than the order."""
    orders, roles = _orders(layer, generation), {_role(stored): stored for stored in arrays}
    if len(roles) == len(arrays) and sorted(roles) == sorted(w.name for w in orders[0]):
        orders, arrays = orders[:1], [roles[weight.name] for weight in orders[0]]
    elif any(x.weights for x in layer.walk()) and (pairs := _by_scope(layer, arrays, generation)):
        return [pairs]
    fitting = dict.fromkeys(tuple(order) for order in orders if _fit(order, arrays))
    return [list(zip(order, arrays, strict=True)) for order in fitting]


def _by_list(model: LayerInstance, file: KerasFile, problems: list[str]) -> Pairs:
    assert file.lists is not None
    lists = {name: arrays for name, arrays in file.lists.items() if arrays}
    layers = [layer for layer in model.children.values() if any(x.weights for x in layer.walk())]
    for idle in (layer for layer in model.children.values() if not layer.is_called):
        lists.pop(idle.spec.name, None)
    if len(lists) != len(layers):
        # Only to name them: Keras matches the lists by order, since a rebuilt model has new names.
        names = {layer.spec.name for layer in layers}
        problems.append(
            f"the model has {len(layers)} layers with weights, but the file has {len(lists)}. "
            f"These are on one side only: {sorted(names ^ lists.keys())[:_MAX_LISTED]}"
        )
        return []
    pairs: Pairs = []
    is_own = file.architecture is not None and {x.spec.name for x in layers} == lists.keys()
    for layer, (name, arrays) in zip(layers, lists.items(), strict=True):
        arrays = lists[layer.spec.name if is_own and model.spec.is_network else name]
        readings = _readings(layer, arrays, file.generation)
        if len(readings) == 1:
            pairs += readings[0]
        elif readings:
            problems.append(
                f"{layer.spec.name} is partly frozen, which moves weights in an .h5 file, and "
                "neither their shapes nor their names say which is which. Save a .keras file"
            )
        else:
            problems.append(_mismatch(layer, _orders(layer, file.generation)[0], arrays))
    return pairs


def bind(
    model: LayerInstance, file: KerasFile, ambiguous: Sequence[LayerInstance]
) -> dict[str, Variable]:
    """The variables of the cell, each with the key of its array in the file."""
    problems = [
        f"several nested layers are called {layer.spec.name!r}, and the file does not say which of "
        "them is used again. Give each layer its own name"
        for layer in dict.fromkeys(ambiguous)
        if any(inner.weights for inner in layer.walk())
    ]
    if file.lists is None:
        pairs = _by_place(model, file, problems)
    else:
        pairs = _by_list(model, file, problems)
    if problems:
        heading = f"{file.path}: the weights do not fit the model:"
        raise ModelError(listed(heading, map(printable, problems), _MAX_LISTED))
    return {w.variable: Variable(w.dtype, w.shape, key_of(stored, w.dtype)) for w, stored in pairs}
