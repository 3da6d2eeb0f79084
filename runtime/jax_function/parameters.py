"""Chooses the variables that are a JAX function's parameters, and names them by layer."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from ...base.names import natural_order
from ...bundle.manifest import StoredVariable
from ...graph import dtypes
from ...graph.ir import Cell

_VIEWS = frozenset({"reshape", "broadcast", "transpose", "cast"})
# The origin of a variable that is read outside any layer is the name of the node that reads it.
_NO_LAYER = re.compile(r"(.*/)?(ReadVariableOp|Identity|Const|XlaCallModule)(_\d+)?|")


def _layers(cell: Cell) -> dict[str, str]:
    """The layer that reads each variable, unless the first to compute with it says more."""
    names, layers, used = {}, dict[str, str](), set[str]()
    for node in cell.graph.walk():
        origin = node.origin.split(", ")[0]
        if node.op == "variable":
            names[node.output], layers[node.attrs["name"]] = node.attrs["name"], origin
        for name in [names[x] for x in node.inputs if x in names and names[x] not in used]:
            if node.op in _VIEWS:
                names[node.output] = name
                continue
            used.add(name)
            if _NO_LAYER.fullmatch(layers[name]) or origin.startswith(f"{layers[name]}/"):
                layers[name] = origin
    return layers


def _role(source: str | None) -> str:
    """Such as `kernel`, where the source's name for a weight ends in a word."""
    last = (source or "").removesuffix("/.ATTRIBUTES/VARIABLE_VALUE").rpartition("/")[2]
    return "" if last.isdigit() else last.partition(":")[0]


def parameter_names(cells: Iterable[Cell], stored: Mapping[str, StoredVariable]) -> dict[str, str]:
    """The public name of each parameter, by variable.

    They are the float weights. Where the source kept none apart, as in a frozen graph, they are the
    float constants that are no scalars.
    """
    layers: dict[str, str] = {}
    for cell in cells:
        layers = _layers(cell) | layers
    floats = [name for name in stored if name in layers and stored[name].dtype in dtypes.FLOATS]
    chosen = [name for name in floats if stored[name].origin == "checkpoint"]
    chosen.sort(key=lambda name: natural_order(stored[name].source or ""))
    found, places = dict[str, str](), Counter[str]()
    for variable in chosen or [name for name in floats if stored[name].shape]:
        layer = layers[variable]
        role = _role(stored[variable].source) or str(places[layer])
        places[layer] += 1
        first = name = layer if layer.split("/")[-1] == role else f"{layer}/{role}".lstrip("/")
        count = 0
        while name in found:
            count += 1
            name = f"{first}_{count}"
        found[name] = variable
    return {variable: name for name, variable in found.items()}
