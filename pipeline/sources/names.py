"""Orders exports by the dates or numbers in their names, since file times are lost in copying.

A name is a prefix, a date or number, and a suffix: `model_2026-12-22T0300_a1b2c3`. A date such as
`01-12-2026` has several readings. An export is the newest only if it is so under every reading
that fits all the names in its folder.
"""

from __future__ import annotations

import calendar
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

Order = tuple[int, ...]

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, month in enumerate(_MONTHS.split(), start=1)
    for spelling in (month, month[:4], month[:3])
}
_YEARLESS = ("dm", "md")
_YEAR, _PART, _GAP = r"(?:19|20)\d\d", r"\d\d?", r"[-_.,: ]*"
_MONTH = f"(?<![a-z])(?:{'|'.join(sorted(_MONTH_NUMBERS, key=len, reverse=True))})(?![a-z])"
_DAY = rf"{_PART}(?:st|nd|rd|th)?"
_RECENT = "20(?:1[5-9]|[2-5]\\d)"  # so that a count of steps is not taken for a date
_TIME = r"(?=(?:\d{4}|\d{6})?(?!\d))"  # may follow a compact date with no separator
# A date's spellings, each with the orders in which its parts may stand.
_DATES = [
    (re.compile(rf"(?<!\d){pattern}"), orders)
    for pattern, orders in [
        (rf"({_YEAR})[-_. ]({_PART})[-_. ]({_PART})(?!\d)", ["ymd"]),
        (rf"({_PART})[-_. ]({_PART})[-_. ]({_YEAR})(?!\d)", ["dmy", "mdy"]),
        (rf"({_YEAR}){_GAP}({_MONTH}){_GAP}({_DAY})(?!\d)", ["ymd"]),
        (rf"({_DAY}){_GAP}({_MONTH}){_GAP}({_YEAR})(?!\d)", ["dmy"]),
        (rf"({_PART}){_GAP}({_MONTH}){_GAP}({_PART})(?!\d)", ["dmy", "ymd"]),
        (rf"({_MONTH}){_GAP}({_DAY}){_GAP}({_YEAR}|(?<!\d)\d\d)(?!\d)", ["mdy"]),
        (rf"({_RECENT})(0[1-9]|1[0-2])([0-3]\d){_TIME}", ["ymd"]),
        (rf"([0-3]\d)([0-3]\d)({_RECENT}){_TIME}", ["dmy", "mdy"]),
        (rf"({_RECENT}){_GAP}({_MONTH})", ["ym"]),
        (rf"({_MONTH}|(?<!\d[-_.])(?:0?[1-9]|1[0-2])(?=[-_.])){_GAP}({_RECENT})(?!\d)", ["my"]),
    ]
]
# These may also be plain numbers: 30-11-26, 301126, 30-11 and 3011.
_SHORT_DATE = re.compile(r"(?<!\d)(?=((\d\d?)[-_.](\d\d?)[-_.](\d\d)|(\d\d)(\d\d)(\d\d))(?!\d))")
_NO_YEAR = re.compile(rf"(?:({_MONTH}){_GAP}({_DAY})|({_DAY}){_GAP}({_MONTH}))(?!\d)")
_TWO_PARTS = re.compile(r"(\d\d?)[-_.](\d\d?)|(\d\d)(\d\d)")
_COMMIT = re.compile(r"(?<![a-z0-9])(?=[a-f]*\d)(?=\d*[a-f])g?[0-9a-f]{6,64}(?![a-z0-9])")
_NUMBERS = re.compile(r"\d+(?:[-_.:t ]+\d+(?![a-su-y\d]))*z?")
# After a date: a time or a counter. Seven or eight digits are a commit that has no letter.
_AFTER_DATE = re.compile(
    r"((?:[-_.:t ]*(?!\d{7,8}(?!\d))\d+(?:[hms](?![a-z]))?)*)[-_ ]?(am|pm|z|utc)?(?![a-z0-9])|()()"
)
_ATTEMPT = re.compile(
    r"[-_. ]*(?<![a-z0-9])(?:re-?(?:try|run|do|train)|(?:hot)?fix(?:ed)?"
    r"|(?:try|attempt|take|rev|r|v)(?=[-_. ]?\d))[-_. ]?(\d*)$"
)


class _Name(NamedTuple):
    family: tuple[str, bool]  # the prefix, and whether it has a date. Only relatives have an order.
    orders: dict[str, Order]  # by reading
    suffix: str


def _numbers(text: str) -> Order:
    return tuple(map(int, re.findall(r"\d+", text)))


def _date(parts: Iterable[str | None], order: str) -> Order | None:
    """The year, month and day, if the parts make a date in this order. No year is the year 2000."""
    values = {"y": 2000, "d": 1} | {
        letter: _MONTH_NUMBERS.get(part) or _numbers(part)[0]
        for letter, part in zip(order, filter(None, parts), strict=True)
    }
    year, month, day = values["y"], values["m"], values["d"]
    if year < 100 and not re.fullmatch(_RECENT, str(year := year + 2000)):
        return None
    if not 1 <= month <= 12:
        return None
    # With the year first, the last part may count builds, as in 2026.10.0.
    is_day = order == "ymd" or 1 <= day <= calendar.monthrange(year, month)[1]
    return (year, month, day) if is_day else None


