"""A served model: follows its folder, loads what its policy wants, and says how each version is.

One thread calls `refresh`. It replaces what requests read, and never changes it in place.
"""

from __future__ import annotations

import gc
import logging
import math
import threading
import time
from collections.abc import Hashable
from typing import NamedTuple

from ...base.errors import CellmillError, ConfigError, ModelError, SourceNotReadyError
from ...base.failures import as_cellmill_error
from ...bundle.manifest import MANIFEST
from ...runtime.model import locate
from ...runtime.remote import cache_root
from ..config import ModelConfig, Settings
from ..errors import RequestError
from ..metrics import Histogram
from .converter import Converter
from .servable import Servable
from .sources import Offer, Place, look, place_of, stamp_of

_ENDED_VERSIONS_SHOWN = 10
_RETRY_SECONDS = 60
# An export is converted once its files have stayed as they are for this long.
_SETTLE_SECONDS = 0.2

_log = logging.getLogger(__name__)


class VersionStatus(NamedTuple):
    state: str  # LOADING, AVAILABLE or END
    error: str = ""


class _Failure(NamedTuple):
    stamp: Hashable
    wait: float
    retry_at: float


class ServedModel:
    def __init__(self, config: ModelConfig, settings: Settings, batches: Histogram) -> None:
        self.config, self._settings, self._batches = config, settings, batches
        self.default: Servable | None = None
        self.failures = 0
        self.error: CellmillError | None = None  # the last one of a bundle, or of `--set`
        self.stopped = threading.Event()
        self._servables: dict[int, Servable] = {}
        self._statuses: dict[int, VersionStatus] = {}
        self._stamps: dict[int, Hashable] = {}
        self._failed: dict[int, _Failure] = {}
        self._converter = Converter(config.location, settings.changes, self.stopped)
        self._complaint = ""
        self._has_converted = self._has_unloaded = False

    def number_of(self, label: str) -> int:
        if (number := self.config.labels.get(label)) is None:
            raise RequestError(f"Unrecognized servable version label: {label}")
        return number

    def servable(self, number: int | None) -> Servable | None:
        return self.default if number is None else self._servables.get(number)

    def statuses(self) -> dict[int, VersionStatus]:
        """The default version first, since many clients read no further; then the newest."""
        statuses, default = self._statuses, self.default
        first = default and default.number
        return {n: statuses[n] for n in sorted(statuses, key=lambda n: (n != first, -n))}

    def refresh(self) -> None:
        """Loads and unloads what the folder now calls for. Whatever fails, it serves on."""
        config = self.config
        try:
            only_current = config.newest == 1 and not config.specific and not config.labels
            offer = look(place_of(config.location), only_current=only_current)
            self._follow(config, offer)
            if (self.default is None or not offer.places) and not self.stopped.is_set():
                self._complain(f"waiting for a version in {config.location}")
            elif self._settings.changes and not offer.are_exports:
                self._complain("is converted already, so --set does nothing")
            else:
                self._complain("")
        except Exception as cause:
            self.error = as_cellmill_error(cause)
            self._complain(str(self.error))
        if self._has_unloaded:
            self._has_unloaded = False
            gc.collect()  # weights and native code are large, but count as few objects

    def _complain(self, problem: str) -> None:
        if problem and problem != self._complaint:
            _log.warning("%s: %s", self.config.name, problem)
        self._complaint = problem

    def _follow(self, config: ModelConfig, offer: Offer) -> None:
        numbers = sorted(offer.places, reverse=True)
        count = None if config.specific else config.newest
        if config.specific:
            numbers = [number for number in numbers if number in config.specific]
        elif offer.current is not None:
            # Later versions were withheld or rolled back. Only a request by number gets them.
            later = [number for number in numbers if number > offer.current]
            numbers = numbers[len(later) :][:count] + (later if count is None else [])
        good: list[int] = []
        for number in numbers:
            if len(good) != count and self._ensure(number, offer):
                good.append(number)
                if len(good) == 1:
                    self._choose_default(number, offer, config)
        labelled = [n for n in config.labels.values() if n in offer.places]
        wanted = {*good, *(number for number in labelled if self._ensure(number, offer))}
        for number, servable in self._servables.items():
            if number not in wanted and servable is not self.default:
                self._unload(number)
        self._failed = {n: failure for n, failure in self._failed.items() if n in offer.places}
        if self._has_converted:
            self._has_converted = False
            self._converter.prune(len(self._servables))

    def _choose_default(self, best: int, offer: Offer, config: ModelConfig) -> None:
        if offer.current is not None and not config.specific and best != offer.current:
            return  # the current version failed, so the one that was current stays
        if self.default is not self._servables[best]:
            self.default = self._servables[best]
            _log.info("%s: serving version %d", config.name, best)

    def _ensure(self, number: int, offer: Offer) -> bool:
        """Loads a version unless that was tried on the same files. Says whether it is loaded."""
        place = offer.places[number]
        stamp = stamp_of(place, whole=offer.are_exports)
        is_loaded, failure = number in self._servables, self._failed.get(number)
        if self.stopped.is_set() or (is_loaded and stamp in (None, self._stamps[number])):
            return is_loaded
        if failure and failure.stamp == stamp and time.monotonic() < failure.retry_at:
            return is_loaded
        if not is_loaded and (failure is None or failure.stamp != stamp):
            self._set_status(number, VersionStatus("LOADING"))
        try:
            if offer.are_exports and not (place / MANIFEST).is_file():
                self._load_export(number, place, stamp)
            else:
                self._load(number, str(place), stamp)
        except Exception as cause:
            _log.debug("", exc_info=True)
            self._note_failure(number, stamp, as_cellmill_error(cause), offer)
        return number in self._servables

    def _load_export(self, number: int, place: Place, stamp: Hashable) -> None:
        self.stopped.wait(_SETTLE_SECONDS)
        if not stamp or stamp_of(place, whole=True) != stamp:
            raise SourceNotReadyError(f"{place}: is still being written")
        _log.info("%s: converting version %d", self.config.name, number)
        folder = self._converter.convert(str(place))
        self._has_converted = True
        self._load(number, str(folder), stamp)

    def _load(self, number: int, location: str, stamp: Hashable) -> None:
        name = self.config.name
        servable = Servable(name, number, locate(location), self._settings, self._batches)
        self._has_unloaded |= number in self._servables
        self._servables = {**self._servables, number: servable}
        if self.default is not None and self.default.number == number:
            self.default = servable
        self._stamps[number] = stamp
        self._failed.pop(number, None)
        self._set_status(number, VersionStatus("AVAILABLE"))

    def _note_failure(
        self, number: int, stamp: Hashable, error: CellmillError, offer: Offer
    ) -> None:
        if self.stopped.is_set():
            return
        is_verdict = offer.are_exports and isinstance(error, ModelError | ConfigError)
        # A bundle is tried again soon, as its stamp does not show that a damaged file was mended.
        earlier = self._failed.get(number)
        wait = min(2 * earlier.wait, _RETRY_SECONDS) if earlier else 0.5
        if offer.are_exports:
            wait = math.inf if is_verdict else _RETRY_SECONDS
        if not offer.are_exports or isinstance(error, ConfigError):
            self.error = error
        self._failed[number] = _Failure(stamp, wait, time.monotonic() + wait)
        # Clients see the status, and need not learn the server's folders.
        message = str(error).replace(self.config.location, self.config.name)
        message = message.replace(str(cache_root()), "cache")
        status = VersionStatus("AVAILABLE" if number in self._servables else "END", message)
        if self._statuses.get(number) != status:
            self.failures += not isinstance(error, SourceNotReadyError)
            _log.warning("%s: version %d was not loaded: %s", self.config.name, number, error)
            self._set_status(number, status)

    def _unload(self, number: int) -> None:
        self._servables = {n: each for n, each in self._servables.items() if n != number}
        del self._stamps[number]
        self._has_unloaded = True
        self._set_status(number, VersionStatus("END"))

    def _set_status(self, number: int, status: VersionStatus) -> None:
        statuses = {n: each for n, each in self._statuses.items() if n != number}
        statuses[number] = status
        ended = [n for n, each in statuses.items() if each.state == "END"]
        for old in ended[:-_ENDED_VERSIONS_SHOWN]:
            del statuses[old]
        self._statuses = statuses
