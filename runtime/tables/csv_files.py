"""Reads CSV text. The header is the line with the names that the job needs."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ...base.errors import InputError
from .cells import Faults, Notation
from .rows import Knows, Rows, folded

MAX_ROW = 1 << 26  # characters
_HEAD_LINES = 100
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # for a file of one column, whose commas are text or decimal marks
# What may stand between a cell's quotes: in RFC 4180, and as Spark writes by default.
_DOUBLED, _ESCAPED = r'(?:[^"\r\n]|"")*', r'(?:[^"\\\r\n]|\\.)*'


class _Layout(NamedTuple):
    separator: str
    names: list[str]
    header_row: int  # counted from 1, as a spreadsheet does
    header_line: int  # its last line in the file
    is_spaced: bool  # a space follows each separator
    is_padded: bool  # and others come before it


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_spaced(rows: list[list[str]]) -> bool:
    cells = [cell for row in rows for cell in row[1:] if cell]
    return bool(cells) and all(cell.startswith(" ") for cell in cells)


def _layout(head: list[str], place: str, separators: str, knows: Knows) -> _Layout:
    def fitness(candidate: tuple[str, int, list[str]]) -> tuple[int, ...]:
        _, index, row = candidate
        known = len({folded(cell) for cell in row if knows(cell)})
        # With no known name, the header only serves the error message.
        words = 0 if known or index > 4 else sum(any(map(str.isalpha, cell)) for cell in row)
        return known, words, -index, len(row)

    def read(separator: str) -> Any:
        return csv.reader(head, delimiter=separator, skipinitialspace=True)

    candidates = [(s, i, row) for s in separators for i, row in enumerate(read(s)) if _filled(row)]
    if not candidates:
        raise InputError(f"{place}: is empty")
    separator, index, names = max(candidates, key=fitness)
    if len(names) == 1 and len(separators) > 1:
        separator = _NO_SEPARATOR
    reader = read(separator)
    for number, row in enumerate(list(islice(reader, index + 1))[:-1], 1):
        if len(row) == len(names) < 2 * _filled(row) and any(map(knows, names)):
            raise InputError(
                f"{place}: the header is row {index + 1}, and row {number} above it may be data. "
                "Remove that row, or put the header first"
            )
    line, below = reader.line_num, [row for row in reader if _filled(row)]
    plain = list(csv.reader(head, delimiter=separator))[index:]
    is_spaced = _is_spaced(plain[:1]) or _is_spaced(plain[1:])
    is_padded = is_spaced and any(name.endswith(" ") for name in names)
    if len({*map(len, below)}) == 1 and not any(_filled(row[len(names) :]) for row in below):
        names += [""] * (len(below[0]) - len(names))  # each row ends in a separator
    names = [name.strip() for name in names]
    return _Layout(separator, names, index + 1, line, is_spaced, is_padded)


def _rows_pattern(separator: str, quoted: str) -> str:
    """Matches text in which each line is one well-formed row."""
    mark = re.escape(separator)
    cell = rf'(?:"{quoted}"|[^"{mark}\r\n]*)'
    return rf"^(?:{cell}[{mark}\r\n])*{cell}$"


def _with_doubled_quotes(line: str, separator: str) -> str:
    """Rewrites a line that is well-formed only if a backslash escapes a quote."""

    def fits(quoted: str) -> bool:
        return bool(re.match(_rows_pattern(separator, quoted), line))

    def doubled(cell: re.Match[str]) -> str:
        return "\\".join(part.replace('\\"', '""') for part in cell[0].split("\\\\"))

    is_escaped = '\\"' in line and fits(_ESCAPED) and not fits(_DOUBLED)
    return re.sub(f'"{_ESCAPED}"', doubled, line) if is_escaped else line


def _by_arrow(text: str, layout: _Layout) -> Any:
    """The table, if each line is one well-formed row. Arrow is fast, but lets a quote run on."""
    if layout.is_spaced or len(layout.names) == 1 or not layout.separator.isascii():
        return None
    rows = _rows_pattern(layout.separator, _DOUBLED)
    if text[0] == "\ufeff" or ('"' in text and not pc.match_substring_regex(text, rows).as_py()):
        return None
    data, keys = text.encode(), [str(index) for index in range(len(layout.names))]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=keys),
            arrow_csv.ParseOptions(delimiter=layout.separator),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return table if len(table) == data.count(b"\n") + (text[-1] != "\n") else None


def _by_python(
    text: str, rest: Iterator[str], layout: _Layout, first: int, place: str
) -> tuple[list[list[str]], list[int], Faults, int]:
    """The rows that begin in `text`, their numbers, their faults, and the next row's number."""
    lines = [_with_doubled_quotes(x, layout.separator) for x in io.StringIO(text, newline="")]
    width, named = len(layout.names), max(at + 1 for at, name in enumerate(layout.names) if name)
    style = {"delimiter": layout.separator, "skipinitialspace": layout.is_spaced}
    reader: Any = csv.reader(chain(lines, rest), strict=True, **style)  # type: ignore[arg-type]
    rows, numbers, faults, number = list[list[str]](), list[int](), Faults(), first - 1
    while (at := reader.line_num) < len(lines):
        number += 1
        try:
            row = next(reader)
        except csv.Error as cause:
            faults[len(rows)] = 'has a stray quote. Put the cell in quotes, and write its own as ""'
            if reader.line_num > at + 1:  # where the next row begins is unknown
                raise InputError(f"{place}: row {number}: {faults[len(rows)]}") from cause
            row = lines[at].rstrip("\r\n").split(layout.separator)
        if len(row) < min(2, width) and lines[at].isspace():
            continue
        if not named <= len(row) <= width and _filled(row):
            faults.setdefault(len(rows), f"has {len(row)} cells, and the header has {width}")
        row = row if len(row) == width else (row + [""] * width)[:width]
        rows.append([cell.rstrip(" ") for cell in row] if layout.is_padded else row)
        numbers.append(number)
    return rows, numbers, faults, number + 1


def read_csv(
    lines: Iterator[str], chunk: Callable[[], str], place: str, separator: str | None, knows: Knows
) -> Iterator[Rows]:
    """`lines` and `chunk` read on in the same text, by one line and by many whole ones."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    head = list(islice(lines, _HEAD_LINES))
    layout = _layout(head, place, separator or _SEPARATORS, knows)
    names, notation, number = layout.names, Notation(layout.separator), layout.header_row + 1
    text = "".join(head[layout.header_line :]) + chunk()
    while True:
        if text and (table := _by_arrow(text, layout)) is not None:
            yield Rows(names, table.column, range(number, number + len(table)), place, notation)
            number += len(table)
        else:
            rows, numbers, faults, number = _by_python(text, lines, layout, number, place)

            def column(at: int, rows: list[list[str]] = rows) -> Any:
                return pa.array([row[at] for row in rows], pa.string())

            yield Rows(names, column, numbers, place, notation, faults)
        if not (text := chunk()):
            return
