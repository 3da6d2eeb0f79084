"""Where a feature starts: a number that is read from the state at each step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..states import OUTSIDE, ROOT, SentenceState
from ..transitions import System


class Reading:
    """The start of a feature: a position or a count, which `at` reads from a state."""

    def at(self, state: SentenceState) -> int:
        raise NotImplementedError

    def sweep(self, system: System, state: SentenceState) -> Sequence[int]:
        """The value at every step, where it does not depend on decisions. `state` is untouched."""
        scratch, values = system.start(state.sentence), []
        for _ in range(system.steps(state.sentence)):
            values.append(self.at(scratch))
            system.advance(scratch, 0)
        return values


def shifted(places: Sequence[int], offset: int, lowest: int, size: int) -> list[int]:
    return [place + offset if lowest <= place + offset < size else OUTSIDE for place in places]


@dataclass(frozen=True)
class InputOffset(Reading):
    offset: int

    def at(self, state: SentenceState) -> int:
        place = state.next + self.offset
        return place if ROOT <= place < state.size else OUTSIDE

    def sweep(self, system: System, state: SentenceState) -> Sequence[int]:
        places = system.inputs(state)
        return shifted(places, self.offset, ROOT, state.size) if self.offset else places


@dataclass(frozen=True)
class CharacterInput(Reading):
    offset: int

    def at(self, state: SentenceState) -> int:
        place = state.next_character + self.offset
        return place if ROOT <= place < len(state.sentence.text) else OUTSIDE

    def sweep(self, system: System, state: SentenceState) -> Sequence[int]:
        places = system.characters(state)
        return shifted(places, self.offset, ROOT, len(places)) if self.offset else places


@dataclass(frozen=True)
class Stack(Reading):
    depth: int

    def at(self, state: SentenceState) -> int:
        return state.stack[~self.depth] if 0 <= self.depth < len(state.stack) else OUTSIDE


@dataclass(frozen=True)
class FixedReading(Reading):
    value: int

    def at(self, state: SentenceState) -> int:
        return self.value

    def sweep(self, system: System, state: SentenceState) -> Sequence[int]:
        return [self.value] * system.steps(state.sentence)


class StepNumber(Reading):
    def at(self, state: SentenceState) -> int:
        return state.step

    def sweep(self, system: System, state: SentenceState) -> Sequence[int]:
        return range(system.steps(state.sentence))


@dataclass(frozen=True)
class Length(Reading):
    most: int

    def at(self, state: SentenceState) -> int:
        return min(state.size, self.most)


@dataclass(frozen=True, eq=False)
class LastWord(Reading):
    """A word that a segmenter has finished. Unknown and absent ones follow the known."""

    back: int
    ids: dict[str, int]

    def at(self, state: SentenceState) -> int:
        if self.back >= len(state.stack):
            return len(self.ids) + 1
        word = state.sentence.span(state.stack[~self.back], state.stack[-self.back] - 1)
        return self.ids.get(word, len(self.ids))
