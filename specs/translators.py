"""Translators turn a linked feature's value into a step of the source component, or NOTHING."""

from __future__ import annotations

from collections.abc import Callable

from .states import NOTHING, SentenceState

Translator = Callable[[SentenceState, int], int]


def _identity(source: SentenceState, value: int) -> int:
    return value if 0 <= value < source.step else NOTHING


def _history(source: SentenceState, value: int) -> int:
    return source.step - 1 - value if 0 <= value < source.step else NOTHING


def _reverse_token(source: SentenceState, value: int) -> int:
    step = source.size - 1 - value
    return step if value >= 0 and 0 <= step < source.step else NOTHING


def _reverse_character(source: SentenceState, value: int) -> int:
    step = len(source.sentence.text) - 1 - value
    return step if value >= 0 and 0 <= step < source.step else NOTHING


def _shift_reduce_step(source: SentenceState, value: int) -> int:
    return source.last_step[value] if 0 <= value < len(source.last_step) else NOTHING


def _reduce_step(source: SentenceState, value: int) -> int:
    return source.reduce_step[value] if 0 <= value < len(source.reduce_step) else NOTHING


def _parent_shift_reduce_step(source: SentenceState, value: int) -> int:
    # The original takes a step for a token here, and models were trained with that.
    return _shift_reduce_step(source, _reduce_step(source, value))


# These read only the source's numbers of tokens and of steps.
POSITIONAL = (_identity, _history, _reverse_token)

TRANSLATORS: dict[str, Translator] = {
    "identity": _identity,
    "history": _history,
    "reverse-token": _reverse_token,
    "reverse-char": _reverse_character,
    "shift-reduce-step": _shift_reduce_step,
    "reduce-step": _reduce_step,
    "parent-shift-reduce-step": _parent_shift_reduce_step,
}
