"""Evaluates a list of features, for all steps at once or step by step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter

from ..states import SentenceState
from ..transitions import System
from .compiler import Feature, Lookup


class Extractor:
    """Features that begin alike share that work.

    Values are numbered: first one for each source, and then one for each look-up of the program.
    """

    def __init__(self, features: Sequence[Feature]) -> None:
        self._sources = list(dict.fromkeys(feature.source for feature in features))
        program: dict[tuple[Lookup, int], int] = {}
        self._results = []
        for feature in features:
            value = self._sources.index(feature.source)
            for lookup in feature.lookups:
                value = program.setdefault((lookup, value), len(self._sources) + len(program))
            self._results.append(value)
        self._lookups = list(dict.fromkeys(lookup for lookup, _ in program))
        self._program = [(self._lookups.index(lookup), value) for lookup, value in program]

    def sweep(self, system: System, state: SentenceState) -> list[Sequence[int]]:
        """Each feature's values at all steps. None of them may depend on a decision."""
        tables = [lookup(state) for lookup in self._lookups]
        values = [source.sweep(system, state) for source in self._sources]
        for number, operand in self._program:
            table = tables[number]
            values.append([table[focus] for focus in values[operand]])
        return [values[result] for result in self._results]

    def stepper(self, state: SentenceState) -> Callable[[], list[int]]:
        """A function that gives each feature's value in the state as it is then."""
        tables = [lookup(state) for lookup in self._lookups]
        readers = [(place, source.at) for place, source in enumerate(self._sources)]
        program = [
            (place, tables[number], operand)
            for place, (number, operand) in enumerate(self._program, len(readers))
        ]
        values = [0] * (len(readers) + len(program))
        # With one item, itemgetter would give no tuple, so there is a spare.
        pick: Callable[[list[int]], tuple[int, ...]] = itemgetter(*self._results, 0)

        def extract() -> list[int]:
            for place, read in readers:
                values[place] = read(state)
            for place, table, operand in program:
                values[place] = table[values[operand]]
            *results, _ = pick(values)
            return results

        return extract
