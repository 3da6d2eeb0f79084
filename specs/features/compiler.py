"""Turns each path of the feature language into a source and the tables to look its value up in."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

from ...base.errors import ModelError
from ..attributes import MAX_INTEGER, Attributes
from ..faults import unknown
from ..fml import FmlNode
from ..lexicons import Lexicons
from ..states import NOTHING, OUTSIDE, ROOT, SentenceState
from ..transitions import (
    ROOT_LABEL,
    BinarySegment,
    CharShiftOnly,
    Morpher,
    System,
    Tagger,
    given_heads,
)
from . import sources, tokens

# Gives a table of a state (see `states`). The state changes it in place, if at all.
Lookup = Callable[[SentenceState], list[int]]

MAX_MOVES = 100  # how far `head`, `child` and `sibling` may go
_NOMINAL_SIZE = 100  # what the original states for values that have no bound
_STARTS = (
    "input",
    "stack",
    "char-input",
    "constant",
    "bias",
    "last-action",
    "last-word",
    "sentence",
)
_HEAD: Lookup = attrgetter("tree.head")
_ASSIGNED: Lookup = attrgetter("assigned")
_MOVES: dict[str, tuple[Lookup, Lookup]] = {
    "child": (attrgetter("tree.leftmost"), attrgetter("tree.rightmost")),
    "sibling": (attrgetter("tree.left_sibling"), attrgetter("tree.right_sibling")),
    "head": (_HEAD, _HEAD),
}


class Positional:
    """A look-up whose table follows from the number of tokens alone."""


@dataclass(frozen=True)
class Feature:
    """The source's value, looked up in each table in turn. A negative result is no id."""

    source: sources.Reading
    lookups: tuple[Lookup, ...] = ()
    size: int = _NOMINAL_SIZE  # the number of ids
    bounded: bool = False  # whether `size` really bounds them
    reads_decisions: bool = False
    bags: tokens.Bags | None = None  # if set, the result is the focus whose bag is meant

    @property
    def positional(self) -> bool:
        """Whether it is the same in all sentences of a length, where each token takes a step."""
        simple = isinstance(
            self.source, sources.InputOffset | sources.FixedReading | sources.StepNumber
        )
        return simple and all(isinstance(lookup, Positional) for lookup in self.lookups)

    def then(self, *lookups: Lookup, **changes: Any) -> Feature:
        return replace(self, lookups=(*self.lookups, *lookups), **changes)


@dataclass(frozen=True)
class _Offset(Positional):
    """Moves the focus. Below `token`, it does so from outside too, and knows no root."""

    offset: int
    below_token: bool

    def __call__(self, state: SentenceState) -> list[int]:
        places = [*range(state.size), OUTSIDE, ROOT]
        table = sources.shifted(places, self.offset, 0 if self.below_token else ROOT, state.size)
        if not self.below_token:
            table[OUTSIDE] = OUTSIDE
        return table


@dataclass(frozen=True)
class _Values:
    column: tokens.Column
    below_token: bool

    def __call__(self, state: SentenceState) -> list[int]:
        column = self.column
        outside = column.count if column.marks_outside else NOTHING
        root = outside if self.below_token else column.size
        return [*column.values(state.sentence), outside, root]


def _first_characters(state: SentenceState) -> list[int]:
    return [*state.sentence.starts, NOTHING, NOTHING]


def _last_characters(state: SentenceState) -> list[int]:
    pairs = zip(state.sentence.starts, state.sentence.words, strict=True)
    return [*(start + len(word) - 1 for start, word in pairs), NOTHING, NOTHING]


_POSITIONS: dict[str, tuple[Lookup, ...]] = {
    "focus": (),
    "first-char-focus": (_first_characters,),
    "last-char-focus": (_last_characters,),
    "gold-head": (given_heads,),
}


def _text_characters(attributes: Attributes, lexicons: Lexicons) -> tuple[int, Lookup]:
    ids, other = tokens.character_ids(attributes, lexicons)

    def table(state: SentenceState) -> list[int]:
        return [ids.get(character, other) for character in state.sentence.text] + [NOTHING] * 2

    return other + 1, table


