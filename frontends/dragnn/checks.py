"""Checks a component against its lexicons and its neighbours, and fills in what follows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ...protos.dragnn_pb2 import ComponentSpec, FixedFeatureChannel
from ...specs.components import BULK_ANNOTATOR, BULK_IDS, TYPES, Component, is_bulk, place_of
from ...specs.faults import Faults, unknown
from ...specs.features.compiler import Feature
from ...specs.names import component_type
from ...specs.translators import TRANSLATORS

MAX_COMPONENTS = 256
MAX_CHANNELS = 256

_BACKENDS = ("SyntaxNetComponent", "StatelessComponent")


def check_names(kind: str, names: Iterable[str], faults: Faults) -> None:
    for name, count in Counter(names).items():
        if not name:
            faults.add(f"a {kind} has no name")
        elif count > 1:
            faults.add(f"{count} of the {kind}s are named {name!r}; give each its own name")


def check_outline(spec: ComponentSpec, faults: Faults) -> None:
    """Checks the parts of a component's spec that need no lexicon."""
    kind = component_type(spec)
    if kind not in TYPES:
        name, known = spec.component_builder.registered_name, [f"{t}Builder" for t in TYPES]
        faults.inside("component_builder").add(unknown("builder", name, known))
    if spec.backend.registered_name not in _BACKENDS:
        faults.inside("backend").add(unknown("back end", spec.backend.registered_name, _BACKENDS))
    for field in ("component_builder", "backend"):
        for key in getattr(spec, field).parameters:
            faults.inside(field).add(f"takes no parameters, but has {key!r}")
    if spec.inference_beam_size > 1:
        faults.warn(
            f"inference_beam_size is {spec.inference_beam_size}, but cellmill decodes greedily "
            "(beam 1), so its results can differ from the original's"
        )
    check_names("fixed_feature", (channel.name for channel in spec.fixed_feature), faults)
    check_names("linked_feature", (channel.name for channel in spec.linked_feature), faults)
    if kind == BULK_ANNOTATOR and spec.fixed_feature:
        faults.add("a bulk annotator takes no fixed_feature; link to a bulk feature extractor")
    for fixed in spec.fixed_feature:
        if (fixed.embedding_dim >= 0) if kind == BULK_IDS else (fixed.embedding_dim <= 0):
            wanted = "-1" if kind == BULK_IDS else "positive"
            message = f"embedding_dim must be {wanted} in this builder, not {fixed.embedding_dim}"
            faults.inside(place_of(fixed)).add(message)
    for link in spec.linked_feature:
        here = faults.inside(place_of(link))
        if link.embedding_dim <= 0 and link.embedding_dim != -1:
            here.add(f"embedding_dim must be positive or -1, not {link.embedding_dim}")
        if link.source_translator not in TRANSLATORS:
            here.add(unknown("source_translator", link.source_translator, TRANSLATORS))
        elif is_bulk(spec) and link.source_translator != "identity":
            here.add("a bulk component takes whole layers, so source_translator must be identity")


def _complete_channel(
    channel: FixedFeatureChannel, features: list[Feature], faults: Faults
) -> None:
    size = max(feature.size for feature in features)
    if channel.embedding_dim < 0 and any(feature.bags for feature in features):
        faults.add("a feature with several ids at a step needs an embedding")
    if not channel.HasField("vocabulary_size"):
        channel.vocabulary_size = size
    elif channel.vocabulary_size != size and channel.embedding_dim > 0:
        least = max((feature.size for feature in features if feature.bounded), default=0)
        if channel.vocabulary_size < least or all(feature.bounded for feature in features):
            faults.add(
                f"vocabulary_size is {channel.vocabulary_size}, but its fml and lexicon give "
                f"{size}; use the lexicon that the model was trained with"
            )


def complete(component: Component, faults: Faults) -> None:
    """Fills in `vocabulary_size` and `num_actions`, or checks those that are given."""
    spec, system = component.spec, component.system
    for channel, features in zip(spec.fixed_feature, component.fixed, strict=True):
        here = faults.inside(place_of(channel))
        if features:
            _complete_channel(channel, features, here)
        if features and system and is_bulk(spec) and not component.knows_early(features):
            here.add("a bulk component cannot have features that depend on its own decisions")
    for link, features in zip(spec.linked_feature, component.linked, strict=True):
        if any(feature.bags for feature in features):
            faults.inside(place_of(link)).add("a link needs one value at a step, not a set")
    if system is None:
        return
    if not spec.HasField("num_actions"):
        spec.num_actions = system.num_actions or 1
    elif component.decides and system.num_actions not in (None, spec.num_actions):
        faults.add(
            f"num_actions is {spec.num_actions}, but its transition system and lexicon give "
            f"{system.num_actions}; use the lexicon that the model was trained with"
        )
