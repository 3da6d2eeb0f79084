"""Reads a YAML config, keeping every scalar as text with the place where it was written.

The config's schema gives each value its type, so `no`, `010` and `1e-5` mean what the key needs.
"""

# PyYAML's functions have no annotations.
# mypy: disable-error-code="no-untyped-call"

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import yaml
from yaml._yaml import CParser

from ...base.errors import ConfigError, listed
from ...base.text import read_text

MAX_BYTES = 256 << 10
MAX_DEPTH = 32
MAX_VALUES = 100_000  # with every alias written out

_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("null", "str", "int", "float", "bool", "map", "seq")
}
_TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH}"
_TAB_INDENT = re.compile(r"^[ -]*\t[ \t]*[^\s#]", re.MULTILINE)
_SPACE_INDENT = re.compile(r"^( +)[^\s#]", re.MULTILINE)
_INDENT = re.compile(r"^[ \t\xa0]*(?:-[ \t\xa0]+)*", re.MULTILINE)
# Web pages put no-break spaces between a key and its value. Quoted ones stay.
_GAP = re.compile(r"""("[^"\n]*"|'[^'\n]*')|(?<=[:,])\xa0+""")
_VARIABLE = re.compile(r"(\$?)\$\{([^{}\n]*)\}")
# The braces of ${VAR} would end a value inside [...] or {...}, so two noncharacters stand in.
_HIDE, _SHOW = str.maketrans("{}", "\ufdd0\ufdd1"), str.maketrans("\ufdd0\ufdd1", "{}")
_HINTS = {
    "nesting": f"; it {_TOO_DEEP}",
    "alias": "; put a value that starts with * in quotes",
    "escape": "; write backslashes in single quotes, or use /",
    "mapping values": "; check the indentation, and quote a value that holds ': '",
}


