"""Registered names as Google's runtime compares them: without their module path."""

from __future__ import annotations

from ..protos.dragnn_pb2 import ComponentSpec


def component_type(component: ComponentSpec) -> str:
    return component.component_builder.registered_name.rpartition(".")[2].removesuffix("Builder")


def unit_name(component: ComponentSpec) -> str:
    return component.network_unit.registered_name.rpartition(".")[2]
