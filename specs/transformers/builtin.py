"""Google's four transformers. A component that Google's runtime lacks is left as it is."""

from __future__ import annotations

from ...protos.dragnn_pb2 import ComponentSpec
from ..names import component_type
from . import sequences, traits
from .selection import HEAD_SELECTION, MST_SOLVER, best_component

_SEQUENCE_FORMS = {
    "DynamicComponent": "SequenceBulkDynamicComponent",
    "BulkDynamicComponent": "SequenceBulkDynamicComponent",
    "MyelinDynamicComponent": "SequenceMyelinDynamicComponent",
}


def clear_dropout(component: ComponentSpec) -> None:
    for channel in component.fixed_feature:
        channel.ClearField("dropout_id")
        channel.ClearField("dropout_keep_probability")


def select_best(component: ComponentSpec) -> None:
    if name := best_component(component):
        component.component_builder.registered_name = name


def use_sequences(component: ComponentSpec) -> None:
    """Moves a component to its sequence form, if that form will support it."""
    form = _SEQUENCE_FORMS.get(component_type(component))
    if form is None:
        return
    extractors = [sequences.extractor(component, channel) for channel in component.fixed_feature]
    predictors = [] if traits.is_deterministic(component) else [sequences.predictor(component)]
    helpers: dict[str, list[str | None]] = {
        "sequence_extractors": [user.name if user else None for user in extractors],
        "sequence_linkers": [sequences.linker(component, to) for to in component.linked_feature],
        "sequence_predictor": [user.name if user else None for user in predictors],
    }
    if not all(name for names in helpers.values() for name in names):
        return
    if (extractors or predictors) and not traits.has_syntaxnet_backend(component):
        return
    upgraded = ComponentSpec()
    upgraded.CopyFrom(component)
    upgraded.backend.registered_name = "SequenceBackend"
    upgraded.component_builder.registered_name = form
    for key, names in helpers.items():
        upgraded.component_builder.parameters[key] = ",".join(map(str, names))
    if best_component(upgraded):
        component.CopyFrom(upgraded)


def make_stateless(component: ComponentSpec) -> None:
    if component_type(component) in (HEAD_SELECTION, MST_SOLVER):
        component.backend.registered_name = "StatelessComponent"
