"""What a network unit is, and what it is built with."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ..base.errors import ModelError
from ..base.registrations import note_registered
from ..graph.builder import Builder
from ..graph.ir import Value
from ..graph.model import Variable
from ..graph.nn import norms
from ..graph.nn.activations import softmax
from ..graph.sizes import Dim, Size
from ..protos.dragnn_pb2 import ComponentSpec
from .attributes import Attributes
from .faults import Faults
from .weights import WeightFinder

LAYER_NORM_EPSILON = 1e-12


class Unit:
    """A network unit. Subclass it, and name it with `register_unit`.

    `__init__` reads the spec's parameters; one that it does not read or ignore is an error.
    """

    # The widths of the layers that the component can read back, by a link or as state.
    widths: Mapping[str, int] = {}
    # The layers whose values at the last step it reads from `Network.previous`. They start at 0.
    state: Sequence[str] = ()
    # Whether it must see all steps at once, which takes a bulk component.
    bulk = False

    def __init__(self, attributes: Attributes) -> None:
        pass

    def build(self, net: Network) -> Mapping[str, Value]:
        """Each layer, as float32 `[rows, width]`. `logits` or else the last chooses actions.

        There may be a row for each of many steps. Only a bulk unit may mix rows.
        """
        raise NotImplementedError


UNITS: dict[str, type[Unit]] = {}
UnitClass = TypeVar("UnitClass", bound=type[Unit])


def register_unit(name: str) -> Callable[[UnitClass], UnitClass]:
    """A class decorator. `name` is what follows the last dot of a spec's `registered_name`."""

    def register(unit: UnitClass) -> UnitClass:
        if UNITS.setdefault(name, unit) is not unit:
            raise ValueError(f"the network unit {name!r} is already registered")
        note_registered(unit)
        return unit

    return register


@dataclass
class Network:
    """A component's inputs and variables while its cell is built. Inputs are `[rows, width]`."""

    b: Builder
    spec: ComponentSpec
    weights: WeightFinder
    faults: Faults
    fixed: dict[str, Value] = field(default_factory=dict)
    linked: dict[str, Value] = field(default_factory=dict)
    previous: dict[str, Value] = field(default_factory=dict)
    attended: Value | None = None

    def input(self, without: Collection[str] = ()) -> Value:
        """The fixed channels and then the links, side by side, less the links named."""
        links = [value for name, value in self.linked.items() if name not in without]
        if not self.fixed and not links:
            raise ModelError("it has no input; give it a fixed_feature or a linked_feature")
        return self.b.concat([*self.fixed.values(), *links], 1)

    def link(self, name: str) -> Value:
        if name not in self.linked:
            raise ModelError(f"it needs a linked_feature named {name!r}")
        return self.linked[name]

    def find(self, pattern: str, default: str) -> str:
        """The one variable of this component whose name matches, or `default` if none does."""
        prefix = f"{self.spec.name}/"
        names = (n.removeprefix(prefix) for n in self.weights.names() if n.startswith(prefix))
        found = sorted(name for name in names if re.fullmatch(pattern, name))
        if len(found) > 1:
            raise ModelError(f"the checkpoint has both {found[0]!r} and {found[1]!r}")
        return found[0] if found else default

    def weight(self, name: str, *shape: Dim) -> Value:
        """The float32 variable `<component>/<name>`, raw or averaged. A misfit is reported."""
        dims = [dim for dim in shape if not isinstance(dim, Size)]
        if len(dims) != len(shape):
            raise ModelError("it cannot read a layer that has a column for each token")
        name = f"{self.spec.name}/{name}"
        key = self.weights.key(name)
        if key not in self.weights.types:
            self.faults.add(f"the checkpoint lacks the variable {key!r}, of shape float32{dims}")
        elif (found := self.weights.types[key])[0] != "float32" or list(found[1]) != dims:
            self.faults.add(
                f"the spec needs the variable {key!r} to have the shape float32{dims}, but the "
                f"checkpoint has {found[0]}{list(found[1])}"
            )
        self.weights.used[name] = Variable("float32", tuple(dims), key)
        return self.b.variable(name, "float32", dims)

    def project(self, x: Value, name: str, width: int) -> Value:
        return self.b.matmul(x, self.weight(name, x.shape[-1], width))

    def affine(self, x: Value, weights: str, bias: str, width: int) -> Value:
        return self.b.add(self.project(x, weights, width), self.weight(bias, width))

    def layer_norm(self, x: Value, gamma: str, beta: str) -> Value:
        scale, offset = self.weight(gamma, x.shape[-1]), self.weight(beta, x.shape[-1])
        return norms.layer_norm(self.b, x, [-1], LAYER_NORM_EPSILON, scale, offset)

    def logits(self, last: Value) -> dict[str, Value]:
        """The layer `logits` from the last hidden one, or no layer if there are no actions."""
        actions = self.spec.num_actions
        if actions <= 0:
            return {}
        logits = self.affine(last, "weights_softmax", "bias_softmax", actions)
        if self.attended is not None:
            context = self._attend(last, self.attended)
            logits = self.b.add(logits, self.project(context, "attention_weights_pu", actions))
        return {"logits": logits}

    def _attend(self, last: Value, attended: Value) -> Value:
        b, width = self.b, last.shape[1]

        def tanh_layer(x: Value, weights: str, bias: str) -> Value:
            product = b.matmul(x, self.weight(weights, x.shape[1], width))
            return b.unary("tanh", b.add(product, self.weight(bias, 1, width)))

        keys = tanh_layer(attended, "attention_weights_pm_0", "attention_bias_0")
        query = tanh_layer(last, "attention_weights_hm_0", "attention_bias_1")
        return b.matmul(softmax(b, b.matmul(query, b.transpose(keys, [1, 0]))), attended)
