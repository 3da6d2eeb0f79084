"""Finds a CSV file's separator and header, which differ with the program that saved it."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ...base.errors import InputError
from ...base.text import encoding_of

_HEAD_BYTES = 1 << 20
_HEAD_ROWS = 50
_DELIMITERS = ";\t|,"  # in a tie the comma loses, since it may be a decimal mark
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d(e[-+]?\d+)?\s*", re.IGNORECASE)


class Layout(NamedTuple):
    encoding: str
    delimiter: str
    names: list[str]
    header_row: int  # counted from 1, as a spreadsheet does
    header_line: int  # its last line in the file


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _guess(text: str, encoding: str, delimiter: str) -> tuple[float, Layout]:
    """The layout if this is the separator, and the share of rows that then fit it."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    rows: list[tuple[list[str], int, int]] = []
    for number, row in enumerate(reader, start=1):
        rows += [(row, number, reader.line_num)] if _filled(row) else []
        if len(rows) == _HEAD_ROWS:
            break
    widths = Counter(len(row) for row, _, _ in rows)
    width = max(widths, key=lambda each: (widths[each] * (1 + (each > 1)), each), default=0)
    fitting = [each for each in rows if len(each[0]) == width]
    # A title has one or two cells, even where the spreadsheet pads it with separators.
    fullest = max((_filled(row) for row, _, _ in fitting), default=0)
    headers = (each for each in fitting if _filled(each[0]) >= min(fullest, max(2, fullest - 1)))
    names, number, line = next(headers, ([], 0, 0))
    # One column with commas in it is no table of two, unless a header has them too.
    titles = [row for row, at, _ in rows if at < number]
    is_table = width > 1 and not (titles and _is_data(names))
    share = len(fitting) / len(rows) if is_table else 0.0
    return share, Layout(encoding, delimiter, names, number, line)


def _is_data(names: list[str]) -> bool:
    """Whether a first row is numbers, and not the 0, 1, 2 by which pandas names bare columns."""
    cells = [name.strip() for name in names if name.strip()]
    return all(map(_NUMBER.fullmatch, cells)) and cells != [*map(str, range(len(cells)))]


def layout_of(path: Path) -> Layout:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    encoding = encoding_of(head)
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head)
        guesses = [_guess(text, encoding, delimiter) for delimiter in _DELIMITERS]
    except (UnicodeDecodeError, csv.Error) as cause:
        raise InputError(f"{path}: is not CSV text ({cause}). Save it as CSV in UTF-8") from cause
    share, layout = max(guesses, key=lambda guess: guess[0])
    if not share:
        layout = guesses[0][1]  # one column, in which commas are text or decimal marks
    if not layout.names:
        raise InputError(f"{path}: is empty")
    if _is_data(layout.names):
        raise InputError(f"{path}: row {layout.header_row} holds numbers. Add a header with names")
    return layout
