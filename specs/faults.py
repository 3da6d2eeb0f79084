"""Collects what is wrong with a spec, so that one message can list it all."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ..base.errors import ModelError, listed, printable, printable_lines


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among the known ones."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, 1)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else "."
    return f"unknown {kind} {name!r}{hint} Known: {printable(', '.join(names)) or 'none'}"


class Faults:
    """Errors and warnings, each with its place. `inside` gives a view of a narrower place."""

    def __init__(self) -> None:
        self.errors: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self._place = ""

    def inside(self, place: str) -> Faults:
        view = Faults()
        view.errors, view.warnings = self.errors, self.warnings
        view._place = f"{self._place}, {place}" if self._place else place
        return view

    def _placed(self, message: str) -> str:
        place = f"{printable(self._place)}: " if self._place else ""
        return place + printable_lines(message)

    def add(self, message: str) -> None:
        self.errors[self._placed(message)] = None

    def warn(self, message: str) -> None:
        self.warnings[self._placed(message)] = None

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Records a ModelError, and goes on after the block."""
        try:
            yield
        except ModelError as error:
            self.add(str(error))

    def raise_any(self, heading: str) -> None:
        if self.errors:
            raise ModelError(listed(heading, self.errors))
