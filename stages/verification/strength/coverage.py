"""Tracks which weight tensors the trials have exercised, and names their layers for messages."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property

from ....bundle.reader import Bundle
from ....graph.ir import Node
from .pullbacks import NOTICED
from .tape import Dependence, holds_weights

# Real inputs show the real error, however little a tensor matters to them. It must only matter.
_REACHED = 0.01
_GLANCE = 4096


class Coverage:
    def __init__(self, bundle: Bundle, cells: Iterable[str]) -> None:
        self._bundle = bundle
        self._weights = {
            cell: {name for name in bundle.cell(cell).variables if self._is_weight(name)}
            for cell in cells
        }
        self.weights: set[str] = set().union(*self._weights.values())
        # By cell: the tensors that no trial has exercised, and those that no real input reached.
        self.untested = {cell: set(names) for cell, names in self._weights.items()}
        self.unreached = {cell: set(names) for cell, names in self._weights.items()}

    def _is_weight(self, name: str) -> bool:
        """Whether it holds learned numbers. A constant that repeats one number is no weight."""
        stored = self._bundle.manifest.variables[name]
        if not holds_weights(stored.dtype, stored.shape) or not stored.size:
            return False
        if stored.origin == "checkpoint":
            return True
        flat = self._bundle.variable(name).reshape(-1)
        return bool((flat[:_GLANCE] != flat[0]).any() or (flat != flat[0]).any())

    def lacking(self, cell: str) -> int:
        """How many tensors are not exercised, plus how many no real input has reached."""
        return len(self.untested[cell]) + len(self.unreached[cell])

    def gain(self, cell: str, effects: Mapping[str, float]) -> set[str]:
        """The untested tensors that a call with these effects exercises."""
        return {name for name in self.untested[cell] if effects.get(name, 0) >= NOTICED}

    def add(self, cell: str, effects: Mapping[str, float], is_real: bool) -> None:
        self.untested[cell] -= self.gain(cell, effects)
        if is_real:
            self.unreached[cell] -= {name for name, each in effects.items() if each >= _REACHED}

    def exercised(self, by_real_inputs: bool = False) -> set[str]:
        """The tensors that are exercised in some cell, or that real inputs reached."""
        rest = self.unreached if by_real_inputs else self.untested
        return set().union(*(names - rest[cell] for cell, names in self._weights.items()))

    def summary(self, compared: Iterable[str]) -> tuple[float, list[str]]:
        """The share of weight elements exercised in these cells, and the layers of the rest."""
        tested = set().union(*(self._weights[cell] - self.untested[cell] for cell in compared))
        total, part = (
            sum(math.prod(self._bundle.manifest.variables[name].shape) for name in names)
            for names in (self.weights, tested)
        )
        return part / total if total else 1.0, self.layers(self.weights - tested)

    @cached_property
    def _users(self) -> dict[str, Node]:
        """For each variable, the first node that combines it with the inputs."""
        users: dict[str, Node] = {}
        for cell in map(self._bundle.cell_with_origins, self._weights):
            fixed = Dependence(cell).fixed
            for node in cell.graph.walk():
                if not any(value in fixed for value in node.outputs):
                    for name in sorted(n for value in node.inputs for n in fixed.get(value, ())):
                        users.setdefault(name, node)
        return users

    def _layer(self, name: str) -> str:
        return self._users[name].origin if name in self._users else ""

    def layers(self, names: set[str]) -> list[str]:
        """These tensors' layers, in the model's order. A tensor stands in for an unnamed layer."""
        ordered = [*(n for n in self._users if n in names), *sorted(names)] if names else []
        return list(dict.fromkeys(self._layer(name) or self.kernel(name) for name in ordered))

    def kernel(self, name: str) -> str:
        """What to call the weights of a product. TensorFlow 2's keys only number them."""
        source, layer = self._bundle.manifest.variables[name].source, self._layer(name)
        if source and layer.rpartition("/")[2] in source and ".ATTRIBUTES" not in source:
            return source
        return f"{layer}/kernel" if layer else source or name