def _time(text: str, half: str | None) -> Order:
    """The numbers after a date, with 0300 as hours and minutes where it can only be a time."""
    compact = re.match(r"t?(\d\d)(\d\d)(\d\d)?(?!\d)", text.lstrip("-_. ") if half else text)
    numbers = _numbers(compact.expand(r"\1 \2 \3") if compact else text)
    if half in ("am", "pm") and numbers:
        return (numbers[0] % 12 + 12 * (half == "pm"), *numbers[1:])
    return numbers


def _plainness(match: re.Match[str]) -> tuple[int, bool, int, int]:
    """Ranks the ways to find a date in a name such as v2_30-11-2026_03-00, the highest first."""
    separators = {*re.findall("[-_.]", match[0])}
    has_year = any(re.fullmatch(_YEAR, part) for part in match.groups())
    return len(match.groups()), has_year, -len(separators), -match.start()


def _dated(stem: str) -> _Name | None:
    found = {match: orders for pattern, orders in _DATES if (match := pattern.search(stem))}
    if not found:
        return None
    orders = found[match := max(found, key=_plainness)]
    before, after = _COMMIT.sub("", stem[: match.start()]), stem[match.end() :]
    rest = _AFTER_DATE.match(after)
    assert rest
    time, counters = _time(rest[1] or "", rest[2]), _numbers(before)
    readings = {}
    for order in orders:
        if date := _date(match.groups(), order):
            # A spelling with one order reads the same whatever the other names need.
            for reading in [order] if len(orders) > 1 else ["ymd", "dmy", "mdy"]:
                readings[reading] = (*date, *time, -1, *counters)
                readings[f"{reading} after the prefix"] = (*counters, *date, *time)
    return _Name((re.sub(r"\d+", "0", before), True), readings, after[rest.end() :])


def _numbered(stem: str) -> _Name:
    visible = _COMMIT.sub(lambda commit: "#" * len(commit[0]), stem)
    if not (match := _NUMBERS.search(visible)):
        return _Name(("#", False), {"number": ()}, stem)
    prefix, readings = visible[: match.start()].replace("#", ""), {"number": _numbers(match[0])}
    for short in _SHORT_DATE.finditer(run := match[0]):
        before, after = _numbers(run[: short.start()]), _numbers(run[short.end(1) :])
        for order in ("dmy", "mdy") * (bool(before) or not prefix.endswith("v")):
            if date := _date(short.groups()[1:], order):
                readings[f"{order} after {len(before)}"] = (*before, *date, *after)
    if (pair := _TWO_PARTS.fullmatch(run)) and not prefix.endswith("v"):
        readings |= {o: date for o in _YEARLESS if (date := _date(pair.groups(), o))}
    if (named := _NO_YEAR.search(stem)) and (
        d := _date(named.groups(), "md" if named[1] else "dm")
    ):
        rest = _numbers(stem[named.end() :])
        return _Name((stem[: named.start()], False), {"md": (*d, *rest)}, "")
    return _Name((prefix, False), readings, stem[match.end() :])


class ExportOrder:
    """What the names of one folder's exports say about their ages."""

    def __init__(self, stems: dict[str, str]) -> None:
        """`stems` has each export's name without its file suffix, by its whole name."""
        lowered = {name: stem.lower() for name, stem in stems.items()}
        self._names = {name: _dated(stem) or _numbered(stem) for name, stem in lowered.items()}
        self._readings: dict[tuple[str, bool], set[str]] = {}
        for family, members in self._families(stems).items():
            orders = [self._names[name].orders for name in members]
            fitting = self._readings[family] = set.intersection(*map(set, orders))
            for reading in fitting.intersection(_YEARLESS):
                months = [each[reading][1] for each in orders]
                if max(months) - min(months) >= 6:  # New Year may lie between them
                    fitting.clear()

    def _families(self, names: Iterable[str]) -> dict[tuple[str, bool], list[str]]:
        families = defaultdict(list)
        for name in names:
            families[self._names[name].family].append(name)
        return families

    def newest(self, names: Collection[str]) -> list[str]:
        """Those of these names that may be the newest: one, unless the names do not tell."""
        found = set()
        for family, members in self._families(names).items():
            for reading in self._readings[family]:
                last = max(self._names[name].orders[reading] for name in members)
                equals = [name for name in members if self._names[name].orders[reading] == last]
                found.update(self._last_attempts(equals))
            if not self._readings[family]:
                found.update(members)
        return sorted(found)

    def _last_attempts(self, equals: list[str]) -> list[str]:
        """Of names with one date or number, leaves out those that a `-retry` or `-v2` follows."""
        attempts: dict[str, tuple[str, int]] = {}
        for name in equals:
            suffix = self._names[name].suffix
            again = _ATTEMPT.search(suffix)
            attempts[name] = (suffix[: again.start()], int(again[1] or 1)) if again else (suffix, 0)
        return [
            name
            for name, (base, number) in attempts.items()
            if not any(base == other and later > number for other, later in attempts.values())
        ]
