"""SyntaxNet's transition systems, decoded greedily."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from ..base.errors import InputError, ModelError
from ..graph.dtypes import Array
from .attributes import Attributes
from .lexicons import Lexicons
from .sentences import BREAKS, Sentence, unpack_tag
from .states import NOTHING, OUTSIDE, ROOT, SentenceState

# Options of the original's trainer and corpus reader, which specs carry here.
TRAINING_PARAMETERS = (
    "parser_skip_deterministic",
    "language",
    "entity_name_tokenizer",
    "neurosis_feature_syntax_version",
    "add_pos_as_attribute",
    "serialize_morph_to_pos",
)
ROOT_LABEL = "ROOT"


class System:
    """A transition system. This base takes a step per token, left to right, and decides nothing."""

    num_actions: int | None = 1  # None where it is the number of tokens
    predicts: tuple[str, ...] = ()  # the fields of Token that it writes
    sweeps = True  # whether the input and the stack move alike whatever is decided

    def __init__(self, attributes: Attributes, lexicons: Lexicons) -> None:
        pass

    def steps(self, sentence: Sentence) -> int:
        return len(sentence.words)

    def start(self, sentence: Sentence) -> SentenceState:
        return SentenceState(sentence)

    def inputs(self, state: SentenceState) -> Sequence[int]:
        """The next token at each step, if the system sweeps."""
        return range(state.size)

    def characters(self, state: SentenceState) -> Sequence[int]:
        """The next character at each step, if the system steps through characters."""
        raise NotImplementedError

    def choose(self, state: SentenceState, logits: Array) -> int:
        """The best action that is allowed."""
        return int(logits.argmax())

    def advance(self, state: SentenceState, action: int) -> None:
        state.stack.append(state.next)
        state.next += 1

    def decode(self, state: SentenceState, logits: Array) -> None:
        """Takes every step, given the logits of all."""
        for row in logits:
            self.advance(state, self.choose(state, row))

    def finish(self, state: SentenceState) -> Sentence:
        """The sentence with what was decided."""
        return state.sentence


class Once(System):
    def steps(self, sentence: Sentence) -> int:
        return 1

    def inputs(self, state: SentenceState) -> Sequence[int]:
        return [0]


class ShiftOnly(System):
    def __init__(self, attributes: Attributes, lexicons: Lexicons) -> None:
        # The old spelling wins here, and the new one in char-shift-only.
        self.forward = attributes.flag("left-to-right", attributes.flag("left_to_right", True))

    def start(self, sentence: Sentence) -> SentenceState:
        state = SentenceState(sentence)
        state.next = 0 if self.forward else state.size - 1
        return state

    def inputs(self, state: SentenceState) -> Sequence[int]:
        return range(state.size)[:: 1 if self.forward else -1]

    def advance(self, state: SentenceState, action: int) -> None:
        state.stack.append(state.next)
        state.next += 1 if self.forward else -1


class CharShiftOnly(ShiftOnly):
    """A step per character of the text. Spaces belong to the token that was passed last."""

    def __init__(self, attributes: Attributes, lexicons: Lexicons) -> None:
        self.forward = attributes.flag("left_to_right", attributes.flag("left-to-right", True))

    def steps(self, sentence: Sentence) -> int:
        return len(sentence.text)

    def start(self, sentence: Sentence) -> SentenceState:
        state = super().start(sentence)
        state.next_character = 0 if self.forward else len(sentence.text) - 1
        return state

    def characters(self, state: SentenceState) -> Sequence[int]:
        return range(len(state.sentence.text))[:: 1 if self.forward else -1]

    def _token_at(self, sentence: Sentence, character: int) -> int:
        token = bisect_right(sentence.starts, character) - 1
        in_space = character >= sentence.starts[token] + len(sentence.words[token])
        return token + (in_space and not self.forward)

    def inputs(self, state: SentenceState) -> Sequence[int]:
        return [self._token_at(state.sentence, place) for place in self.characters(state)]

    def advance(self, state: SentenceState, action: int) -> None:
        state.next_character += 1 if self.forward else -1
        if self._token_at(state.sentence, state.next_character) != state.next:
            super().advance(state, action)


def _forward_only(attributes: Attributes) -> None:
    if not attributes.flag("left_to_right", True):
        raise ModelError(
            "the original trains this system from left to right whatever left_to_right says; "
            "remove that parameter"
        )


class _Assigner(System):
    """Gives each token one of a fixed set of values."""

    def advance(self, state: SentenceState, action: int) -> None:
        state.assigned[state.next] = action
        super().advance(state, action)

    def decode(self, state: SentenceState, logits: Array) -> None:
        state.assigned = [*logits.argmax(axis=1).tolist(), NOTHING, NOTHING]


class Tagger(_Assigner):
    def __init__(self, attributes: Attributes, lexicons: Lexicons) -> None:
        _forward_only(attributes)
        self._tags = lexicons.terms("tag-map").terms
        self.num_actions = len(self._tags)
        self._categories = [""] * len(self._tags)
        if not attributes.flag("join_category_to_pos"):
            known = lexicons.categories()
            if missing := [tag for tag in self._tags if tag.rstrip(" ") not in known]:
                raise ModelError(
                    f"the resource 'tag-to-category' lacks the tag {missing[0]!r} of 'tag-map'; "
                    "each line must be a tag, a tab and its category"
                )
            self._categories = [known[tag.rstrip(" ")] for tag in self._tags]
        unpacked = list(map(unpack_tag, self._tags, self._categories))
        self.predicts = ("tag",)
        self.predicts += ("category",) * any(upos for upos, _, _ in unpacked)
        self.predicts += ("morphology",) * any(feats for _, _, feats in unpacked)

    def finish(self, state: SentenceState) -> Sentence:
        columns = state.sentence.columns
        columns["tag"] = [self._tags[action] for action in state.assigned[:-2]]
        if "category" in self.predicts:
            columns["category"] = [self._categories[action] for action in state.assigned[:-2]]
        return state.sentence


class Morpher(_Assigner):
    def __init__(self, attributes: Attributes, lexicons: Lexicons) -> None:
        _forward_only(attributes)
        self._labels = lexicons.morphologies()
        self.num_actions = len(self._labels)
        unpacked = [unpack_tag("", "", label) for label in self._labels]
        self.predicts = ("morphology",)
        self.predicts += ("category",) * any(upos for upos, _, _ in unpacked)
        self.predicts += ("tag",) * any(xpos for _, xpos, _ in unpacked)

    def finish(self, state: SentenceState) -> Sentence:
        state.sentence.columns["morphology"] = [
            self._labels[action] for action in state.assigned[:-2]
        ]
        return state.sentence


def given_heads(state: SentenceState) -> list[int]:
    """The table of the heads that the input or an earlier component gave."""
    heads = [(head or 0) - 1 for head in state.sentence.column("head")]
    if not all(ROOT <= head < state.size for head in heads):
        raise InputError(f"a head lies outside the sentence's {state.size} words")
    return [*heads, OUTSIDE, ROOT]


class _Labeller(System):
    def __init__(self, attributes: Attributes, lexicons: Lexicons) -> None:
        self._labels = lexicons.terms("label-map").terms
        self._rewrite_roots = attributes.flag("rewrite_root_labels")

    def finish(self, state: SentenceState) -> Sentence:
        tree = state.tree
        state.sentence.columns["label"] = [
            ROOT_LABEL if self._rewrite_roots and head == ROOT else self._labels[label]
            for head, label in zip(tree.head[:-2], tree.label, strict=False)
        ]
        return state.sentence


def _write_heads(state: SentenceState) -> Sentence:
    state.sentence.columns["head"] = [head + 1 for head in state.tree.head[:-2]]
    return state.sentence


class ArcStandard(_Labeller):
    """Action 0 shifts. For each label, an arc to the left and one to the right follow."""

    predicts = ("head", "label")
    sweeps = False

    def __init__(self, attributes: Attributes, lexicons: Lexicons) -> None:
        super().__init__(attributes, lexicons)
        if not self._labels:
            raise ModelError("the resource 'label-map' is empty, so no arc could be made")
        self.num_actions = 1 + 2 * len(self._labels)

    def steps(self, sentence: Sentence) -> int:
        return 2 * len(sentence.words)

    def start(self, sentence: Sentence) -> SentenceState:
        state = SentenceState(sentence)
        state.stack.append(ROOT)
        return state

    def choose(self, state: SentenceState, logits: Array) -> int:
        depth, can_shift = len(state.stack), state.next < state.size
        if depth > 2:
            return int(logits.argmax()) if can_shift else 1 + int(logits[1:].argmax())
        if depth == 1:
            return 0
        # The root cannot be a child, so arcs to the left are not allowed.
        first = 0 if can_shift else 2
        return first + 2 * int(logits[first::2].argmax())

    def advance(self, state: SentenceState, action: int) -> None:
        stack, head = state.stack, ROOT
        if action:
            child = stack.pop(-2 if action & 1 else -1)
            head = stack[-1]
            state.tree.attach(child, head, (action - 1) >> 1)
        # The original inserts these steps where it means to assign them, which moves those of
        # later tokens. Tokens on the stack are spared, and models were trained with the rest.
        if head != ROOT:
            state.last_step.insert(head, state.step)
            state.reduce_step.insert(child, state.step)
        elif state.next < state.size:
            # The original also takes an arc from the root for a shift of the next token.
            state.last_step.insert(state.next, state.step)
        if not action:
            stack.append(state.next)
            state.next += 1

    def finish(self, state: SentenceState) -> Sentence:
        super().finish(state)
        return _write_heads(state)


class Heads(System):
    """The action is the head of the next token. A token that chooses itself is a root."""

    num_actions = None
    predicts = ("head",)

    def __init__(self, attributes: Attributes, lexicons: Lexicons) -> None:
        _forward_only(attributes)

    def choose(self, state: SentenceState, logits: Array) -> int:
        return int(logits[: state.size].argmax())

    def advance(self, state: SentenceState, action: int) -> None:
        state.tree.attach(state.next, ROOT if action == state.next else action, 0)
        state.next += 1

    def finish(self, state: SentenceState) -> Sentence:
        return _write_heads(state)


class Labels(_Labeller):
    """Labels the arcs that the sentence has. A root, and no other token, gets the root's label."""

    predicts = ("label",)

    def __init__(self, attributes: Attributes, lexicons: Lexicons) -> None:
        super().__init__(attributes, lexicons)
        _forward_only(attributes)
        self.num_actions = len(self._labels)
        self._root = self._labels.index(ROOT_LABEL) if ROOT_LABEL in self._labels else None

    def start(self, sentence: Sentence) -> SentenceState:
        state = SentenceState(sentence)
        state.assigned = given_heads(state)
        return state

    def choose(self, state: SentenceState, logits: Array) -> int:
        if self._root is None or len(logits) == 1:
            return int(logits.argmax())
        if state.assigned[state.next] == ROOT:
            return self._root
        best = int(np.delete(logits, self._root).argmax())
        return best + (best >= self._root)

    def advance(self, state: SentenceState, action: int) -> None:
        state.tree.attach(state.next, state.assigned[state.next], action)
        state.next += 1


class BinarySegment(System):
    """Its tokens are characters. Action 0 starts a word, and action 1 goes on with one."""

    num_actions = 2
    predicts = ("word",)
    sweeps = False

    def advance(self, state: SentenceState, action: int) -> None:
        if not action:
            state.stack.append(state.next)
        state.next += 1

    def finish(self, state: SentenceState) -> Sentence:
        starts = set(state.stack)
        words: list[str] = []
        spacings: list[str] = []
        for place, character in enumerate(state.sentence.words):
            if character in BREAKS:
                if spacings:
                    spacings[-1] += character
            elif place in starts or not words:
                words.append(character)
                spacings.append("")
            else:  # a word that goes on across a space loses that space
                words[-1] += character
                spacings[-1] = ""
        return Sentence(words, [*spacings[:-1], " "][: len(words)])


SYSTEMS: dict[str, type[System]] = {
    "shift-only": ShiftOnly,
    "char-shift-only": CharShiftOnly,
    "once": Once,
    "tagger": Tagger,
    "morpher": Morpher,
    "arc-standard": ArcStandard,
    "heads": Heads,
    "labels": Labels,
    "binary-segment-transitions": BinarySegment,
}
