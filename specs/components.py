"""A component as the host sees it: its transition system and its features.

Loading and running both read a spec through this, so they agree on what a cell's inputs hold.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..base.errors import ModelError
from ..protos.dragnn_pb2 import ComponentSpec, FixedFeatureChannel, LinkedFeatureChannel
from . import fml
from .attributes import Attributes
from .faults import Faults, unknown
from .features.compiler import Feature, FeatureCompiler
from .features.sources import FixedReading
from .lexicons import Lexicons
from .names import component_type
from .transitions import SYSTEMS, TRAINING_PARAMETERS, System

DYNAMIC = "DynamicComponent"
BULK_ANNOTATOR = "BulkAnnotatorComponent"
BULK_IDS = "BulkFeatureIdExtractorComponent"
TYPES = (DYNAMIC, BULK_ANNOTATOR, BULK_IDS, "BulkFeatureExtractorComponent")

Channel = FixedFeatureChannel | LinkedFeatureChannel


def is_bulk(spec: ComponentSpec) -> bool:
    """Whether the unit sees all steps at once. Its links are then whole layers, as they are."""
    return component_type(spec) in TYPES[1:]


def choosing_layer(layers: Sequence[str]) -> str:
    return "logits" if "logits" in layers else layers[-1]


def place_of(channel: Channel) -> str:
    field = "fixed_feature" if isinstance(channel, FixedFeatureChannel) else "linked_feature"
    return f"{field} {channel.name!r}"


@dataclass(frozen=True)
class Component:
    """A component's spec, system and compiled features. Parts with faults are None or empty."""

    spec: ComponentSpec
    system: System | None
    fixed: list[list[Feature]]
    linked: list[list[Feature]]

    @property
    def decides(self) -> bool:
        """Whether its logits choose actions."""
        chooses = component_type(self.spec) in (DYNAMIC, BULK_ANNOTATOR)
        return chooses and self.system is not None and bool(self.system.predicts)

    def reads_previous_step(self, link: int) -> bool:
        """Whether a link is to this component's own last step, so that a loop can carry it."""
        channel = self.spec.linked_feature[link]
        return (
            channel.source_component == self.spec.name
            and channel.source_translator == "history"
            and [feature.source for feature in self.linked[link]] == [FixedReading(0)]
        )

    @property
    def sweeps(self) -> bool:
        """Whether the features of all steps are known before the first."""
        if is_bulk(self.spec):
            return True
        own = [
            link
            for link, channel in enumerate(self.spec.linked_feature)
            if channel.source_component == self.spec.name
        ]
        features = [feature for channel in (*self.fixed, *self.linked) for feature in channel]
        return self.knows_early(features) and all(map(self.reads_previous_step, own))

    def knows_early(self, features: list[Feature]) -> bool:
        if self.system is None or not self.system.sweeps:
            return False
        return not (self.system.predicts and any(each.reads_decisions for each in features))


def _read_system(spec: ComponentSpec, lexicons: Lexicons) -> System:
    name = spec.transition_system.registered_name
    if name not in SYSTEMS:
        raise ModelError(unknown("transition system", name, SYSTEMS))
    attributes = Attributes(spec.transition_system.parameters)
    attributes.ignore([*TRAINING_PARAMETERS, "join_category_to_pos", "rewrite_root_labels"])
    system = SYSTEMS[name](attributes, lexicons)
    attributes.refuse_unknown()
    return system


def _read_features(channel: Channel, compiler: FeatureCompiler, faults: Faults) -> list[Feature]:
    paths, features = [], []
    with faults.catching():
        paths = list(fml.paths(fml.parse(channel.fml)))
        if not paths:
            raise ModelError("its fml is empty; give a feature, such as input.word or input.focus")
        if channel.HasField("size") and channel.size != len(paths):
            faults.add(f"size is {channel.size}, but its fml has {len(paths)} features")
        channel.size = len(paths)
    for path in paths:
        if path[0].name == "last-action":
            faults.warn("last-action is 0 at every step, as a bug makes it in the original")
        with faults.catching():
            features.append(compiler.compile(path))
    return features if len(features) == len(paths) else []


def read_component(spec: ComponentSpec, lexicons: Lexicons, faults: Faults) -> Component:
    """Compiles a component's system and features, and fills in the `size` of each channel."""
    system = None
    with faults.inside("transition_system").catching():
        system = _read_system(spec, lexicons)
    compiler = FeatureCompiler(system, lexicons)
    fixed, linked = (
        [_read_features(each, compiler, faults.inside(place_of(each))) for each in channels]
        for channels in (spec.fixed_feature, spec.linked_feature)
    )
    return Component(spec, system, fixed, linked)
