"""An output's numbered versions, and the rules for which of them is current.

`CURRENT` alone says which is. The state file is always written before it, and stays true whether or
not `CURRENT` follows.
"""

from __future__ import annotations

import dataclasses
import datetime
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...base.errors import ConfigError, FormatError
from ...base.files import json_bytes
from ...base.urls import redacted
from ...bundle.manifest import MANIFEST, PROVENANCE
from ...formats.bundles import CURRENT, number_in
from .storage import open_store

STATE_FILE = "cellmill-state.json"
STATE_FORMAT = 1


@dataclass
class Record:
    """The last run that passed a version through the gate."""

    checksum: str  # the manifest's
    gate: str  # the key of the gate's options and data
    stages: dict[str, str]  # keys by stage
    report: str  # relative to the output
    as_of: str  # the latest date that it was converted for, if by a dated task


@dataclass
class State:
    """The contents of an output's state file."""

    last: int = 0  # the highest number so far, which stays taken when its version is pruned
    pinned: bool = False
    live: list[int] = field(default_factory=list)  # the versions in the order they became current
    held: list[str] = field(default_factory=list)  # digests of sources that no run may publish
    # Finished dated tasks by their ids, with their versions. A skipped date is here too, with 0.
    dates: dict[str, int] = field(default_factory=dict)
    records: dict[int, Record] = field(default_factory=dict)

    def before(self, current: int | None) -> list[int]:
        """The versions that a rollback goes back through, the nearest last."""
        return self.live[: self.live.index(current)] if current in self.live else self.live

    def way_back(self, current: int | None, numbers: list[int]) -> list[int]:
        """The same among these versions. Without a state file, the numbers give the order."""
        if not self.live:
            return [number for number in numbers if number < (current or 0)]
        return [number for number in self.before(current) if number in numbers]

    def skips(self, as_of: str) -> bool:
        """Whether a date or time has been given up on, by itself or with its whole day."""
        return as_of in self.dates or as_of.partition("T")[0] in self.dates


def scores_in(gate: Any) -> dict[str, float | None]:
    """The metrics of a gate's report, each under a name that says what was scored on which file."""
    metrics = gate["metrics"] if gate else []
    return {
        f"{each.get('title', each['name'])} on {each['data']}": each["value"] for each in metrics
    }


