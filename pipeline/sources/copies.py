"""Local copies of remote files and of archives' contents, which are kept in the cache."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...base.digests import link_file, remembered_digest
from ...base.errors import CellmillError, SourceNotReadyError
from ...formats.archive import SUFFIXES, unpack
from ...runtime.places import Place
from ...runtime.remote import RemotePath, cached, download_all
from . import exports, hub
from .exports import TEXT_FILE


def is_archive(place: Place) -> bool:
    return place.name.lower().endswith(SUFFIXES) and place.is_file()


@contextlib.contextmanager
def naming(originals: Mapping[Path, str]) -> Iterator[None]:
    """Makes errors name the user's archive or URL, and not its copy in the cache."""
    try:
        yield
    except CellmillError as error:
        for copy, original in reversed(list(originals.items())):
            error.args = (str(error).replace(str(copy), original),)
        raise


def _text_files(folder: RemotePath) -> list[str]:
    """The tokenizer in a folder and the files that say how to use it; none if it has none."""
    with contextlib.suppress(FileNotFoundError, PermissionError):
        names = [] if folder.is_web else [entry.name for entry in folder.iterdir()]
        if "tokenizer.json" in names:
            inner = (f"{name}/config.json" for name in names)
            modules = [n for n in inner if TEXT_FILE.fullmatch(n) and (folder / n).is_file()]
            return [*filter(TEXT_FILE.fullmatch, names), *modules]
    return []


@dataclass
class Copies:
    """Makes the copies that one source needs, and remembers what each is a copy of."""

    originals: dict[Path, str] = field(default_factory=dict)  # by folder in the cache
    _made_from: dict[Path, list[Place] | float] = field(default_factory=dict)  # or their time

    def holds(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.originals))

    def written_at(self, path: Path) -> float:
        """When a local file was written or, if it is a copy, its original."""
        made_from = (of for copy, of in self._made_from.items() if path.is_relative_to(copy))
        if isinstance(places := next(made_from, [path]), float):
            return places
        return max(os.path.getmtime(p) if isinstance(p, Path) else p.modified() for p in places)

    def whole(self, place: Place) -> Path:
        """A file or a folder on this machine, under its own name."""
        if isinstance(place, Path):
            return place
        inner = [f"{place.name}/{name}" for name in place.sizes()] if place.is_dir() else []
        return self.download(place.parent, inner or [place.name]) / place.name

    def model(self, place: Place) -> Path:
        """A model's file or folder on this machine, unpacked if it is an archive."""
        if is_archive(place):
            return self._unpack(self.whole(place), place)
        if isinstance(place, Path):
            return place
        if place.is_dir():
            return self.download(place, exports.worth_fetching(place))
        return self._with_companions(place)

    def _with_companions(self, file: RemotePath) -> Path:
        """A file, with the files that it names, and the tokenizer beside it or one folder up."""
        home, below, text = file.parent, "", _text_files(file.parent)
        if not text and "://" in home.parent.url and (text := _text_files(home.parent)):
            home, below = home.parent, f"{home.name}/"
        first = self.download(home, [below + file.name]) / below / file.name
        if more := [*text, *(below + name for name in exports.companions(first))]:
            names = list(dict.fromkeys([below + file.name, *more]))
            copy = self.download(home, names, {names[0]: first})
            self._made_from[copy] = [file]
            return copy / names[0]
        return first

    def from_hub(self, url: str) -> tuple[Path, str]:
        """A model or a file from the Hugging Face Hub, and its URL at the commit that was read."""
        found = hub.fetch(url)
        self.originals[found.folder], self._made_from[found.folder] = found.url, found.written_at
        return found.folder / found.name, f"{found.url}/{found.name}".rstrip("/")

    def download(
        self, home: RemotePath, names: list[str], at_hand: Mapping[str, Path] | None = None
    ) -> Path:
        """The cache's folder with these files of `home`. Those `at_hand` are not fetched again."""
        files, known = {name: home / name for name in names}, at_hand or {}

        def revisions() -> dict[str, str | None]:
            return {name: remote.revision() for name, remote in files.items()}

        def fill(folder: Path) -> None:
            download_all({name: files[name] for name in names if name not in known}, folder)
            for name, path in known.items():
                link_file(path, folder / name)
            after = revisions()
            if any(old and old != after[name] for name, old in before.items()):
                raise SourceNotReadyError(f"{home}: changed while it was being read. Run again")

        before = revisions()
        revision = [home.url, before, *map(remembered_digest, known.values())]
        # Exports side by side share a place in the cache, so that old ones are dropped.
        copy = cached(str(home.parent), revision if all(before.values()) else None, fill)
        self._made_from[copy], self.originals[copy] = list(files.values()), str(home)
        return copy

    def _unpack(self, archive: Path, original: Place) -> Path:
        def fill(folder: Path) -> None:
            (folder.parent / "unpacked").mkdir()
            unpack(archive, folder.parent / "unpacked").replace(folder)

        copy = cached(f"archives in {original.parent}", remembered_digest(archive), fill)
        self._made_from[copy], self.originals[copy] = [original], str(original)
        return copy