def _bigrams(attributes: Attributes, lexicons: Lexicons) -> tuple[int, Lookup]:
    ids = lexicons.terms("char-ngram-map").index(attributes.integer("char-bigram-min-freq", 2))

    def table(state: SentenceState) -> list[int]:
        pairs = (state.sentence.span(place, place + 1) for place in range(state.size - 1))
        return [ids.get(pair, len(ids)) for pair in pairs] + [len(ids) + 1] * 3

    return len(ids) + 2, table


def _labels(attributes: Attributes, lexicons: Lexicons) -> tuple[int, Lookup]:
    """Like a word, a label has ids for the unknown, the outside and the root."""
    count = len(tokens.term_ids("label-map", attributes, lexicons))
    labels = lexicons.terms("label-map").terms
    ids = [*range(len(labels)), count + 1, count + 2]
    return count + 3, lambda state: ids


@dataclass(frozen=True)
class _TreeLabels:
    """The tree's labels, which start as ROOT where the label map has that. No arc is made yet."""

    first: int

    def __call__(self, state: SentenceState) -> list[int]:
        state.tree.label[: state.size] = [self.first] * state.size
        return state.tree.label


class FeatureCompiler:
    """Compiles the features of one component. Equal functions share their tables."""

    def __init__(self, system: System | None, lexicons: Lexicons) -> None:
        self._system, self._lexicons = system, lexicons
        self._made: dict[Hashable, Any] = {}

    def compile(self, path: tuple[FmlNode, ...]) -> Feature:
        first, *rest = path
        if first.name not in _STARTS:
            raise ModelError(unknown("feature function", first.name, _STARTS))
        if first.name not in ("input", "stack", "char-input"):
            return self._whole(first, rest)
        _plain(first, argument=True)
        if first.name == "char-input":
            return self._characters(first, rest)
        start = sources.InputOffset if first.name == "input" else sources.Stack
        feature = Feature(start(first.argument))
        while rest and rest[0].name in (*_MOVES, "offset"):
            feature = _move(feature, rest.pop(0))
        if rest and rest[0].name == "token":
            _plain(rest[0])
            return self._below_token(feature, rest[1:])
        return self._leaf(feature, rest)

    def _make(self, node: FmlNode, make: Callable[[Attributes, Lexicons], Any]) -> Any:
        key = (node.name, *sorted(node.parameters.items()))
        if key not in self._made:
            attributes = Attributes(node.parameters)
            try:
                made = make(attributes, self._lexicons)
                attributes.refuse_unknown()
            except ModelError as error:
                raise ModelError(f"{node.name!r}: {error}") from error
            self._made[key] = made
        return self._made[key]

    def _require(self, node: FmlNode, system: type[System], name: str) -> None:
        if self._system is not None and not isinstance(self._system, system):
            raise ModelError(f"{node.name!r} needs the transition system {name!r}")

    def _whole(self, node: FmlNode, rest: list[FmlNode]) -> Feature:
        """A feature of the whole state, which has no focus."""
        if node.name == "sentence":
            _plain(node)
            leaf = _only(rest, ["length"])
            most = self._make(leaf, lambda given, _: given.integer("max-length", MAX_INTEGER))
            return Feature(sources.Length(most), size=most + 1)
        _only([node, *rest], _STARTS, argument=node.name != "constant")
        if node.name == "constant":
            value = self._make(node, lambda given, _: given.integer("value", 0))
            return Feature(sources.FixedReading(value), size=value + 1, bounded=True)
        if node.name == "last-word":
            self._require(node, BinarySegment, "binary-segment-transitions")
            if node.argument < 1:
                raise ModelError("'last-word' needs an argument of at least 1")
            ids = self._make(node, partial(tokens.term_ids, "word-map"))
            return Feature(sources.LastWord(node.argument, ids), (), len(ids) + 2, True, True)
        _plain(node, argument=True)
        if node.name == "bias":
            return Feature(sources.FixedReading(0), size=1, bounded=True)
        # `last-action` asks the original to keep its history, and a test the wrong way round then
        # drops it. So models were trained with the value for no action at every step.
        return Feature(sources.FixedReading(0))

    def _characters(self, node: FmlNode, rest: list[FmlNode]) -> Feature:
        self._require(node, CharShiftOnly, "char-shift-only")
        _only(rest, ["text-char", "focus"])
        return self._leaf(Feature(sources.CharacterInput(node.argument)), rest)

    def _below_token(self, feature: Feature, rest: list[FmlNode]) -> Feature:
        offset = 0
        while rest and rest[0].name == "offset":
            _plain(rest[0], argument=True)
            offset += rest.pop(0).argument
        made = self._make(leaf := _only(rest, tokens.FUNCTIONS), tokens.FUNCTIONS[leaf.name])
        if offset:
            feature = feature.then(_Offset(offset, below_token=True))
        if isinstance(made, tokens.Bags):
            return feature.then(size=made.size, bounded=True, bags=made)
        return feature.then(_Values(made, below_token=True), size=made.size, bounded=True)

    def _leaf(self, feature: Feature, rest: list[FmlNode]) -> Feature:
        if rest and rest[0].name in tokens.TOKEN_ONLY:
            raise ModelError(f"{rest[0].name!r} needs 'token' before it: token.{rest[0].name}")
        others = ("text-char", "char-bigram", "label", "pred-tag", "pred-morph-tag")
        node = _only(rest, [*tokens.FUNCTIONS, *_POSITIONS, *_MOVES, "offset", "token", *others])
        if node.name in _POSITIONS:
            _plain(node)
            return feature.then(*_POSITIONS[node.name])
        feature = feature.then(bounded=True)
        if node.name in tokens.FUNCTIONS:
            column = self._make(node, tokens.FUNCTIONS[node.name])
            return feature.then(_Values(column, below_token=False), size=column.size + 1)
        if node.name in ("text-char", "char-bigram"):
            size, lookup = self._make(
                node, _bigrams if node.name == "char-bigram" else _text_characters
            )
            return feature.then(lookup, size=size)
        return self._decided(feature.then(reads_decisions=True), node)

    def _decided(self, feature: Feature, node: FmlNode) -> Feature:
        if node.name == "label":
            size, lookup = self._make(node, _labels)
            return feature.then(self._tree_labels(), lookup, size=size)
        if node.name == "pred-tag":
            self._require(node, Tagger, "tagger")
            size = len(self._make(node, partial(tokens.term_ids, "tag-map"))) + 3
        else:
            self._require(node, Morpher, "morpher")
            size = len(self._make(node, lambda _, lexicons: lexicons.morphologies()))
        return feature.then(_ASSIGNED, size=size)

    def _tree_labels(self) -> Lookup:
        labels = self._lexicons.terms("label-map").terms
        return _TreeLabels(labels.index(ROOT_LABEL) if ROOT_LABEL in labels else ROOT)


