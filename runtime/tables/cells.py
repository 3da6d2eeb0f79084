"""Turns a column's cells into an array of the type that a model takes."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...graph import dtypes
from ...graph.dtypes import Array

Faults = dict[int, str]  # why a row cannot be scored, by its place in the batch

_PLAIN = r"^-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
_LIKE_THOUSANDS = r"^\s*[-+−]?[1-9]\d{0,2}[%s]\d{3}\s*$"
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}([.,'’ \xa0\u202f])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,]\d+)?")
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n")
_WORDS = {
    **dict.fromkeys(_MISSING),
    **{"true": "1", "false": "0", "yes": "1", "no": "0"},
    **{word: word for word in ("inf", "-inf", "infinity", "-infinity")},
}
_ROUNDED_FROM = 1e11  # spreadsheets save longer whole numbers as 1.23457E+11


class Converted(NamedTuple):
    values: Array  # with NaN, "" or 0 in the gaps
    gaps: Array  # of the same shape
    faults: Faults


def is_kind(cells: Any, *kinds: str) -> bool:
    return any(getattr(pa.types, f"is_{kind}")(cells.type) for kind in kinds)


def is_text(cells: Any) -> bool:
    return is_kind(cells, "string", "large_string", "string_view", "binary", "large_binary")


def is_list(cells: Any) -> bool:
    return is_kind(cells, "list", "large_list", "fixed_size_list")


def any_in_row(flags: Array) -> Array:
    return np.asarray(flags.any(tuple(range(1, flags.ndim))))


def _mask(flags: Any) -> Array:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def _matches(cells: Any, pattern: str) -> Array:
    return _mask(pc.match_substring_regex(cells, pattern))


def _respelt(cell: str) -> str | None:
    """A number in the plain notation, or None for a gap."""
    text = cell.lower().removeprefix("+").replace("\u2212", "-")
    if text in _WORDS:
        return _WORDS[text]
    if not re.match(_PLAIN, text.replace(",", ".")) and (grouped := _GROUPED.fullmatch(text)):
        text = text.replace(grouped[1], "")
    if not re.match(_PLAIN, text := text.replace(",", ".")):
        raise ValueError(f"{cell[:40]!r} is not a number")
    return text


@dataclass
class Notation:
    """How one file writes numbers. It decides whether `1.032` and `1,032` can be decimals."""

    separator: str = ""  # if the file is CSV
    marks: set[str] = field(default_factory=set)  # those that some cell has shown to be decimal

    def observe(self, cells: Any) -> None:
        for mark in {".", ","} - self.marks if is_kind(cells, "string", "large_string") else ():
            marked = cells.filter(pc.match_substring(cells, mark))
            is_number = _matches(marked, rf"^[^{mark}]*[{mark}]\d+([eE][-+]?\d+)?\s*$")
            if (is_number & ~_matches(marked, _LIKE_THOUSANDS % mark)).any():
                self.marks.add(mark)

    def _is_decimal(self, mark: str, cells: Any) -> bool:
        if self.marks or mark != ("," if self.separator == ";" else "."):
            return self.marks == {mark}
        # The usual mark is doubted beside whole numbers, as in 987 and 1,032.
        return self.separator in ("", ",") or not _matches(cells, r"^\s*-?\d{1,3}\s*$").any()

    def parse(self, cells: Any, kinds: list[Any]) -> tuple[Any, Faults]:
        """Text as numbers of the first of these types that holds them all, or as plain text."""
        doubted = "".join(mark for mark in ".," if not self._is_decimal(mark, cells))
        if "." not in doubted or not _mask(pc.match_substring(cells, ".")).any():
            with contextlib.suppress(pa.ArrowInvalid):
                return cells.cast(kinds[0]), {}
        cells = pc.utf8_trim_whitespace(cells)
        text, unclear = (
            pc.replace_substring(cells, ",", "."),
            _matches(cells, _LIKE_THOUSANDS % doubted),
        )
        odd = (unclear | ~_matches(text, _PLAIN)) & _mask(cells.is_valid())
        faults: Faults = {}
        respelt: list[str | None] = []
        for place, cell in zip(
            np.flatnonzero(odd).tolist(), cells.filter(odd).to_pylist(), strict=True
        ):
            try:
                if unclear[place]:
                    raise ValueError(
                        f"{cell!r} is unclear: its mark may be decimal, or separate thousands. "
                        "Save the file with one decimal mark and no thousands separators"
                    )
                respelt.append(_respelt(cell))
            except ValueError as fault:
                faults[place] = str(fault)
                respelt.append("0")
        text = pc.replace_with_mask(text, odd, pa.array(respelt, pa.string()))
        for kind in kinds:
            with contextlib.suppress(pa.ArrowInvalid):
                return text.cast(kind), faults
        return text, faults


def holds_numbers(cells: Any) -> bool:
    """Whether a column is numeric. Of text, most cells decide, so that a bad one is reported."""
    while is_list(cells):
        cells = cells.flatten()
    if not is_text(cells):
        return is_kind(cells, "integer", "floating", "decimal", "boolean", "null")
    sample = cells[:1000].drop_null().cast(pa.string())
    return 2 * len(Notation(marks={"."}).parse(sample, [pa.float64()])[1]) < len(sample)


def _whole(text: str) -> float:
    """A number in the plain notation, exactly if it is whole. NaN if it may have been rounded."""
    if digits := re.fullmatch(r"(-?\d{1,20})(\.0*)?", text):
        return int(digits[1])
    return float(text) if abs(float(text)) < _ROUNDED_FROM else np.nan


def _numbers(cells: Any, dtype: str, notation: Notation) -> Converted:
    target = dtypes.to_numpy(dtype)
    is_exact, faults, written = target.kind in "iub", Faults(), cells
    if is_text(cells) or is_kind(cells, "decimal", "null"):
        kinds = [pa.int64(), pa.uint64()] if is_exact else [pa.float64()]
        cells, faults = (notation if is_text(cells) else Notation()).parse(
            cells.cast(pa.string()), kinds
        )
    elif is_kind(cells, "boolean"):
        cells = cells.cast(pa.int8())
    elif not is_kind(cells, "integer", "floating"):
        raise ValueError(f"holds {cells.type} values, but must hold numbers")
    if is_text(cells):
        gaps = _mask(cells.is_null())
        values = np.array([_whole(text or "0") for text in cells.to_pylist()], object)
    else:
        gaps = _mask(cells.is_null(nan_is_null=True))
        values = (pc.if_else(gaps, 0, cells) if is_exact and gaps.any() else cells).to_numpy(False)
    with np.errstate(all="ignore"):
        if is_exact:
            low, high = (0, 1) if dtype == "bool" else (np.iinfo(target).min, np.iinfo(target).max)
            unfit = ~((values >= low) & (values <= high) & (values % 1 == 0))
            if values.dtype.kind == "f":  # as pandas makes of whole numbers with a gap
                unfit |= abs(values) > 2.0 ** (np.finfo(values.dtype).nmant + 1) - 1
            result = np.where(unfit, 0, values).astype(target)
        else:
            result = values.astype(target)
            unfit = np.isinf(result) & ~np.isinf(values)
    for place in np.flatnonzero(unfit).tolist():
        faults[place] = f"holds {str(written[place])[:40]}, which does not fit {dtype} exactly"
    return Converted(result, gaps, faults)


def _strings(cells: Any) -> Converted:
    if cells.null_count == len(cells):
        cells = pa.nulls(len(cells), pa.string())
    elif is_kind(cells, "integer"):
        cells = cells.cast(pa.string())
    elif not is_text(cells):
        raise ValueError(f"holds {cells.type} values, but must hold text")
    cells = cells.cast(pa.large_binary()).fill_null(b"")
    return Converted(np.array(cells.to_numpy(False), object), _mask(pc.equal(cells, b"")), {})


def convert(cells: Any, dtype: str, notation: Notation, sizes: Collection[Any] = ()) -> Converted:
    """A row for each cell. Lists add an axis: of one of `sizes`, or else of their usual length."""
    if not is_list(cells):
        return _strings(cells) if dtype == "string" else _numbers(cells, dtype, notation)
    lengths = pc.list_value_length(cells).fill_null(-1).to_numpy()
    counts = dict(zip(*np.unique(lengths[lengths >= 0], return_counts=True), strict=True))
    size = int(max(counts, key=lambda each: (int(each) in sizes, counts[each]), default=1))
    places, flat = np.flatnonzero(lengths == size), cells.filter(lengths == size).flatten()
    if len(places) < len(cells):  # a list that is null, or of another length, becomes all gaps
        index = (np.cumsum(lengths == size)[:, None] - 1) * size + np.arange(size)
        flat = flat.take(pa.array(index.ravel(), mask=np.repeat(lengths != size, size)))
    values, gaps, inner = convert(flat, dtype, notation, sizes)
    faults = {place // size: fault for place, fault in inner.items()}
    for place in np.flatnonzero((lengths != size) & (lengths >= 0)).tolist():
        faults[place] = f"has {lengths[place]} values, but other rows have {size}"
    shape = (len(cells), size, *values.shape[1:])
    return Converted(values.reshape(shape), gaps.reshape(shape), faults)
