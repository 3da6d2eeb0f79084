"""Checks the term maps that Google's sequence components open when they start."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..base.errors import ModelError
from ..protos.dragnn_pb2 import ComponentSpec
from ..specs.components import place_of
from ..specs.faults import Faults
from ..specs.lexicons import read_term_map
from ..specs.names import component_type
from ..specs.transformers import sequences, traits
from ..specs.transformers.sequences import MapUser

_PARAMETERS = {"sequence_extractors", "sequence_linkers", "sequence_predictor"}
# The ids for a term that is not in the map, and for a place outside the sentence.
_SPECIAL_IDS = 2


def _terms(user: MapUser | None, folders: Sequence[Path]) -> list[str]:
    if user is None:
        raise ModelError("Google's sequence components have no code for it")
    places = list(dict.fromkeys(folder / user.file_pattern for folder in folders))
    path = next(filter(Path.is_file, places), None)
    if path is None:
        tried = " or ".join(map(str, places))
        raise ModelError(f"the resource {user.resource!r} is not at {tried}")
    terms = list(read_term_map(path).index(user.min_freq, user.max_terms))
    if user.resource == "char-map" and any(len(term) != 1 for term in terms):
        raise ModelError(f"{path}: each term of a char-map must be one character")
    return terms


def check_term_maps(component: ComponentSpec, folders: Sequence[Path], faults: Faults) -> None:
    """Checks the maps' sizes against the spec. A relative path is tried in each of `folders`."""
    if not component_type(component).startswith("Sequence"):
        return
    if set(component.component_builder.parameters) != _PARAMETERS:
        faults.add(f"component_builder must have exactly the parameters {sorted(_PARAMETERS)}")
    for channel in component.fixed_feature:
        with faults.inside(place_of(channel)).catching():
            count = len(_terms(sequences.extractor(component, channel), folders)) + _SPECIAL_IDS
            if count != channel.vocabulary_size:
                raise ModelError(
                    f"vocabulary_size is {channel.vocabulary_size}, but its map gives {count}"
                )
    if not traits.is_deterministic(component):
        with faults.inside("transition_system").catching():
            count = len(_terms(sequences.predictor(component), folders))
            if count != component.num_actions or not count:
                raise ModelError(
                    f"num_actions is {component.num_actions}, but the tag-map has {count} tags"
                )