def _move(feature: Feature, node: FmlNode) -> Feature:
    _plain(node, argument=True)
    if node.name == "offset":
        return feature.then(_Offset(node.argument, below_token=False))
    count = max(0, node.argument) if node.name == "head" else abs(node.argument)
    if count > MAX_MOVES:
        raise ModelError(f"the argument of {node.name!r} is beyond the limit of {MAX_MOVES}")
    return feature.then(*[_MOVES[node.name][node.argument > 0]] * count, reads_decisions=True)


def _plain(node: FmlNode, *, argument: bool = False) -> None:
    if node.parameters:
        raise ModelError(f"{node.name!r} takes no parameter, but has {min(node.parameters)!r}")
    _no_argument(node, argument)


def _no_argument(node: FmlNode, allowed: bool) -> None:
    if node.argument and not allowed:
        raise ModelError(f"{node.name!r} takes no argument, but has {node.argument}")


def _only(rest: list[FmlNode], known: Collection[str], *, argument: bool = False) -> FmlNode:
    """The leaf that must end a path."""
    if not rest:
        raise ModelError("a locator needs a function after it, as in input.word or stack.focus")
    if rest[0].name not in known:
        raise ModelError(unknown("feature function", rest[0].name, known))
    if len(rest) > 1:
        raise ModelError(f"{rest[0].name!r} gives a value, so {rest[1].name!r} cannot follow it")
    _no_argument(rest[0], argument)
    return rest[0]
