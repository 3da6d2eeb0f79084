"""From a source as the config gives it to one concrete model on this machine."""

from __future__ import annotations

import contextlib
import datetime
import glob
import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal

from ...base.digests import remembered_digest
from ...base.errors import CellmillError, FormatError, SourceNotReadyError, listed
from ...base.urls import is_url
from ...formats.archive import SUFFIXES, unpack
from ...formats.recognise import explain_foreign
from ...frontends.interface import Source
from ...frontends.options import CaseRanks, SourceOptions, TextOptions
from ...frontends.table import MARKERS, locate
from ...runtime.remote import RemotePath, cached, download_all
from . import exports
from .exports import CHECKPOINT_PART

if TYPE_CHECKING:  # a serving-only install has no pydantic
    from ..config.keys import SourceConfig, TextConfig

Place = Path | RemotePath

_LATEST = re.compile(rb'^model_checkpoint_path:\s*"(?:[^"]*/)?([^"/]+)"', re.MULTILINE)


@dataclass
class Followed:
    """A source on this machine, and where it came from."""

    source: Source
    origin: str  # the model's place, as its owner knows it
    notes: list[str]
    originals: dict[Path, str]  # what each folder in the cache is a copy of


@contextlib.contextmanager
def naming(originals: Mapping[Path, str]) -> Iterator[None]:
    """Makes errors name the user's archive or URL, and not its copy in the cache."""
    try:
        yield
    except CellmillError as error:
        for copy, original in reversed(list(originals.items())):
            error.args = (str(error).replace(str(copy), original),)
        raise


def follow(config: SourceConfig, case_ranks: CaseRanks = ()) -> Followed:
    follower = Follower(bool(config.location), bool(config.checkpoint))
    with naming(follower.originals):
        return _follow(config, follower, case_ranks)


def _follow(config: SourceConfig, follower: Follower, case_ranks: CaseRanks) -> Followed:
    try:
        model = follower.model(_place(config.location)) if config.location else None
        checkpoint = follower.checkpoint(_place(config.checkpoint)) if config.checkpoint else None
        master_spec = follower.spec(_place(config.master_spec)) if config.master_spec else None
        options = SourceOptions(
            model=model,
            checkpoint=checkpoint,
            master_spec=master_spec,
            signatures=config.signatures,
            tags=config.tags,
            inputs=config.inputs,
            outputs=config.outputs,
            random=config.random,
            shapes=config.shapes,
            aliases=config.aliases,
            columns=config.columns,
            text=follower.text(config.text) if "text" in config.model_fields_set else None,
            rename=config.rename,
            plugins=config.plugins,
            accept_stale_constants=config.accept_stale_constants,
            resource_dirs=config.resource_dirs,
            case_ranks=case_ranks,
        )
        source = locate(options)
        if config.max_age:
            follower.check_age(source, config.max_age)
    except FileNotFoundError as cause:
        problem = f"{cause.filename}: does not exist" if cause.filename else str(cause)
        raise SourceNotReadyError(problem) from cause
    if checkpoint and source.checkpoint and follower.copy_of(checkpoint) is None:
        follower.origin = str(source.checkpoint)
    return Followed(source, follower.origin, follower.notes, follower.originals)


def local_copy(location: str) -> tuple[Path, dict[Path, str]]:
    """A file or folder on this machine under its own name, and what the cache's copy is of."""
    place, follower = _place(location), Follower(has_model=False, has_checkpoint=False)
    if isinstance(place, Path):
        return place, {}
    files = [f"{place.name}/{name}" for name in place.sizes()] if place.is_dir() else [place.name]
    copy = follower._download(place.parent, {name: place.parent / name for name in files})
    return copy / place.name, follower.originals


def _place(location: str) -> Place:
    return RemotePath(location) if is_url(location) else Path(location)


def _marks_its_folder(place: Place) -> bool:
    """Whether it is the main file of a model that is a folder."""
    return place.name in MARKERS and "." in place.name and place.is_file()


