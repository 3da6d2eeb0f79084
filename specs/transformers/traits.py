"""What Google's runtime asks about a component."""

from __future__ import annotations

from ...protos.dragnn_pb2 import ComponentSpec

# The network units of Google's runtime. Each has a bulk form too.
RUNTIME_UNITS = ("FeedForwardNetwork", "LSTMNetwork")

_TOKEN_SYSTEMS = ("shift-only", "tagger", "morpher", "heads", "labels")


def is_deterministic(component: ComponentSpec) -> bool:
    return component.num_actions == 1


def is_recurrent(component: ComponentSpec) -> bool:
    """Whether it links to itself. An LSTM's own state does not count."""
    return any(link.source_component == component.name for link in component.linked_feature)


def steps_over_tokens(component: ComponentSpec) -> bool:
    return component.transition_system.registered_name in _TOKEN_SYSTEMS


def steps_over_characters(component: ComponentSpec) -> bool:
    return component.transition_system.registered_name == "char-shift-only"


def is_sequential(component: ComponentSpec) -> bool:
    return steps_over_tokens(component) or steps_over_characters(component)


def is_left_to_right(component: ComponentSpec) -> bool:
    system = component.transition_system
    # shift-only still puts this older spelling first.
    has_old_key = system.registered_name == "shift-only" and "left-to-right" in system.parameters
    key = "left-to-right" if has_old_key else "left_to_right"
    return system.parameters.get(key, "").lower() != "false"


def has_syntaxnet_backend(component: ComponentSpec) -> bool:
    return component.backend.registered_name == "SyntaxNetComponent"
