"""Finds the rank of an input that declares none, by converting the graph with each in turn.

Every op already checks the ranks that it is given, so no second table of them is needed.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ....base.errors import ModelError, listed, printable
from .records import GraphSignature, Sizes

# No op takes more axes than a batch of volumes has, unless it takes any number.
_RANKS = range(7)
_MAX_LISTED = 20


@dataclass(frozen=True)
class Trial:
    """How far a signature converts. What depends on an input without a rank is left out."""

    problems: tuple[str, ...]
    outputs: tuple[tuple[str, Sizes] | None, ...]  # the type and shape of each that converts
    nodes: int  # how many were built

    @property
    def output_ranks(self) -> list[int | None]:
        return [None if each is None else len(each[1]) for each in self.outputs]


class RankFinder:
    def __init__(
        self, signature: GraphSignature, attempt: Callable[[GraphSignature], Trial]
    ) -> None:
        self._signature, self._attempt = signature, attempt
        self._trials: dict[tuple[object, ...], Trial] = {}
        self.notes: list[str] = []

    def settled(self, seen: Mapping[str, int]) -> GraphSignature:
        """The signature with a rank for each input. `seen` has the ranks in sample calls."""
        for name in self._open():
            if name in seen:
                self._signature = self._signature.with_rank(name, seen[name])
        rules = (self._likely, self._parameter, self._only, self._only_among_scalars, self._highest)
        while names := self._open():
            choices = ((name, rule(name)) for rule in rules for name in names)
            name, rank = next(((n, r) for n, r in choices if r is not None), (names[0], None))
            if rank is None:
                raise self._undecided(names)
            self._signature = self._signature.with_rank(name, rank)
        return self._signature

    def _open(self) -> list[str]:
        return [name for name, each in self._signature.inputs.items() if each.shape is None]

    def _trial(self, signature: GraphSignature) -> Trial:
        key = tuple(each.shape for each in signature.inputs.values())
        if key not in self._trials:
            self._trials[key] = self._attempt(signature)
        return self._trials[key]

    def _fits(self, name: str, rank: int, base: GraphSignature | None = None) -> bool:
        """Whether this rank adds no problem to those that the graph has anyway."""
        problems = self._trial((base or self._signature).with_rank(name, rank)).problems
        return not problems or set(problems) <= set(self._trial(self._signature).problems)

    def _fitting(self, name: str, base: GraphSignature | None = None) -> list[int]:
        return [rank for rank in _RANKS if self._fits(name, rank, base)]

    def _guess(self, name: str, rank: int, taken_as: str) -> int:
        note = f"the input {name!r} has no fixed rank, and is taken as {taken_as}"
        self.notes.append(printable(f"{note}. Set source.shapes for another rank"))
        return rank

    def _likely(self, name: str) -> int | None:
        each = self._signature.inputs[name]
        if each.likely_rank is not None and self._fits(name, each.likely_rank):
            return each.likely_rank
        if each.dtype == "string" and self._fits(name, 1):
            return self._guess(name, 1, "a vector of strings")
        return None

    def _among_scalars(self, name: str) -> GraphSignature:
        """The signature with every other input of unknown rank as a scalar."""
        signature = self._signature
        for other in self._open():
            signature = signature if other == name else signature.with_rank(other, 0)
        return signature

    def _parameter(self, name: str) -> int | None:
        """A scalar, if it is only broadcast against the data, as a dropout rate is."""
        inputs, base = self._signature.inputs.values(), self._among_scalars(name)
        has_data = any(each.shape or each.dtype == "string" for each in inputs)
        if not has_data or not self._fits(name, 0, base):
            return None
        if not self._fits(name, 1, base):
            return 0
        scalar, vector = (self._trial(base.with_rank(name, rank)) for rank in (0, 1))
        is_absorbed = scalar.output_ranks == vector.output_ranks
        return self._guess(name, 0, "a scalar") if is_absorbed else None

    def _only(self, name: str) -> int | None:
        ranks = self._fitting(name)
        return ranks[0] if len(ranks) == 1 else None

    def _only_among_scalars(self, name: str) -> int | None:
        """The op that tells the rank may lie behind one that also reads another such input."""
        fitting = {each: self._fitting(each, self._among_scalars(each)) for each in self._open()}
        ranks = fitting.pop(name)
        return ranks[0] if len(ranks) == 1 and not any(fitting.values()) else None

    def _highest(self, name: str) -> int | None:
        """Where the ops set a limit, lower ranks fit only by being broadcast up to it."""
        ranks = self._fitting(name)
        if not ranks or ranks[-1] == _RANKS[-1]:
            return None
        return self._guess(name, ranks[-1], f"having {ranks[-1]} axes")

    def _undecided(self, names: list[str]) -> ModelError:
        example = ", ".join(f"{json.dumps(n) if ':' in n else n}: [null, 3]" for n in names)
        subject = f"the input {names[0]!r} has" if len(names) == 1 else f"the inputs {names} have"
        message = printable(
            f"{subject} no fixed rank. Give verify.cases, or the shape in the config, "
            f"with null for a free size and [] for a scalar: source.shapes: {{{example}}}"
        )
        for name in names:
            if not self._fitting(name):
                trials = {r: self._trial(self._signature.with_rank(name, r)) for r in _RANKS}
                rank = max(trials, key=lambda each: trials[each].nodes)
                heading = printable(f"No rank of {name!r} converts with free sizes. With {rank}:")
                message += "\n" + listed(heading, trials[rank].problems, _MAX_LISTED)
        return ModelError(message)
