"""Applies the config's `source.aliases` and `source.shapes` to a model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ..base.errors import ConfigError, listed, printable
from ..base.names import alias_of, matching_patterns

Sizes = tuple[int | None, ...]  # None for a free size


class Naming:
    """Collects what is wrong with those options as it goes, for `check` to report all at once."""

    def __init__(
        self, shapes: Mapping[str, Sequence[int | None]], aliases: Mapping[str, str]
    ) -> None:
        self._shapes, self._aliases = shapes, aliases
        self._unused = {f"shapes: {name!r}" for name in shapes}
        self._unused |= {f"aliases: {pattern!r}" for pattern in aliases}
        self._seen: dict[str, None] = {}
        self._problems: list[str] = []

    def renamed(self, names: Iterable[str]) -> list[str]:
        """The new names of one signature's inputs, or of its outputs."""
        pairs = [(old, alias_of(old, self._aliases)) for old in names]
        taken: dict[str, str] = {}
        for old, new in pairs:
            self._seen[old] = None
            self._unused -= {f"aliases: {p!r}" for p in matching_patterns(old, self._aliases)}
            if new in taken:
                self._problems.append(f"aliases: {taken[new]!r} and {old!r} both become {new!r}")
            taken[new] = old
        return [new for _, new in pairs]

    def shape(self, old: str, new: str, declared: Sizes | None) -> Sizes | None:
        """What the config gives under either name of an input, narrowed by the model's shape."""
        key = new if new in self._shapes else old
        if key not in self._shapes:
            return None
        self._unused.discard(f"shapes: {key!r}")
        given = tuple(None if size == -1 else size for size in self._shapes[key])
        if declared is None:
            return given
        pairs = list(zip(declared, given, strict=False))
        if len(declared) != len(given) or any(None not in p and p[0] != p[1] for p in pairs):
            self._problems.append(f"shapes: {new!r} is {list(declared)}, not {list(given)}")
            return declared
        return tuple(have if want is None else want for have, want in pairs)

    def check(self) -> None:
        """Raises for all that did not fit. Call it once every tensor has been named."""
        unused = [f"{each} matches none of {list(self._seen)}" for each in sorted(self._unused)]
        if problems := dict.fromkeys([*unused, *self._problems]):
            heading = "the source's options do not fit its signatures:"
            raise ConfigError(listed(heading, map(printable, problems)))
