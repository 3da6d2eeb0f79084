"""`Layer`, the first argument of each function that converts a Keras layer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from ...graph.builder import Builder
from ...graph.ir import Value
from ...graph.sizes import Dim
from ..op_table import Refusal
from .architecture import Spec, read_spec
from .instances import LayerInstance
from .registry import users_entry
from .releases import Rule

if TYPE_CHECKING:
    from .tracer import LayerTracer


@dataclass(frozen=True)
class Layer:
    """One call of a layer: its config, its weights, and the builder to add primitives to."""

    config: Mapping[str, Any]
    b: Builder
    dtype: str  # the float type that it computes in
    # The rest is for the built-in layers.
    instance: LayerInstance
    tracer: LayerTracer
    training: bool  # whether the model calls it with training=True
    masked_results: set[Value] = field(default_factory=set)

    def refuse(self, reason: str) -> NoReturn:
        """Says what is unsupported. The message will name the layer."""
        raise Refusal(reason)

    def follows(self, rule: Rule) -> bool:
        """Whether the release that saved the file does this."""
        return self.tracer.release.follows(rule)

    def depends_on(self, rule: Rule) -> None:
        """For a rule that cellmill never follows. A file that may follow it needs a comparison."""
        self.follows(rule)

    def weight(self, name: str, shape: Sequence[Dim], *, trainable: bool = True) -> Value:
        """A weight from the file. Ask for each one, in the order in which the layer adds them."""
        weight = self.tracer.weight(self.instance, name, self.dtype, shape, trainable)
        return self.tracer.change_weight(self.instance, name, weight)

    def sublayer(self, attribute: str, kind: str | Spec, /, **config: Any) -> Callable[..., Any]:
        """The layer of this class and config that the layer keeps in this attribute.

        Ask for each one, in the order in which the layer makes them.
        """
        if not isinstance(kind, Spec):
            owner = {"module": "" if users_entry(kind) else "keras", "class_name": kind}
            described = {**owner, "config": {"dtype": self.dtype, **config}}
            kind = read_spec(described, self.tracer.release.generation)
        child = self.tracer.instances.child(self.instance, attribute, kind)
        return functools.partial(self.tracer.call, child, kind, self.training)

    def mask(self, x: Value) -> Value | None:
        """The Keras mask that came with a tensor."""
        return self.tracer.masks.get(x)

    def masked(self, y: Value, mask: Value | None) -> Value:
        """A result with this mask. Any other result has none."""
        y = self.tracer.with_mask(y, mask)
        self.masked_results.add(y)
        return y
