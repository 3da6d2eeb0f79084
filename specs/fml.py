"""SyntaxNet's feature language, as in `stack(1).child(-1) { label token.word(min-freq=2) }`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..base.errors import ModelError

MAX_CHARACTERS = 100_000
MAX_DEPTH = 32

_ITEM = re.compile(
    r"""\s+ | \#[^\n]*
    | (?P<number>[-+0-9][0-9.]*)
    | "(?P<string>[^"]*)"
    | (?P<name>[A-Za-z_/][-\w/]*)
    | (?P<sign>.)""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)


@dataclass(frozen=True)
class FmlNode:
    """A function with its nested functions. Each path to a leaf is one feature."""

    name: str
    argument: int = 0
    parameters: dict[str, str] = field(default_factory=dict)
    children: tuple[FmlNode, ...] = ()


def parse(text: str) -> tuple[FmlNode, ...]:
    if len(text) > MAX_CHARACTERS:
        raise ModelError(f"the fml has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    parser = _FmlParser(text)
    nodes = []
    while not parser.accept("end"):
        nodes.append(parser.node(1))
    return tuple(nodes)


def paths(nodes: tuple[FmlNode, ...]) -> Iterator[tuple[FmlNode, ...]]:
    """Each feature, from its outermost function to its leaf."""
    for node in nodes:
        for rest in paths(node.children) if node.children else [()]:
            yield (node, *rest)


class _FmlParser:
    def __init__(self, text: str) -> None:
        # Each item is its kind, its text and its place. A sign is its own kind.
        self._items = [("end", "", len(text))]
        for match in reversed(list(_ITEM.finditer(text))):
            if kind := match.lastgroup:
                self._items.append(
                    (match[0] if kind == "sign" else kind, match[kind], match.start())
                )

    def accept(self, kind: str) -> bool:
        found = self._items[-1][0] == kind
        if found:
            self._items.pop()
        return found

    def _error(self, expected: str) -> ModelError:
        kind, text, place = self._items[-1]
        found = "its end" if kind == "end" else repr(text)
        return ModelError(f"the fml needs {expected} at character {place + 1}, but has {found}")

    def _take(self, expected: str, *kinds: str) -> str:
        if self._items[-1][0] not in kinds:
            raise self._error(expected)
        return self._items.pop()[1]

    def node(self, depth: int) -> FmlNode:
        if depth > MAX_DEPTH:
            raise ModelError(f"the fml nests deeper than the limit of {MAX_DEPTH}")
        name = self._take("a function's name", "name")
        argument, parameters = self._arguments() if self.accept("(") else (0, {})
        if self.accept(":"):  # a display name
            self._take("a name", "name", "string")
        children = []
        if self.accept("."):
            children.append(self.node(depth + 1))
        elif self.accept("{"):
            while not self.accept("}"):
                children.append(self.node(depth + 1))
        return FmlNode(name, argument, parameters, tuple(children))

    def _arguments(self) -> tuple[int, dict[str, str]]:
        argument = 0
        parameters: dict[str, str] = {}
        while True:
            kind, text, _ = self._items[-1]
            if kind == "number":
                if not re.fullmatch(r"[-+]?[0-9]{1,9}", text):
                    raise self._error("an integer")
                argument = int(self._take("an integer", "number"))
            else:
                if text in parameters:
                    raise self._error("a parameter that it does not have yet")
                self._take("an integer or a parameter", "name")
                self._take("'='", "=")
                parameters[text] = self._take("a value", "name", "number", "string")
            if self._take("',' or ')'", ",", ")") == ")":
                return argument, parameters
