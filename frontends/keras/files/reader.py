"""One Keras file of any form: its architecture, the version that wrote it, and its arrays."""

from __future__ import annotations

import json
import re
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from ....base.errors import FormatError, ModelError, printable
from ....graph import dtypes
from ....graph.dtypes import Array
from .archive import MAX_TEXT_BYTES, Archive, Folder
from .forms import CONFIG, METADATA, WEIGHTS, form_of, shards_of
from .hdf5 import Hdf5, Shards, Stored

# The attributes through which one Keras or another reached a model's layers when it saved them.
_LAYER_LISTS = re.compile(
    r"(?<![^/])(layer_checkpoint_dependencies|(functional/)?operations|pipeline_layers)(?![^/])"
)
# Parsed, an empty list takes 20 times the bytes of its text.
MAX_CONTAINERS = 2_000_000
_CAST = " as "


def place_of(stored: str) -> str:
    """A path among the weights or assets, spelt alike for every version and operating system."""
    parts = re.split(r"[/\\]+", stored)
    return _LAYER_LISTS.sub("layers", "/".join(part.lstrip("_") for part in parts))


def key_of(stored: Stored, dtype: str) -> str:
    """What `iter_chunks` takes to give an array in this type."""
    return stored.key if stored.dtype == dtype else f"{stored.key}{_CAST}{dtype}"


class KerasFile:
    """Weights are stored in one of two ways.

    `.keras` and `.weights.h5` files have a group at each layer's *place*, the path of attributes
    that leads to it. Older HDF5 files have one flat *list* for each layer of the outermost model.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.form = path, form_of(path)
        self.architecture: Any = None
        self.weights: Hdf5 | Shards | None = None
        self._members: Folder | Archive | None = None
        with ExitStack() as resources:
            written = self._open(resources)
            # A reader of weights is never closed by its user, so it closes when it is dropped.
            self.close = weakref.finalize(self, resources.pop_all().close)
        self.version = str(written.get("keras_version") or "") or None
        self.backend = written.get("backend")

    def _open(self, resources: ExitStack) -> dict[str, Any]:
        """Gives what the file says of the Keras that wrote it."""
        path = self.path
        if self.form == "hdf5":
            self.weights = Hdf5(path, str(path), resources)
            written = {key: self.weights.text("", key) for key in ("keras_version", "backend")}
            if (text := self.weights.text("", "model_config")) is not None:
                self.architecture = self._parsed(text, "its model_config")
        elif self.form == "shards":
            shards = shards_of(path)
            if odd := [shard for shard in shards if form_of(shard) != "hdf5"]:
                raise FormatError(f"{odd[0]}: is a shard of weights, but no HDF5 file")
            self.weights = Shards([Hdf5(shard, str(shard), resources) for shard in shards])
            written = {}
        elif self.form == "json":
            with path.open("rb") as file:
                written = self.architecture = self._parsed(file.read(MAX_TEXT_BYTES), "its text")
        else:
            members = Folder(path) if self.form == "folder" else Archive(path, resources)
            written = self._open_members(members, resources)
        return written

    def _open_members(self, members: Folder | Archive, resources: ExitStack) -> dict[str, Any]:
        self._members = members
        if "model.weights.npz" in members.sizes:
            raise ModelError(
                f"{self.path}: its weights are pickled in model.weights.npz, and cellmill loads "
                'no pickles. Save the model with weights_format="h5"'
            )
        if absent := [name for name in (CONFIG, METADATA) if name not in members.sizes]:
            raise FormatError(f"{self.path}: is no whole Keras model: it has no {absent[0]}")
        self.architecture = self._parsed(members.read(CONFIG), CONFIG)
        if WEIGHTS in members.sizes:
            self.weights = Hdf5(members.seekable(WEIGHTS), f"{self.path}/{WEIGHTS}", resources)
        return self._parsed(members.read(METADATA), METADATA)

    def _parsed(self, text: str | bytes, what: str) -> dict[str, Any]:
        data = text.encode(errors="replace") if isinstance(text, str) else text
        if data.count(b"[") + data.count(b"{") > MAX_CONTAINERS:
            raise FormatError(f"{self.path}: {what} has over {MAX_CONTAINERS:,} lists and objects")
        try:
            found = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise FormatError(printable(f"{self.path}: {what} is no JSON ({error})")) from error
        if not isinstance(found, dict):
            raise FormatError(f"{self.path}: {what} is no JSON object")
        return found

    @property
    def generation(self) -> int:
        """The major version of the Keras that wrote the file."""
        if self.version is None:
            if self.architecture is None:  # only weights
                return 3 if self.lists is None else 2
            if self.form == "json" and "module" in self.architecture:
                return 3
            raise FormatError(f"{self.path}: does not say which Keras wrote it")
        major = self.version.split(".")[0]
        if major == "0" and self.form != "hdf5":
            return 3  # Keras Core, its preview
        if major not in ("2", "3"):
            raise ModelError(
                printable(
                    f"{self.path}: is from Keras {self.version}, but cellmill reads 2.0 to 3.x"
                )
            )
        return int(major)

    def check_has_weights(self) -> None:
        if self.weights is None:
            lack = "is only an architecture" if self.form == "json" else f"has no {WEIGHTS}"
            raise FormatError(f"{self.path}: {lack}. Give its weights as source.checkpoint")
        if self.lists is None and not any(g.endswith("vars") for g in self.weights.groups):
            if self.architecture is None:
                raise FormatError(f"{self.path}: is an HDF5 file, but holds no Keras model")
            raise FormatError(f"{self.path}: is incomplete: it has no weights")

    @cached_property
    def lists(self) -> dict[str, list[Stored]] | None:
        """The weights of each outer layer by its name, if they are stored that way."""
        file = self.weights
        root = "model_weights/" if file and "model_weights" in file.groups else ""
        if not isinstance(file, Hdf5) or (layers := file.names(root[:-1], "layer_names")) is None:
            return None
        try:
            return {
                layer: [
                    file.arrays[re.sub("/+", "/", f"{root}{layer}/{name}")]
                    for name in file.names(root + layer, "weight_names") or ()
                ]
                for layer in layers
            }
        except KeyError as error:
            raise FormatError(printable(f"{self.path}: is incomplete: it lacks {error}")) from error

    @cached_property
    def places(self) -> dict[str, dict[str, Stored]]:
        """The weights at each place by their names, which are mostly numbers."""
        if self.weights is None:
            return {}
        groups = (place_of(group) for group in self.weights.groups)
        found: dict[str, dict[str, Stored]] = {
            group.removesuffix("vars").rstrip("/"): {} for group in groups
        }
        for key, stored in self.weights.arrays.items():
            place, is_weight, name = f"/{place_of(key)}".rpartition("/vars/")
            if is_weight and found.setdefault(place[1:], {}).setdefault(name, stored) != stored:
                raise FormatError(printable(f"{self.path}: has two weights for {key!r}"))
        return found

    def asset(self, place: str, name: str) -> bytes | None:
        if self._members is None:
            return None
        wanted = f"assets/{place}/{name}"
        found = [member for member in self._members.sizes if place_of(member) == wanted]
        return self._members.read(found[0]) if found else None

    def verify_checksum(self) -> None:
        if self._members is not None:
            self._members.check(WEIGHTS)

    def iter_chunks(self, key: str, /) -> Iterator[Array]:
        assert self.weights is not None
        if key in self.weights.arrays:
            yield from self.weights.chunks(key)
            return
        key, _, dtype = key.rpartition(_CAST)
        yield from (chunk.astype(dtypes.to_numpy(dtype)) for chunk in self.weights.chunks(key))
