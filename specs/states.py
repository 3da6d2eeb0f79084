"""What a transition system has done to a sentence so far.

A *focus* is a token's index, ROOT or OUTSIDE. A *table* has an entry per token and then two more,
so that Python's negative indices look up OUTSIDE and ROOT with no test.
"""

from __future__ import annotations

from functools import cached_property

from .sentences import Sentence

OUTSIDE, ROOT = -2, -1
NOTHING = -1  # as a feature's value or a link's step


class Tree:
    """The arcs made so far, as tables. As in SyntaxNet, a token with no arc hangs on the root."""

    def __init__(self, size: int) -> None:
        self.head = [ROOT] * size + [OUTSIDE, ROOT]
        self.label = [ROOT] * size + [OUTSIDE, ROOT]  # a label's id, or ROOT for none
        self.left_sibling = [OUTSIDE, *range(size - 1), OUTSIDE, OUTSIDE]
        self.right_sibling = [*range(1, size), OUTSIDE, OUTSIDE, OUTSIDE]
        self._first = [OUTSIDE] * (size + 2)
        self._last = [OUTSIDE] * (size + 2)
        # These count only children on that side of their head.
        self.leftmost = [OUTSIDE] * (size + 2)
        self.rightmost = [OUTSIDE] * (size + 1) + [size - 1]

    def attach(self, child: int, head: int, label: int) -> None:
        """Adds an arc. The child lies before or after all of the head's other children."""
        self.label[child] = label
        if head == ROOT:
            return
        self.head[child] = head
        left, right = self.left_sibling, self.right_sibling
        before, after = left[child], right[child]
        if before != OUTSIDE:
            right[before] = after
        if after != OUTSIDE:
            left[after] = before
        else:
            self.rightmost[ROOT] = before
        first, last = self._first[head], self._last[head]
        left[child] = right[child] = OUTSIDE
        if first == OUTSIDE:
            first = last = child
        elif child < first:
            left[first], right[child] = child, first
            first = child
        else:
            right[last], left[child] = child, last
            last = child
        self._first[head], self._last[head] = first, last
        if first < head:
            self.leftmost[head] = first
        if last > head:
            self.rightmost[head] = last


class SentenceState:
    """One component's progress through one sentence, which has at least one word."""

    def __init__(self, sentence: Sentence) -> None:
        self.sentence = sentence
        self.size = len(sentence.words)
        self.step = 0  # the number of steps taken
        self.next = 0  # the next token
        self.next_character = 0
        self.stack: list[int] = []

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.size)

    @cached_property
    def assigned(self) -> list[int]:
        """The tag that each token was given, as a table."""
        return [NOTHING] * (self.size + 2)

    @cached_property
    def last_step(self) -> list[int]:
        """The step that shifted each token or last gave it a child."""
        return [NOTHING] * self.size

    @cached_property
    def reduce_step(self) -> list[int]:
        """The step that gave each token its head."""
        return [NOTHING] * self.size
