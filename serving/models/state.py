"""What the thread that follows a model tells the processes that answer requests."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol


class Build(NamedTuple):
    """A bundle that is loaded as a version of a model."""

    model: str
    number: int
    folder: Path
    digest: str  # of its manifest
    owner: int  # a model may leave the config and come back, and is then loaded anew


class VersionStatus(NamedTuple):
    state: str  # LOADING, AVAILABLE or END
    error: str = ""


class ModelState(NamedTuple):
    builds: Mapping[int, Build]
    default: int | None
    labels: Mapping[str, int]
    statuses: Mapping[int, VersionStatus]  # in the order to show them
    unmet: Mapping[tuple[str, int], bool]  # by label and version. A pin has the label ""
    is_stale: bool  # the folder is empty or cannot be read
    failures: int


class Loader(Protocol):
    """One process that answers requests, or all of them. Several threads may call it."""

    def load(self, build: Build) -> None:
        """Makes a bundle ready to answer, or raises. No request gets it yet."""

    def switch(self, name: str, state: ModelState | None) -> None:
        """From now on, requests for the model go by this state. None removes the model."""

    def unload(self, builds: Collection[Build]) -> None: ...
