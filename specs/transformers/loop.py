"""Applies the transformers to each component until none changes it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from ...base.errors import ConfigError
from ...protos.dragnn_pb2 import ComponentSpec, MasterSpec
from ..names import component_type
from . import builtin
from .compilation import mark_compiled

# Edits a component in place. It must leave alone a component that it has already dealt with.
Transformer: TypeAlias = Callable[[ComponentSpec], object]

MAX_ROUNDS = 1000

# In the order of Google's names for them.
_BUILT_IN: tuple[Transformer, ...] = (
    builtin.clear_dropout,
    builtin.select_best,
    builtin.use_sequences,
    builtin.make_stateless,
)


def transform(
    spec: MasterSpec,
    myelin: Collection[str] = (),
    xla: Collection[str] = (),
    model_name: str = "",
    extra: Sequence[Transformer] = (),
) -> MasterSpec:
    """A transformed copy of `spec`, in which the listed components have been compiled.

    One that is in both lists is named as Myelin's. In each round, `extra` runs last.
    """
    transformers = [*_BUILT_IN, *extra]
    result = MasterSpec()
    result.CopyFrom(spec)
    for component in result.component:
        # Google's runtime has compiled forms of this type only.
        if component_type(component) == "DynamicComponent":
            if component.name in xla:
                mark_compiled(component, "xla", model_name)
            if component.name in myelin:
                mark_compiled(component, "myelin")
        _settle(component, transformers)
    return result


def _settle(component: ComponentSpec, transformers: Sequence[Transformer]) -> None:
    for _ in range(MAX_ROUNDS):
        before = component.SerializeToString(deterministic=True)
        for transformer in transformers:
            transformer(component)
        if component.SerializeToString(deterministic=True) == before:
            return
    raise ConfigError(
        f"the transformers still change the component {component.name!r} after {MAX_ROUNDS} "
        "rounds; each must leave alone a component that it has already dealt with"
    )
