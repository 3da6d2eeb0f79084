"""A model's folder or URL: finds a local bundle for each version, by converting or fetching it."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...base.atomic import writing
from ...base.errors import CellmillError, ConfigError, FormatError, ModelError, SourceNotReadyError
from ...base.failures import as_cellmill_error
from ...base.files import file_digest, json_bytes, read_json
from ...bundle.manifest import MANIFEST
from ...runtime.model import locate
from ...runtime.remote import RemotePath
from ..config import place_of
from .converter import Converter
from .sources import Offer, Place, look, stamp_of

_RETRY_SECONDS = 60
# An export is converted once its files have stayed as they are for this long.
_SETTLE_SECONDS = 0.2
# The files of remote versions are checked for changes at the rate of one version in this time.
_REMOTE_CHECK_SECONDS = 10

_log = logging.getLogger(__name__)


@dataclass
class Found:
    """What came of the last attempt at one version."""

    stamp: Hashable = None  # of its files at that attempt
    folder: Path | None = None  # the bundle, perhaps of an earlier attempt
    digest: str = ""  # of that bundle's manifest
    error: CellmillError | None = None
    wait: float = 0.25  # doubles with each failure
    retry_at: float = 0  # when to try again, though the files are the same
    check_at: float = 0  # when to look at the files again


class BasePath:
    def __init__(
        self, name: str, location: str, changes: Sequence[str], stopped: threading.Event
    ) -> None:
        self.offer = Offer({})
        self.found: dict[int, Found] = {}
        self._name, self._root, self._stopped = name, place_of(location), stopped
        self._converter = Converter(location, changes, stopped)
        self._is_remote = isinstance(self._root, RemotePath)
        self._is_reachable = self._has_converted = False
        # What was served is noted in the cache where a restart needs it.
        self._has_notes = self._is_remote or self._converter.compares
        self._notes_file = self._converter.output.with_suffix(".json")
        self._notes: object = None

    def recall(self) -> None:
        """Offers what was last served, until the folder can be read."""
        with contextlib.suppress(FormatError, OSError):
            notes = read_json(self._notes_file)
            for number, folder in notes["bundles"].items():
                digest = file_digest(Path(folder, MANIFEST))
                self.found[int(number)] = Found(None, Path(folder), digest)
            if self._is_remote:
                self.offer = Offer(dict.fromkeys(self.found, self._root), notes["current"])

    def look(self, loaded: Collection[int], *, only_current: bool) -> None:
        """Renews `offer`. If the folder is empty or cannot be read, this raises, and it stays."""
        self._is_reachable = False
        offer = look(self._root, only_current=only_current, had_exports=self.offer.are_exports)
        if not offer.places:
            raise SourceNotReadyError(f"waiting for a version in {self._root}")
        self.offer, self._is_reachable = offer, True
        self.found = {n: x for n, x in self.found.items() if n in offer.places or n in loaded}

    def find(self, number: int) -> Found:
        """Fetches or converts a version on offer, unless that was tried on the same files."""
        found, now = self.found.setdefault(number, Found()), time.monotonic()
        # The cache drops old bundles, and a new worker needs the files.
        is_dropped = not found.error and not (found.folder and found.folder.is_dir())
        if not self._is_reachable or self._stopped.is_set():
            return found
        if now < found.check_at and not is_dropped:
            return found
        try:
            place = self.offer.places[number]
            stamp = stamp_of(place, whole=self.offer.are_exports)
            is_same = found.folder is not None and not found.error and stamp in (None, found.stamp)
            has_failed = found.error and stamp == found.stamp and now < found.retry_at
            if not has_failed and (is_dropped or not is_same):
                found.stamp = stamp
                folder = self._bundle(number, place, stamp, has_passed=is_same)
                found.digest = file_digest(folder / MANIFEST)
                found.folder, found.error = folder, None
        except Exception as cause:
            _log.debug("", exc_info=True)
            self.fail(number, as_cellmill_error(cause))
        if self._is_remote:
            pause = found.wait if found.error else _REMOTE_CHECK_SECONDS * len(self.found)
            found.check_at = time.monotonic() + pause
        return found

    def fail(self, number: int, error: CellmillError) -> None:
        found = self.found[number]
        found.wait = wait = min(2 * found.wait, _RETRY_SECONDS)
        # A bundle is tried again soon, as its stamp does not show that a damaged file was mended.
        if self.offer.are_exports:
            wait = math.inf if isinstance(error, ModelError | ConfigError) else _RETRY_SECONDS
        found.error, found.retry_at = error.with_traceback(None), time.monotonic() + wait
        found.check_at = min(found.check_at, time.monotonic() + found.wait)

    def _bundle(self, number: int, place: Place, stamp: Hashable, *, has_passed: bool) -> Path:
        converter = self._converter
        if not self.offer.are_exports or (place / MANIFEST).is_file():
            if converter.changes:
                _log.warning("%s: is converted already, so --set does nothing", place)
            return locate(os.fspath(place))
        baseline = self._baseline(number) if converter.compares and not has_passed else None
        self._stopped.wait(_SETTLE_SECONDS)
        if not stamp or stamp_of(place, whole=True) != stamp:
            raise SourceNotReadyError(f"{place}: is still being written")
        _log.info("%s: converting version %d", self._name, number)
        folder = converter.convert(os.fspath(place), baseline)
        self._has_converted = True
        return folder

    def _baseline(self, number: int) -> Path | None:
        """The bundle of the last export up to this one that passed the gate.

        Those with no verdict are judged first, oldest first. So a server that starts with an empty
        cache refuses what one that saw each export arrive would have.
        """
        passed = sorted(n for n, found in self.found.items() if n <= number and found.folder)
        start = max(filter(self.offer.places.__contains__, passed), default=0)
        for earlier in sorted(self.offer.places):
            if start <= earlier < number and self.find(earlier).folder:
                passed.append(earlier)
        # One that was removed, as in a rollback, counts only if no other is left.
        for best in sorted(passed, key=lambda n: (n in self.offer.places, n), reverse=True):
            folder = self.found[best].folder
            if folder and folder.is_dir() and folder.is_relative_to(self._converter.output):
                return folder
        return None

    def note_served(self, loaded: Collection[int], default: int | None) -> None:
        """Tidies the cache, and notes these versions for `recall`."""
        if self._has_converted:
            self._has_converted = False
            self._converter.prune(len(loaded))
        bundles = {str(number): str(self.found[number].folder) for number in loaded}
        notes = {"current": default if self.offer.current else None, "bundles": bundles}
        if self._has_notes and loaded and notes != self._notes:
            self._notes_file.parent.mkdir(parents=True, exist_ok=True)
            with writing(self._notes_file) as file:
                file.write(json_bytes(notes))
            self._notes = notes
