"""Chooses the class of Google's runtime that will run a component."""

from __future__ import annotations

from ...protos.dragnn_pb2 import ComponentSpec
from ..names import component_type, unit_name
from . import traits

BIAFFINE = "BiaffineDigraphComponent"
HEAD_SELECTION = "SyntaxNetHeadSelectionComponent"
MST_SOLVER = "SyntaxNetMstSolverComponent"


def _is_bulk(component: ComponentSpec) -> bool:
    return (
        traits.is_deterministic(component)
        and not traits.is_recurrent(component)
        and not component.attention_component
        and unit_name(component) in traits.RUNTIME_UNITS
    )


def _is_sequence(component: ComponentSpec) -> bool:
    fixed, links = component.fixed_feature, component.linked_feature
    return (
        component.backend.registered_name == "SequenceBackend"
        and not component.attention_component
        and all(channel.size == 1 for channels in (fixed, links) for channel in channels)
        # Something other than the component itself must say how long the sequence is.
        and (bool(fixed) or any(link.source_component != component.name for link in links))
    )


def _is_bulk_sequence(component: ComponentSpec) -> bool:
    return (
        _is_sequence(component)
        and not traits.is_recurrent(component)
        and unit_name(component) in traits.RUNTIME_UNITS
        and all(channel.embedding_dim >= 0 for channel in component.fixed_feature)
        and all(link.embedding_dim < 0 for link in component.linked_feature)
    )


def _is_decoder(component: ComponentSpec) -> bool:
    return (
        component.backend.registered_name in ("SyntaxNetComponent", "StatelessComponent")
        and component.transition_system.registered_name == "heads"
        and not component.fixed_feature
        and len(component.linked_feature) == 1
    )


def best_component(component: ComponentSpec) -> str | None:
    """The name of the fastest class that supports `component`, or None if there is none."""
    kind, unit = component_type(component), unit_name(component)
    if kind in ("DynamicComponent", "BulkDynamicComponent") and _is_bulk(component):
        return "BulkDynamicComponent"
    if kind in ("BulkFeatureExtractorComponent", BIAFFINE) and unit == "BiaffineDigraphNetwork":
        return BIAFFINE
    if _is_decoder(component):
        is_identity = component.network_unit.registered_name == "IdentityNetwork"
        if kind in ("BulkAnnotatorComponent", HEAD_SELECTION) and is_identity:
            return HEAD_SELECTION
        if kind in ("BulkAnnotatorComponent", MST_SOLVER) and unit == "MstSolverNetwork":
            return MST_SOLVER
    if kind in ("SequenceMyelinDynamicComponent", "SequenceXlaDynamicComponent"):
        return kind if _is_sequence(component) else None
    if kind == "SequenceBulkDynamicComponent":
        return kind if _is_bulk_sequence(component) else None
    plain = ("DynamicComponent", "MyelinDynamicComponent", "XlaDynamicComponent")
    return kind if kind in plain else None
