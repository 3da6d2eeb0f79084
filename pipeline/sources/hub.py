"""Fetches `hf://OWNER/NAME[@REVISION][/FILE]` from the Hugging Face Hub: only what it needs."""

from __future__ import annotations

import os
import posixpath
import re
import urllib.parse
from pathlib import Path
from typing import Any, NamedTuple

from ...base.digests import link_file
from ...base.errors import CellmillError, ConfigError, ModelError, SourceNotReadyError
from ...formats.export_advice import WEIGHTS_FILE, transformers_advice
from ...frontends.table import MARKERS
from ...runtime.remote import cached
from ...runtime.remote.faults import as_os_error
from . import exports

_URL = re.compile(
    r"hf://(?:models/)?(?P<repository>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/pr/\d+|[^/]+))?(?:/(?P<path>.+))?"
)
_IN_SAVED_MODEL = re.compile(r"(saved_model|fingerprint)\.pb(txt)?|(variables|assets[.\w]*)/.*")


class Fetched(NamedTuple):
    folder: Path  # in cellmill's cache, laid out as the repository is
    name: str  # of the model in it
    url: str  # of the repository, with its commit
    written_at: float


def is_hub(location: str) -> bool:
    """Whether it names a model's repository. A data set's is read as any other URL."""
    return location.startswith("hf://") and not location.startswith("hf://datasets/")


def fetch(url: str) -> Fetched:
    if not (parts := _URL.fullmatch(url)):
        raise ConfigError(f"{url}: expected hf://OWNER/NAME, perhaps with @REVISION and /FILE")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read when the package is imported
    from huggingface_hub import errors

    revision = parts["revision"] and urllib.parse.unquote(parts["revision"])
    try:
        return _Repository(parts["repository"], revision).fetch(parts["path"] or "")
    except errors.GatedRepoError as cause:
        raise ConfigError(f"{url}: is gated. Accept its terms, and set HF_TOKEN") from cause
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as cause:
        raise SourceNotReadyError(f"{url}: does not exist, or needs HF_TOKEN") from cause
    except CellmillError:
        raise
    except Exception as cause:  # each release of the package has its own HTTP client
        raise as_os_error(cause, url) from None  # a download's URL is signed


class _Repository:
    """One commit of a repository, read through the Hub's own cache."""

    def __init__(self, name: str, revision: str | None) -> None:
        import huggingface_hub as hub
        from huggingface_hub.constants import HF_HUB_OFFLINE

        self._hub: Any = hub
        if HF_HUB_OFFLINE:
            snapshot = Path(hub.snapshot_download(name, revision=revision, local_files_only=True))
            commit, self._time = snapshot.name, snapshot.stat().st_mtime
            self._files = [str(path.relative_to(snapshot)) for path in snapshot.rglob("*.*")]
        else:
            info = hub.model_info(name, revision=revision)
            commit, self._files = str(info.sha), [each.rfilename for each in info.siblings or ()]
            self._time = info.last_modified.timestamp() if info.last_modified else 0.0
        self._name, self._commit, self._url = name, commit, f"hf://{name}@{commit}"

    def _download(self, name: str) -> Path:
        if name not in self._files or ".." in name.split("/"):
            raise SourceNotReadyError(f"{self._url}/{name}: does not exist")
        return Path(self._hub.hf_hub_download(self._name, name, revision=self._commit))

    def _below(self, folder: str) -> dict[str, str]:
        """The files below a folder, by their names within it."""
        prefix = f"{folder}/" if folder else ""
        return {name.removeprefix(prefix): name for name in self._files if name.startswith(prefix)}

    def _copy(self, names: list[str]) -> Path:
        """A folder of real files. Those in the Hub's cache are links that lead out of theirs."""

        def fill(folder: Path) -> None:
            for name in names:
                link_file(self._download(name).resolve(), folder / name)

        return cached(f"hf://{self._name}", [self._commit, names], fill)

    def _text_files(self, folder: str) -> list[str]:
        homes = (self._below(folder), self._below(posixpath.dirname(folder)))
        home = next((each for each in homes if "tokenizer.json" in each), homes[0])
        return [name for inner, name in home.items() if exports.TEXT_FILE.fullmatch(inner)]

    def fetch(self, path: str) -> Fetched:
        below = self._below(path)
        if MARKERS & below.keys():
            folder, names = path, [below[n] for n in below if _IN_SAVED_MODEL.fullmatch(n)]
        else:
            if below and (chosen := exports.model_among(below, f"{self._url}/{path}".rstrip("/"))):
                path = below[chosen]
            elif any(map(WEIGHTS_FILE.fullmatch, below or [path])):
                configs = self._copy(self._text_files(""))
                raise ModelError(transformers_advice(f"hf://{self._name}", configs, self._name))
            elif below:
                raise ModelError(f"{self._url}/{path}: has no model.onnx, and no other model")
            folder, named = posixpath.dirname(path), exports.companions(self._copy([path]) / path)
            names = [path, *(posixpath.normpath(posixpath.join(folder, name)) for name in named)]
        names = list(dict.fromkeys([*names, *self._text_files(folder)]))
        return Fetched(self._copy(names), path, self._url, self._time)