class Versions:
    """The versions and the state file of one output, local or remote."""

    def __init__(self, output: str) -> None:
        self.output = redacted(output)
        self.store = open_store(output)

    def location(self, number: int) -> str:
        return f"{self.output}/versions/{number}"

    def _read(self, name: str) -> bytes | None:
        try:
            return (self.store.root / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _read_object(self, name: str) -> dict[str, Any]:
        """A version's JSON file, or nothing if it is absent or damaged."""
        try:
            value = json.loads(self._read(name) or b"")
        except ValueError:
            return {}
        return value if isinstance(value, dict) else {}

    def current(self) -> int | None:
        """The number in CURRENT. An emptied one counts as absent."""
        data = self._read(CURRENT) or b""
        number = number_in(data)
        if number is None and data.strip():
            raise ConfigError(
                f"{self.output}/CURRENT: holds no version number, so it may not be cellmill's. "
                "Choose another output, or delete that file"
            )
        return number

    def state(self) -> State:
        data, where = self._read(STATE_FILE), f"{self.output}/{STATE_FILE}"
        if data is None:
            return State()
        try:
            values = json.loads(data)
            if (found := values.pop("format_version")) <= STATE_FORMAT:
                records = {int(n): Record(**record) for n, record in values.pop("records").items()}
                return State(**values, records=records)
        except (ValueError, TypeError, KeyError, AttributeError) as cause:
            raise FormatError(
                f"{where}: is damaged. Restore it, or delete it and lose its pin and rollbacks"
            ) from cause
        raise FormatError(
            f"{where}: has output format version {found}, and this cellmill reads up to version "
            f"{STATE_FORMAT}. Upgrade cellmill"
        )

    def save(self, state: State) -> None:
        """Writes the state file. The caller has the lock."""
        values = {"format_version": STATE_FORMAT, **dataclasses.asdict(state)}
        self.store.write(STATE_FILE, json_bytes(values))

    def names_in(self, folder: str) -> list[str]:
        try:
            return sorted(entry.name for entry in (self.store.root / folder).iterdir())
        except (FileNotFoundError, NotADirectoryError):
            return []

    def taken(self) -> list[int]:
        """The numbers in use, also by uploads and by folders that are not bundles."""
        names = self.names_in("versions")
        return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))

    def exists(self, number: int) -> bool:
        return (self.store.root / f"versions/{number}/{MANIFEST}").is_file()

    def numbers(self) -> list[int]:
        return [number for number in self.taken() if self.exists(number)]

    def date_of(self, number: int, state: State) -> str:
        """The latest date that a version was made for, or nothing if no dated task made it."""
        if record := state.records.get(number):
            return record.as_of
        return str(self.provenance(number).get("as_of", ""))  # its run has not finished

    def oldest_first(self, numbers: Iterable[int], state: State) -> list[int]:
        """Versions by the age of their models. A day that is filled in late has a high number.

        A version with no date counts as newer than all that were there when it was made.
        """
        places, latest = {}, ""
        for number in sorted(set(numbers)):
            date = self.date_of(number, state)
            latest = max(latest, date)
            places[number] = date or latest, number
        return sorted(places, key=places.__getitem__)

    def provenance(self, number: int) -> dict[str, Any]:
        return self._read_object(f"versions/{number}/{PROVENANCE}")

    def source_of(self, number: int) -> str:
        """Where a version's model came from. Older releases stored a URL with its secrets."""
        return redacted(str(self.provenance(number).get("source", "")))

    def is_intact(self, number: int) -> bool:
        try:
            self.store.check(number)
        except FormatError:
            return False
        return True

    def find(self, checksum: str) -> int | None:
        """The intact version with this manifest, if there is one."""
        records, current = self.state().records, self.current()
        for number in sorted(self.taken(), key=lambda n: (n == current, n), reverse=True):
            if number in records and records[number].checksum != checksum:
                continue
            manifest = self._read_object(f"versions/{number}/{MANIFEST}")
            if manifest.get("checksum") == checksum and self.is_intact(number):
                return number
        return None

    def add(self, bundle: Path, checksum: str, provenance: dict[str, Any]) -> int:
        def next_number() -> int:
            return 1 + max([self.state().last, self.current() or 0, *self.taken()])

        return self.store.add(bundle, provenance, next_number, lambda: self.find(checksum))

    def switch(self, state: State, number: int) -> None:
        """Makes a version current, with the outgoing one next in line. The caller has the lock."""
        current = self.current()
        earlier = [*state.before(current), *([current] if current else [])]
        state.live = [*(n for n in earlier if n != number), number]
        self._point(state, number)

    def was_current_in_turn(self, number: int, state: State, current: int | None) -> bool:
        """Whether a version was current in its turn, is still there, and was not rolled back."""
        if number not in state.before(current) or not self.exists(number):
            return False
        # One that was filled in late stands before a version that was made earlier.
        is_late = any(later < number for later in state.live[state.live.index(number) :])
        return not is_late and not self._sources([number]) & {*state.held}

    def fill_in(self, state: State, number: int) -> None:
        """Puts a late day's version where a rollback would find it, had it come on time."""
        if number not in state.live:
            order = self.oldest_first([*state.records, *state.live, number], state)
            later = order[order.index(number) :]
            place = next((i for i, n in enumerate(state.live) if n in later), len(state.live))
            state.live.insert(place, number)

    def _point(self, state: State, number: int) -> None:
        self.save(state)
        self.store.write(CURRENT, f"{number}\n".encode())

    def require(self) -> list[int]:
        """The version numbers. An output that has none is refused."""
        if numbers := self.numbers():
            return numbers
        raise ConfigError(
            f"{self.output}: has no versions. Give the output of a config that has been converted"
        )

    def _require_intact(self, number: int) -> None:
        if number not in (numbers := self.require()):
            raise ConfigError(
                f"{self.output}: has no version {number}; it has {', '.join(map(str, numbers))}"
            )
        self.store.check(number)

    def _sources(self, numbers: list[int]) -> set[str]:
        return {self.provenance(number).get("source_digest", "") for number in numbers} - {""}

    def rollback(self, number: int | None = None) -> int:
        """Makes an earlier version current, and bars runs from publishing later ones' sources."""
        numbers = self.require()
        with self.store.locked():
            state, current = self.state(), self.current()
            if number is None:
                if not (earlier := state.way_back(current, numbers)):
                    raise ConfigError(
                        f"{self.output}: no earlier version is left that was current. "
                        "See 'cellmill versions', and name one"
                    )
                number = earlier[-1]
            self._require_intact(number)
            if number == current:
                return number
            undone = state.live[state.live.index(number) + 1 :] if number in state.live else []
            order = self.oldest_first(numbers, state)
            older = order[: order.index(number)]
            undone += [n for n in numbers if n not in (*older, number) or n == current]
            state.held = sorted({*state.held} - self._sources([number]) | self._sources(undone))
            if number not in state.live:
                state.live = [*(n for n in state.before(current) if n in older), number]
            self._point(state, number)
        return number

    def promote(self, number: int) -> None:
        """Makes any version current and unbars its source. No run brings the outgoing one back."""
        numbers = self.require()
        with self.store.locked():
            self._require_intact(number)
            state, current = self.state(), self.current()
            outgoing = self._sources([current] if current else [])
            held = ({*state.held} | outgoing) - self._sources([number])
            order = self.oldest_first([*numbers, number, current or number], state)
            goes_back = order.index(number) < order.index(current or number)
            state.held = sorted(held | outgoing if goes_back else held)
            self.switch(state, number)

    def set_pinned(self, pinned: bool) -> int | None:
        """Pins or unpins the current version, and returns its number."""
        self.require()
        with self.store.locked():
            state, current = self.state(), self.current()
            if pinned and current is None:
                raise ConfigError(f"{self.output}: has no current version to pin. Promote one")
            state.pinned = pinned
            self.save(state)
        return current

    def skip(self, date: str) -> str:
        """Makes the dated tasks of a day, or of one time, count as done. It returns their date."""
        try:
            moment = datetime.datetime.fromisoformat(date)
        except ValueError:
            raise ConfigError(f"{date!r} is no date. Give one such as 2026-01-02") from None
        if moment.date() > datetime.date.today() + datetime.timedelta(1):
            raise ConfigError(f"{date} has not come yet. To keep a version current, pin it")
        if not self.names_in("reports"):
            raise ConfigError(f"{self.output}: has had no run. Give the output of a config")
        is_day = ":" not in date and "T" not in date
        as_of = (moment.date() if is_day else moment).isoformat()
        with self.store.locked():
            state = self.state()
            state.dates[as_of] = 0
            self.save(state)
        return as_of

    def gate_of(self, record: Record | None) -> Any:
        """What the gate found on a version, as its last report has it."""
        report = self._read_object(record.report.removesuffix(".html") + ".json") if record else {}
        return report.get("gate")

    def describe(self) -> list[dict[str, Any]]:
        state, current = self.state(), self.current()
        rows = []
        for number in self.oldest_first(self.require(), state):
            provenance, record = self.provenance(number), state.records.get(number)
            rows.append(
                {
                    "version": number,
                    "current": number == current,
                    "pinned": number == current and state.pinned,
                    "held": number != current and provenance.get("source_digest") in state.held,
                    "created": provenance.get("created"),
                    "date": self.date_of(number, state) or None,
                    "source": redacted(provenance.get("source", "")) or None,
                    "bundle": self.location(number),
                    "report": record and f"{self.output}/{record.report}",
                    "scores": scores_in(self.gate_of(record)),
                }
            )
        return rows
