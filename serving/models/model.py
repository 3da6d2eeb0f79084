"""Follows one model: loads what its policy, labels and folder call for, and reports how it is."""

from __future__ import annotations

import itertools
import logging
import threading
from collections import deque

from ...base.errors import CellmillError, ConfigError, ModelError, SourceNotReadyError
from ...base.failures import as_cellmill_error
from ...base.urls import redacted
from ...runtime.remote import cache_root
from ..config import ModelConfig, Settings
from .base_path import BasePath
from .state import Build, Loader, ModelState, VersionStatus

_ENDED_VERSIONS_SHOWN = 10
# At the start, a store that is silent for this long is taken to be down, if the cache can serve.
_PATIENCE_SECONDS = 5
# So many refused exports end a round. The older ones wait for the next, and do not delay the start.
_REFUSALS_AT_ONCE = 3
_OWNERS = itertools.count()

_log = logging.getLogger(__name__)


class ServedModel:
    """One thread calls `refresh`. Another may replace `config`, set `stopped` or `remove` it."""

    def __init__(self, config: ModelConfig, settings: Settings, loader: Loader) -> None:
        self.config = self._applied = config
        self.state = ModelState({}, None, {}, {}, {}, False, 0)  # the last that was published
        self.started, self.stopped = threading.Event(), threading.Event()
        self._settings, self._loader, self._owner = settings, loader, next(_OWNERS)
        self._held: set[Build] = set()  # all that the loader has
        self._complaints: set[str] = set()
        self._failures, self._switching = 0, threading.Lock()
        self._open(config)
        loader.switch(config.name, self.state)

    def _open(self, config: ModelConfig) -> None:
        changes = (*self._settings.changes, *config.changes)
        self._base = BasePath(config.name, config.location, changes, self.stopped)
        self._base.recall()
        self._builds: dict[int, Build] = {}
        self._default: int | None = None
        self._loading: int | None = None
        self._ended: deque[int] = deque(maxlen=_ENDED_VERSIONS_SHOWN)
        self._problem: CellmillError | None = None  # of the folder
        # The versions of an earlier base path answer until this one is ready.
        self._is_moving = self.state.default is not None

    @property
    def fault(self) -> CellmillError | None:
        """Why there is no version, if waiting will not help: a damaged bundle or a bad key."""
        errors = [found.error for found in list(self._base.found.values())]
        if self._base.offer.are_exports:
            errors = [error for error in errors if isinstance(error, ConfigError)]
        faults = (e for e in (self._problem, *errors) if isinstance(e, ConfigError | ModelError))
        return next(faults, None) if self._default is None else None

    def refresh(self) -> None:
        """Loads and unloads what is now called for. Whatever fails, it serves on."""
        config, old = self.config, self._applied
        if (config.location, config.changes) != (old.location, old.changes):
            self._open(config)
        self._applied = config
        try:
            self._look()
            self._follow()
            pins = config.specific
            if self._default is not None or (pins and self.state.default not in pins):
                self._is_moving = False
            self._publish()
            self._base.note_served(self._builds, self._default)
        except Exception as cause:
            _log.debug("", exc_info=True)
            self._problem = as_cellmill_error(cause)
        if not self.stopped.is_set():
            self._complain()
            self._publish()
        self.started.set()

    def remove(self) -> None:
        with self._switching:
            self.stopped.set()
            self._loader.switch(self.config.name, None)

    def close(self) -> None:
        self._loader.unload(self._held)

    def _look(self) -> None:
        config, patience = self._applied, None
        if not self.started.is_set() and self._base.offer.places:
            self._follow()
            self._publish()
            (patience := threading.Timer(_PATIENCE_SECONDS, self.started.set)).start()
        try:
            only_current = config.newest == 1 and not config.specific and not config.labels
            self._base.look(self._builds, only_current=only_current)
            self._problem = None
        except Exception as cause:
            self._problem = as_cellmill_error(cause).with_traceback(None)
        finally:
            if patience:
                patience.cancel()

    def _follow(self) -> None:
        config, offer = self._applied, self._base.offer
        numbers = sorted(offer.places, reverse=True)
        count = None if config.specific else config.newest
        if config.specific:
            numbers = [number for number in numbers if number in config.specific]
        elif offer.current is not None:
            # Later versions were withheld or rolled back. Only a request by number gets them.
            later = [number for number in numbers if number > offer.current]
            numbers = numbers[len(later) :][:count] + (later if count is None else [])
        good: list[int] = []
        refusals, may_wait = 0, offer.are_exports and not config.specific
        for number in numbers:
            is_untried = may_wait and number not in self._base.found
            if len(good) == count or (is_untried and refusals == _REFUSALS_AT_ONCE):
                continue
            if not self._ensure(number):
                refusals += is_untried
            else:
                # If an output's current version fails, the one that was current stays.
                if not good and (config.specific or offer.current in (None, number)):
                    self._default = number
                good.append(number)
        if config.specific and not good and not self.stopped.is_set():
            self._default = None  # no version may answer in place of those that were named
        wanted = {*good, self._default}
        for label, number in config.labels.items():
            if number in offer.places and self._ensure(number):
                wanted.add(number)
            elif (before := self.state.labels.get(label)) != number:
                wanted.add(before)
        for number in self._builds.keys() - wanted:
            del self._builds[number]
            self._ended.append(number)

    def _ensure(self, number: int) -> bool:
        """Loads a version on offer if need be, and says whether it is loaded."""
        earlier = self._base.found.get(number)
        if number not in self._builds and not (earlier and earlier.error):
            self._loading = number
            self._publish()
        found, self._loading = self._base.find(number), None
        if found.folder and not found.error and not self.stopped.is_set():
            build = Build(self._applied.name, number, found.folder, found.digest, self._owner)
            try:
                if build not in self._held:
                    self._loader.load(build)
                    self._held.add(build)
                self._builds[number] = build
            except Exception as cause:
                _log.debug("", exc_info=True)
                self._base.fail(number, as_cellmill_error(cause))
        return number in self._builds

    def _named(self) -> list[tuple[str, int]]:
        """The versions that the config names, each with its label, or "" for a pin."""
        return [*(("", number) for number in self._applied.specific), *self._applied.labels.items()]

    def _errors(self) -> dict[int, str]:
        found = self._base.found
        errors = {number: str(each.error) for number, each in found.items() if each.error}
        for label, number in self._named():
            if number not in self._builds and number != self._loading:
                is_there = number in self._base.offer.places and not self._problem
                why = errors.get(number, "it is not loaded yet" if is_there else "it is not there")
                who = f"the label {label!r}" if label else "the policy 'specific'"
                errors[number] = f"{who} names it, but {why}"
        return errors

    def _complain(self) -> None:
        """Logs each problem once, for as long as it lasts."""
        complaints = {str(self._problem): False} if self._problem else {}
        if self._is_moving:
            complaints["its new config gives no version yet, so the old versions answer"] = False
        for number, error in self._errors().items():
            cause = self._base.found[number].error if number in self._base.found else None
            is_failure = cause is not None and not isinstance(cause, SourceNotReadyError)
            complaints[f"version {number} was not loaded: {error}"] = is_failure
        for complaint, is_failure in complaints.items():
            if complaint not in self._complaints:
                _log.warning("%s: %s", self._applied.name, complaint)
                self._failures += is_failure
        self._complaints = set(complaints)

    def _statuses(self) -> dict[int, VersionStatus]:
        """The default version first, since many clients read no further; then the newest."""
        config, errors = self._applied, self._errors()
        ended = [*self._ended, *sorted(errors)[-_ENDED_VERSIONS_SHOWN:]]
        states = dict.fromkeys([*ended, *(number for _, number in self._named())], "END")
        states |= {} if self._loading is None else {self._loading: "LOADING"}
        states |= dict.fromkeys(self._builds, "AVAILABLE")
        statuses = {}
        for number in sorted(states, key=lambda n: (n != self._default, -n)):
            # Clients see the status, and need not learn the server's folders.
            error = redacted(errors.get(number, "")).replace(redacted(config.location), config.name)
            error = error.replace(str(cache_root()), "cache")
            statuses[number] = VersionStatus(states[number], error)
        return statuses

    def _publish(self) -> None:
        name, old, builds = self._applied.name, self.state, dict(self._builds)
        if self._is_moving:
            state = old._replace(is_stale=self._loading is None, failures=self._failures)
        else:
            labels = dict(self._applied.labels)
            for label, number in labels.items():
                # A label moves only once its new version is loaded.
                if number not in builds and old.labels.get(label) in builds:
                    labels[label] = old.labels[label]
            unmet = {each: each[1] not in builds for each in self._named()}
            is_stale, statuses = self._problem is not None, self._statuses()
            state = ModelState(
                builds, self._default, labels, statuses, unmet, is_stale, self._failures
            )
        with self._switching:
            if self.stopped.is_set():
                return
            if state != old:
                self._loader.switch(name, state)
        self.state = state
        if state.default not in (None, old.default):
            _log.info("%s: serving version %d", name, state.default)
        if unused := self._held - {*state.builds.values(), *builds.values()}:
            self._loader.unload(unused)
            self._held -= unused
