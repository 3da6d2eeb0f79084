"""Google's extractors, linkers and predictors, which replace SyntaxNet for whole sequences."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...base.errors import ModelError
from ...protos.dragnn_pb2 import ComponentSpec, FixedFeatureChannel, LinkedFeatureChannel
from .. import fml
from . import traits

_TERM_LIMITS = ("min-freq", "max-num-terms")
_FOCUS_LINKERS = {
    ("input.focus", "identity"): "IdentitySequenceLinker",
    ("char-input.focus", "identity"): "IdentitySequenceLinker",
    ("input.focus", "reverse-token"): "ReversedSequenceLinker",
    ("char-input.focus", "reverse-char"): "ReversedSequenceLinker",
}
_CHARACTER_LINKERS = {
    (f"input.{end.lower()}-char-focus", translator): f"SyntaxNet{end}Character{way}SequenceLinker"
    for end in ("First", "Last")
    for translator, way in (("identity", "Identity"), ("reverse-char", "Reversed"))
}


@dataclass(frozen=True)
class MapUser:
    """An extractor or predictor, and the part of a term map that it reads."""

    name: str
    resource: str
    file_pattern: str
    min_freq: int = 0
    max_terms: int = 0


def _map_user(component: ComponentSpec, name: str, resource: str, *limits: int) -> MapUser | None:
    parts = next((list(each.part) for each in component.resource if each.name == resource), [])
    if len(parts) != 1:
        return None
    part = parts[0]
    if part.file_format != "text" or part.record_format not in ("", "TermFrequencyMap"):
        return None
    return MapUser(name, resource, part.file_pattern, *limits)


def _plain_chain(text: str) -> tuple[str, list[int]] | None:
    """The dotted names and the term limits of a feature that has nothing else to it."""
    try:
        nodes = fml.parse(text)
    except ModelError:
        return None
    names = []
    while len(nodes) == 1 and not nodes[0].argument:
        (node,) = nodes
        names.append(node.name)
        if node.parameters or not node.children:
            limits = [node.parameters.get(key, "0") for key in _TERM_LIMITS]
            known = not node.children and set(node.parameters) <= set(_TERM_LIMITS)
            if known and all(re.fullmatch(r"[+-]?\d{1,10}", limit) for limit in limits):
                return ".".join(names), list(map(int, limits))
            break
        nodes = node.children
    return None


def extractor(component: ComponentSpec, channel: FixedFeatureChannel) -> MapUser | None:
    chain = _plain_chain(channel.fml)
    if chain is None or channel.size != 1:
        return None
    path, limits = chain
    if path == "input.token.word" and traits.steps_over_tokens(component):
        return _map_user(component, "SyntaxNetWordSequenceExtractor", "word-map", *limits)
    if path == "char-input.text-char" and traits.steps_over_characters(component):
        return _map_user(component, "SyntaxNetCharacterSequenceExtractor", "char-map", *limits)
    return None


def linker(component: ComponentSpec, link: LinkedFeatureChannel) -> str | None:
    if not traits.is_sequential(component):
        return None
    key = (link.fml, link.source_translator)
    if key in (("bias", "history"), ("bias(0)", "history")):
        direction = "LeftToRight" if traits.is_left_to_right(component) else "RightToLeft"
        is_own = link.source_component == component.name
        return f"{direction}RecurrentSequenceLinker" if is_own else None
    if key in _CHARACTER_LINKERS:
        applies = traits.has_syntaxnet_backend(component) and traits.steps_over_tokens(component)
        return _CHARACTER_LINKERS[key] if applies else None
    return _FOCUS_LINKERS.get(key)


def predictor(component: ComponentSpec) -> MapUser | None:
    if component.transition_system.registered_name != "tagger":
        return None
    return _map_user(component, "SyntaxNetTagSequencePredictor", "tag-map")