def _is_archive(place: Place) -> bool:
    return place.name.lower().endswith(SUFFIXES) and place.is_file()


@dataclass
class Follower:
    """Picks the newest export or checkpoint, and fetches or unpacks it if need be."""

    has_model: bool  # whether the source names one
    has_checkpoint: bool
    origin: str = ""
    notes: list[str] = field(default_factory=list)
    originals: dict[Path, str] = field(default_factory=dict)
    # Each local copy with the files that it was made from, whose times tell the source's age.
    copies: dict[Path, list[Place]] = field(default_factory=dict)

    def copy_of(self, path: Path) -> list[Place] | None:
        return next((of for copy, of in self.copies.items() if path.is_relative_to(copy)), None)

    def anything(self, place: Place) -> Path:
        """A model or a checkpoint, to look at. One on this machine need not be finished."""
        self.origin = str(place)
        if _is_archive(place) or (place.is_dir() and self._exports(place)):
            return self.model(place)
        if isinstance(place, Path):
            if not place.exists() and not glob.glob(f"{glob.escape(str(place))}[.-]*"):
                raise FormatError(f"{place}: does not exist")
            return place
        is_model = place.is_dir() or _marks_its_folder(place) or exports.is_model_name(place.name)
        return self.model(place) if is_model else self.checkpoint(place)

    def model(self, place: Place) -> Path:
        if not place.exists():
            raise SourceNotReadyError(f"{place}: does not exist")
        if _marks_its_folder(place):
            place = place.parent
        if isinstance(place, Path) and place.is_dir():
            place = place.resolve()  # a link such as `latest` may move during the run
        self.origin = str(place)
        if not place.is_dir():
            place = self._local(place)
        if place.is_dir() and (names := self._exports(place)):
            return self._newest(place, names)
        local = exports.model_in(place if isinstance(place, Path) else self._local(place))
        problem = exports.missing_part(local, needs_weights=not self.has_checkpoint)
        if problem and exports.was_begun(local) and not explain_foreign(local):
            raise SourceNotReadyError(f"{self.origin}: {problem}. Run again when it is finished")
        return local

    def _exports(self, folder: Place) -> list[str]:
        """The exports in a folder, newest first, unless the folder is itself a model."""
        entries = {entry.name: entry for entry in folder.iterdir()}
        if entries.keys() & MARKERS:
            return []
        names = [
            name
            for name, entry in entries.items()
            if exports.is_export_name(name) and (exports.has_suffix(name) or entry.is_dir())
        ]
        if "checkpoint" in entries and entries["checkpoint"].is_file():  # a training folder
            names = [name for name in names if any((entries[name] / m).exists() for m in MARKERS)]
        if not names and entries and all(name.startswith(("temp-", "tmp")) for name in entries):
            raise SourceNotReadyError(f"{folder}: {min(entries)} is still being written")
        return exports.newest_first(names, str(folder))

    def _newest(self, folder: Place, names: list[str]) -> Path:
        skipped: list[str] = []
        for name in names:
            try:
                local = exports.model_in(self._local(folder / name))
                problem = exports.missing_part(local, needs_weights=not self.has_checkpoint)
                if not problem:
                    exports.check_complete(local)
            except (FormatError, SourceNotReadyError) as error:
                problem = f"is incomplete or damaged ({error})"
            if not problem:
                self.notes += [f"skipped {reason}" for reason in skipped]
                self.origin += f"/{name}"
                return local
            skipped.append(f"{self.origin}/{name}: {problem}")
        raise SourceNotReadyError(listed(f"{self.origin}: has no finished export:", skipped))

    def checkpoint(self, place: Place) -> Path:
        self.origin = str(place)
        if _is_archive(place):
            return self._local(place)
        if isinstance(place, Path):
            return place
        if place.name == "checkpoint" and place.is_file():
            place = place.parent
        if place.is_dir():
            if not (self.has_model and (latest := _latest_checkpoint(place))):
                return self._local(place)
            place = place / latest
            self.origin = str(place)
        prefix = CHECKPOINT_PART.sub("", place.name)
        parts = {
            entry.name: entry
            for entry in place.parent.iterdir()
            if CHECKPOINT_PART.sub("", entry.name) == prefix
        }
        if not parts:
            raise SourceNotReadyError(f"{place}: is no checkpoint yet. Check source.checkpoint")
        return self._download(place.parent, parts) / prefix

    def spec(self, place: Place) -> Path:
        if isinstance(place, Path):
            return place
        names = [
            place.name,
            *(f"resources/{name}" for name in (place.parent / "resources").sizes()),
        ]
        return (
            self._download(place.parent, {name: place.parent / name for name in names}) / place.name
        )

    def text(self, config: TextConfig) -> TextOptions | Literal["none"]:
        if config.tokenizer == "none":
            return "none"
        tokenizer = self._local(_place(config.tokenizer)) if config.tokenizer else None
        return TextOptions(**{**dict(config), "tokenizer": tokenizer})

    def _local(self, place: Place) -> Path:
        """A file or folder on this machine, unpacked if it is an archive."""
        if isinstance(place, Path):
            return self._unpack(place, place) if _is_archive(place) else place
        if place.is_dir():
            return self._download(place, _worth_fetching(place))
        local = self._download(place.parent, {place.name: place}) / place.name
        return self._unpack(local, place) if _is_archive(local) else local

    def _download(self, home: RemotePath, files: Mapping[str, RemotePath]) -> Path:
        def revisions() -> dict[str, str | None]:
            return {remote.url: remote.revision() for remote in files.values()}

        def fill(folder: Path) -> None:
            download_all(files, folder)
            if any(
                old and old != new
                for old, new in zip(before.values(), revisions().values(), strict=True)
            ):
                raise SourceNotReadyError(f"{home}: changed while it was being read. Run again")

        before = revisions()
        # Exports side by side share a place in the cache, so that old ones are dropped.
        copy = cached(str(home.parent), [home.url, before] if all(before.values()) else None, fill)
        self.copies[copy], self.originals[copy] = list(files.values()), str(home)
        return copy

    def _unpack(self, archive: Path, original: Place) -> Path:
        def fill(folder: Path) -> None:
            (folder.parent / "unpacked").mkdir()
            unpack(archive, folder.parent / "unpacked").replace(folder)

        copy = cached(f"archives in {original.parent}", remembered_digest(archive), fill)
        self.copies[copy], self.originals[copy] = [original], str(original)
        return copy

    def check_age(self, source: Source, max_age: float) -> None:
        """Refuses a source whose newest file of weights is older than `max_age` seconds."""
        files = (source.files_in("weights") or source.files).values()
        originals = {place for path in files for place in self.copy_of(path) or [path]}
        age = time.time() - max(
            os.path.getmtime(place) if isinstance(place, Path) else place.modified()
            for place in originals
        )
        if age > max_age:
            raise SourceNotReadyError(
                f"{self.origin}: was written {_spoken(age)} ago, and source.max_age is "
                f"{_spoken(max_age)}. Check that the trainer still runs"
            )


def _spoken(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def _latest_checkpoint(folder: RemotePath) -> str | None:
    state = folder / "checkpoint"
    match = _LATEST.search(state.read_bytes()) if state.is_file() else None
    return os.fsdecode(match[1]) if match else None


def _worth_fetching(folder: RemotePath) -> dict[str, RemotePath]:
    """A folder's files, less a trainer's logs and its older checkpoints."""
    latest = _latest_checkpoint(folder)

    def is_wanted(name: str) -> bool:
        is_checkpoint = "/" not in name and CHECKPOINT_PART.search(name)
        if latest and is_checkpoint and CHECKPOINT_PART.sub("", name) != latest:
            return False
        return not PurePosixPath(name).name.startswith("events.out.tfevents")

    return {name: folder / name for name in folder.sizes() if is_wanted(name)}
