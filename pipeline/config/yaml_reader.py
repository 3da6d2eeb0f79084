"""Strict YAML: every scalar stays text and remembers where it was written.

The config's schema gives each value its type, so `no`, `010` and `1e-5` mean what the key needs.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ...base.errors import ConfigError, listed
from ...base.text import read_text

MAX_BYTES = 256 << 10
MAX_DEPTH = 32
MAX_VALUES = 100_000  # with every alias written out

_NULLS = {"", "~", "null", "Null", "NULL"}
_PLAIN_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "map", "seq")
}
# The braces of ${VAR} would end a value inside [...] or {...}, so the parser sees stand-ins.
_OPEN, _CLOSE = "\ue000", "\ue001"
_BRACED = re.compile(r"\$\{([^{}\n]*)\}")
_VARIABLE = re.compile(f"(\\$?)\\${_OPEN}(.*?){_CLOSE}")
_NO_BREAK = re.compile(r"(?:^|[:,-])[ \t\xa0]+", re.MULTILINE)
_TAB_INDENT = re.compile(r"^[ -]*\t[ \t]*[^\s#]", re.MULTILINE)
_SPACE_INDENT = re.compile(r"^( +)[^\s#]", re.MULTILINE)
_HINTS = {
    "alias": "; put a value that starts with * in quotes",
    "escape": "; write backslashes in single quotes, or use /",
    "mapping values": "; check the indentation, and quote a value that holds ': '",
}


class Text(str):
    """A key or value, with its place for messages and the folder that its paths start from."""

    where: str
    folder: Path
    fault: str = ""  # reported only if the value is used, and with the config's other faults


def placed(value: str, where: str, folder: Path) -> Text:
    text = Text(value)
    text.where, text.folder = where, folder
    return text


def read_yaml(path: Path) -> Any:
    """The one document of a file, as dicts, lists, `Text` and None."""
    source = read_text(path, MAX_BYTES, ConfigError)
    return _read(source, f"{path}:{{line}}", path.absolute().parent)


def parse_yaml(source: str, where: str) -> Any:
    """A value from the command line. Its paths start from the working directory."""
    return _read(source, where, Path.cwd())


def _read(source: str, place: str, folder: Path) -> Any:
    """YAML indents with spaces alone, but editors write tabs and web pages no-break spaces."""
    source = _NO_BREAK.sub(lambda match: match[0].replace("\xa0", " "), source)
    tab, indents = _TAB_INDENT.search(source), _SPACE_INDENT.findall(source)
    if not tab or not indents:
        # Where every indent starts with a tab, one is a level, and so as wide as a list's "- ".
        return _Reader(place, folder).read(source.expandtabs(2))
    # Among spaces, a tab is one level to some editors and eight columns to others.
    readings = []
    for width in (min(map(len, indents)), 8):
        with contextlib.suppress(ConfigError):
            readings.append(_Reader(place, folder).read(source.expandtabs(width)))
    if not readings or readings[0] != readings[-1]:
        where = place.replace("{line}", str(source.count("\n", 0, tab.start()) + 1))
        raise ConfigError(
            f"{where}: is indented with a tab, and other lines with spaces, so its level is "
            "unclear; indent it with spaces"
        )
    return readings[0]


class _Reader:
    def __init__(self, place: str, folder: Path) -> None:
        self._place, self._folder = place, folder
        self._events: Iterator[Any] = iter(())
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._problems: list[str] = []

    def read(self, source: str) -> Any:
        source = _BRACED.sub(f"${_OPEN}\\1{_CLOSE}", source)
        try:
            self._events = yaml.parse(source, Loader=yaml.SafeLoader)
            documents = [
                (event, self._value(next(self._events), depth=0))
                for event in self._events
                if isinstance(event, yaml.DocumentStartEvent)
            ]
        except yaml.MarkedYAMLError as cause:
            problem = ", ".join(filter(None, [cause.context, cause.problem]))
            hint = next((hint for word, hint in _HINTS.items() if word in problem), "")
            line = cause.problem_mark.line if cause.problem_mark else 0
            if cause.context_mark and cause.context_mark.line != line:
                hint += f" (it began on line {cause.context_mark.line + 1})"
            raise ConfigError(f"{self._at(line)}: is not valid YAML: {problem}{hint}") from cause
        except yaml.reader.ReaderError as cause:
            where = self._at(source.count("\n", 0, cause.position))
            raise ConfigError(f"{where}: holds a control character; save it as UTF-8") from cause
        documents = [(start, value) for start, value in documents if value is not None]
        if len(documents) > 1:
            where = self._where(documents[1][0])
            self._problems.append(f"{where}: a second document starts; use a `models:` list")
        if self._problems:
            raise ConfigError(listed("the config is not valid:", self._problems))
        return documents[0][1] if documents else None

    def _at(self, line: int) -> str:
        return self._place.replace("{line}", str(line + 1))

    def _where(self, event: Any) -> str:
        return self._at(event.start_mark.line)

    def _count(self, values: int, event: Any) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise ConfigError(
                f"{self._where(event)}: with its aliases written out, "
                f"the config has more than the limit of {MAX_VALUES:,} values"
            )

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        self._check_depth(depth, event)
        if event.tag and event.tag not in _PLAIN_TAGS:
            raise ConfigError(f"{self._where(event)}: the tag {event.tag} is not supported")
        before = self._values
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._count(1 + len(event.value) // 100, event)
            is_null = event.implicit[0] and event.value in _NULLS
            value = None if is_null else self._text(event)
        else:
            self._count(1, event)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = self._list(depth + 1) if is_list else self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _check_depth(self, depth: int, event: Any) -> None:
        if depth > MAX_DEPTH:
            raise ConfigError(f"{self._where(event)}: nests deeper than the limit of {MAX_DEPTH}")

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise ConfigError(
                f"{self._where(event)}: *{event.anchor} names no finished anchor{_HINTS['alias']}"
            )
        value, size = self._anchors[event.anchor]
        self._count(size, event)
        self._check_depth(depth + _depth_of(value), event)
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _list(self, depth: int) -> list[Any]:
        return [self._value(event, depth) for event in self._children()]

    def _mapping(self, depth: int) -> dict[Text, Any]:
        own: dict[Text, Any] = {}
        merged: dict[Text, Any] = {}
        places: dict[str, str] = {}
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                raise ConfigError(f"{self._where(event)}: a key must be text{_HINTS['alias']}")
            key, value = self._text(event), self._value(next(self._events), depth)
            if key == "<<":
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise ConfigError(f"{key.where}: << takes a mapping, or a list of them")
                    merged = other | merged
            elif key in own:
                self._problems.append(
                    f"{key.where}: duplicate key {key!r}, first given at {places[key]}; keep one"
                )
            else:
                own[key], places[key] = value, key.where
        return own | {key: value for key, value in merged.items() if key not in own}

    def _text(self, event: Any) -> Text:
        unset = []

        def expand(match: re.Match[str]) -> str:
            escaped, reference = match.groups()
            name, has_default, default = reference.partition(":-")
            if escaped:
                return f"${{{reference}}}"
            if not os.environ.get(name) and not has_default:
                unset.append(name)
            return os.environ.get(name) or default

        text = placed(_VARIABLE.sub(expand, event.value), self._where(event), self._folder)
        if unset:
            name = unset[0]
            text.fault = f"${{{name}}} is not set; export it, or write ${{{name}:-default}}"
        return text


def _depth_of(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth_of, value), default=0) if isinstance(value, list) else 0
