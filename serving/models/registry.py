"""The versions that one process has loaded, and which of them a request means."""

from __future__ import annotations

import gc
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..config import Settings
from ..errors import RequestError
from ..histogram import Histogram
from .servable import Servable
from .state import Build, ModelState, VersionStatus

_BATCH_REQUESTS = [2**power for power in range(10)]


class Choice(NamedTuple):
    """A model as a request names it."""

    name: str = ""
    number: int | None = None
    label: str | None = None


class _Model(NamedTuple):
    state: ModelState
    servables: Mapping[int | None, Servable]  # None is the default

    def number_of(self, choice: Choice) -> int | None:
        if choice.label is None:
            return choice.number
        if (number := self.state.labels.get(choice.label)) is None:
            raise RequestError(f"Unrecognized servable version label: {choice.label}")
        return number


class Registry:
    """A `Loader`. Requests read its tables with no lock, so they are replaced and never changed."""

    def __init__(self, settings: Settings, clock: Sequence[int] = (0,)) -> None:
        """The workers share `clock`. A staged change takes effect in all when that reaches it."""
        self.batches: dict[str, Histogram] = {}
        self._settings, self._clock, self._lock = settings, clock, threading.Lock()
        self._loaded: dict[Build, Servable] = {}
        self._tables: tuple[Mapping[str, _Model], Mapping[str, _Model], int] = ({}, {}, 0)

    @property
    def models(self) -> Mapping[str, _Model]:
        old, new, tick = self._tables
        return new if self._clock[0] >= tick else old

    @property
    def states(self) -> dict[str, ModelState]:
        return {name: model.state for name, model in self.models.items()}

    def load(self, build: Build) -> None:
        batches = self.batches.setdefault(build.model, Histogram(_BATCH_REQUESTS))
        self._loaded[build] = Servable(build, self._settings, batches)

    def switch(self, name: str, state: ModelState | None, tick: int = 0) -> None:
        with self._lock:
            old = self.models
            new = {other: model for other, model in old.items() if other != name}
            if state is not None:
                servables: dict[int | None, Servable] = {
                    number: self._loaded[build] for number, build in state.builds.items()
                }
                if state.default is not None:
                    servables[None] = servables[state.default]
                new[name] = _Model(state, servables)
            self._tables = (old, new, tick)

    def unload(self, builds: Collection[Build]) -> None:
        with self._lock:
            _, new, tick = self._tables
            self._tables = (self.models, new, tick)
        for build in builds:
            self._loaded.pop(build, None)
        gc.collect()  # weights and native code are large, but count as few objects

    def find(self, choice: Choice) -> Servable:
        name, number, label = choice
        if (model := self.models.get(name)) is not None:
            if label is not None:
                number = model.number_of(choice)
            if (servable := model.servables.get(number)) is not None:
                return servable
        elif not name:
            raise RequestError("ModelSpec has no name specified.")
        wanted = f"Latest({name})" if number is None else f"Specific({name}, {number})"
        raise RequestError(f"Servable not found for request: {wanted}", "NOT_FOUND")

    def statuses(self, choice: Choice) -> Mapping[int, VersionStatus]:
        name, model = choice.name, self.models.get(choice.name)
        statuses = model.state.statuses if model else {}
        if (number := model.number_of(choice) if model else choice.number) is not None:
            if number not in statuses:
                raise RequestError(f"Could not find version {number} of model {name}", "NOT_FOUND")
            return {number: statuses[number]}
        if not statuses:
            raise RequestError(f"Could not find any versions of model {name}", "NOT_FOUND")
        return statuses
