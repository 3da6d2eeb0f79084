"""PyYAML's loader, extended to take tabs, no-break spaces and `${VAR}` inside brackets.

Editors indent with tabs and web pages with no-break spaces, though YAML allows neither. PyYAML's
scanner finds the structure with `peek` and copies values with `prefix`. Only `peek` is shown
spaces in their place, so a value keeps the text that was written.
"""

# mypy: disable-error-code="no-untyped-call"
from __future__ import annotations

import re
from typing import Any

import yaml

VARIABLE = re.compile(r"(\$?)\$\{([^{}\n]*)\}")
_SEPARATOR = re.compile(r"(?:^|[:,-])[ \t\xa0]+|\t", re.MULTILINE)
_SPACES_THEN_TAB = re.compile(r"(?: *\n)*( +)\t")


class Loader(yaml.BaseLoader):
    def __init__(self, source: str, tab_width: int) -> None:
        super().__init__(source)
        seen = _SEPARATOR.sub(lambda match: re.sub(r"\s", " ", match[0]), self.buffer)
        # The braces of ${VAR} would end a value inside [...] or {...}.
        self._seen = list(VARIABLE.sub(lambda match: re.sub("[{}]", "_", match[0]), seen))
        self._tab_width = tab_width
        self._is_quoted = False

    def peek(self, index: int = 0) -> str:
        return str((self.buffer if self._is_quoted else self._seen)[self.pointer + index])

    def forward(self, length: int = 1) -> None:
        for character in self.prefix(length):
            super().forward()
            if character == "\t":
                self.column += -self.column % self._tab_width

    def scan_flow_scalar_non_spaces(self, double: bool, start_mark: Any) -> Any:
        """Inside quotes a backslash may escape a tab."""
        self._is_quoted = True
        chunks = super().scan_flow_scalar_non_spaces(double, start_mark)
        self._is_quoted = False
        return chunks

    def scan_block_scalar_indentation(self) -> Any:
        """Where spaces already indent a block's first line, a tab after them is its text."""
        first = _SPACES_THEN_TAB.match(self.buffer, self.pointer)
        if first and len(first[1]) > self.indent:
            self._seen[first.end() - 1] = "\t"
        return super().scan_block_scalar_indentation()

    def scan_block_scalar_breaks(self, indent: int) -> Any:
        """A tab that reaches past a block's indentation counts as that indentation."""
        breaks = super().scan_block_scalar_breaks(indent)
        self.column = min(self.column, indent)
        return breaks

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Sets an anchor once its value ends, so that a name may be reused and no cycle forms."""
        event, anchor = self.peek_event(), None
        if not isinstance(event, yaml.AliasEvent):
            anchor, event.anchor = event.anchor, None
        node = super().compose_node(parent, index)
        if anchor and node:
            self.anchors[anchor] = node
        return node


Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("(~|null|Null|NULL|)$"), None)