class _Loader(yaml.composer.Composer, CParser, yaml.resolver.BaseResolver):
    """libyaml's parser, which takes tabs between values. Its composer would overflow the stack."""

    def __init__(self, source: str) -> None:
        CParser.__init__(self, _VARIABLE.sub(lambda v: v[0].translate(_HIDE), source))
        yaml.composer.Composer.__init__(self)
        yaml.resolver.BaseResolver.__init__(self)

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Sets an anchor once its value ends, so that a name may be reused and no cycle forms."""
        event, anchor = self.peek_event(), None
        if isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent):
            anchor, event.anchor = event.anchor, None
        node = super().compose_node(parent, index)
        if anchor and node:
            self.anchors[anchor] = node
        return node


_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("(~|null|Null|NULL|)$"), None)


class Text(str):
    """A key or value that knows its file and line, and the folder that its paths start from."""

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
    """Reads a document, choosing the width of a tab from how the lines are indented."""
    source = _GAP.sub(lambda gap: gap[1] or " ", source)
    source = _INDENT.sub(lambda indent: indent[0].replace("\xa0", " "), source)

    def read(width: int) -> Any:
        spaced = _INDENT.sub(lambda indent: indent[0].expandtabs(width), source)
        return _ValueBuilder(spaced, place, folder).read()

    with contextlib.suppress(ConfigError):  # valid YAML keeps its tabs, as in a block of text
        return _ValueBuilder(source, place, folder).read()
    tab, indents = _TAB_INDENT.search(source), _SPACE_INDENT.findall(source)
    if not tab or not indents:
        # Where every indent starts with a tab, one is a level, and so as wide as a list's "- ".
        return read(2)
    # Among spaces, a tab is one level to some editors and eight columns to others.
    readings = []
    for width in (min(map(len, indents)), 8):
        with contextlib.suppress(ConfigError):
            readings.append(read(width))
    if not readings or readings[0] != readings[-1]:
        where = place.replace("{line}", str(source.count("\n", 0, tab.start()) + 1))
        raise ConfigError(
            f"{where}: is indented with a tab, and other lines with spaces, so its level is "
            "unclear; indent it with spaces"
        )
    return readings[0]


class _ValueBuilder:
    """Turns PyYAML's nodes into dicts, lists and `Text`, within the limits on size and depth."""

    def __init__(self, source: str, place: str, folder: Path) -> None:
        self._source, self._place, self._folder = source, place, folder
        self._values = 0
        self._problems: list[str] = []

    def read(self) -> Any:
        documents = []
        try:
            loader: Any = _Loader(self._source)
            while loader.check_node():
                start = loader.peek_event()
                if (value := self._value(loader.get_node(), depth=0)) is not None:
                    documents.append((start, value))
        except yaml.MarkedYAMLError as cause:
            problem = ", ".join(filter(None, [cause.context, cause.problem]))
            hint = next((hint for word, hint in _HINTS.items() if word in problem), "")
            line = cause.problem_mark.line if cause.problem_mark else 0
            if cause.context_mark and cause.context_mark.line != line:
                hint += f" (it began on line {cause.context_mark.line + 1})"
            raise ConfigError(f"{self._at(line)}: is not valid YAML: {problem}{hint}") from cause
        except yaml.reader.ReaderError as cause:
            where = self._at(self._source.encode().count(b"\n", 0, cause.position))
            raise ConfigError(f"{where}: holds a control character; save it as UTF-8") from cause
        except RecursionError as cause:
            raise ConfigError(f"{self._at(0)}: {_TOO_DEEP}") from cause
        if len(documents) > 1:
            where = self._where(documents[1][0])
            self._problems.append(f"{where}: a second document starts; use a `models:` list")
        if self._problems:
            raise ConfigError(listed("the config is not valid:", dict.fromkeys(self._problems)))
        return documents[0][1] if documents else None

    def _at(self, line: int) -> str:
        return self._place.replace("{line}", str(line + 1))

    def _where(self, node: Any) -> str:
        return self._at(node.start_mark.line)

    def _value(self, node: Any, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise ConfigError(
                f"{self._where(node)}: with its aliases written out, "
                f"the config has more than the limit of {MAX_VALUES:,} values"
            )
        if depth > MAX_DEPTH:
            raise ConfigError(f"{self._where(node)}: {_TOO_DEEP}")
        if node.tag not in _TAGS:
            raise ConfigError(f"{self._where(node)}: the tag {node.tag} is not supported")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        return None if node.tag.endswith(":null") else self._text(node)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[Text, Any]:
        # PyYAML's `flatten_mapping` drops all but the last `<<`, and puts merged keys first, which
        # would change which of two patterns in `aliases` wins.
        own: dict[Text, Any] = {}
        merged: dict[Text, Any] = {}
        places: dict[str, str] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise ConfigError(f"{self._where(key_node)}: a key must be text")
            key = self._text(key_node)
            if key == "<<":
                is_list = isinstance(value_node, yaml.SequenceNode)
                for other in value_node.value if is_list else [value_node]:
                    if not isinstance(other, yaml.MappingNode):
                        raise ConfigError(f"{key.where}: << takes a mapping, or a list of them")
                    merged = self._value(other, depth) | merged
            elif key in own:
                self._values += 1
                self._problems.append(
                    f"{key.where}: duplicate key {key!r}, first given at {places[key]}; keep one"
                )
            else:
                own[key], places[key] = self._value(value_node, depth + 1), key.where
        return own | {key: value for key, value in merged.items() if key not in own}

    def _text(self, node: yaml.ScalarNode) -> Text:
        """A scalar with its `${VAR}` references replaced from the environment."""
        self._values += len(node.value) // 100
        unset = []

        def expand(match: re.Match[str]) -> str:
            escaped, reference = match.groups()
            name, has_default, default = reference.partition(":-")
            if escaped:
                return f"${{{reference}}}"
            if not os.environ.get(name) and not has_default:
                unset.append(name)
            return os.environ.get(name) or default

        value = _VARIABLE.sub(expand, node.value.translate(_SHOW))
        text = placed(value, self._where(node), self._folder)
        if unset:
            name = unset[0]
            text.fault = f"${{{name}}} is not set; export it, or write ${{{name}:-default}}"
        return text
