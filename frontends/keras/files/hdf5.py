"""The arrays of an HDF5 file. Nothing that the file points to outside itself is ever opened."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import h5py
import numpy as np

from ....base.errors import CellmillError, FormatError, printable
from ....graph import dtypes
from ....graph.dtypes import Array
from .archive import MAX_EXPANSION, MAX_TEXT_BYTES

_CHUNK_BYTES = 1 << 22
# HDF5 looks for a plug-in library for any other filter.
_FILTERS = frozenset(
    getattr(h5py.h5z, f"FILTER_{name}") for name in ("DEFLATE", "SHUFFLE", "FLETCHER32", "LZF")
)


class Stored(NamedTuple):
    key: str
    dtype: str
    shape: tuple[int, ...]


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _dtype(dataset: Any) -> str:
    # HDF5 has no bfloat16, so Keras stores it as opaque pairs of bytes.
    is_opaque = dataset.dtype.kind == "V" and dataset.dtype.itemsize == 2
    return "bfloat16" if is_opaque else dtypes.name_of(dataset.dtype)


def _is_written(dataset: Any) -> bool:
    """HDF5 reads what was never written as zeros, so a small file can declare any size."""
    if dataset.chunks is None:
        return not dataset.size or bool(dataset.id.get_storage_size())
    grid = (-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return bool(dataset.id.get_num_chunks() >= math.prod(grid))


class Hdf5:
    def __init__(self, file: Path | IO[bytes], shown_as: str, resources: ExitStack) -> None:
        self.shown_as = shown_as
        self.arrays: dict[str, Stored] = {}
        self.groups: set[str] = {""}
        self._stored = self._expanded = 0  # the bytes of the arrays, in the file and when read
        with self._reading():
            self._file = resources.enter_context(h5py.File(file, "r", locking=False))
            links: list[tuple[str, Any]] = []
            self._file.visititems_links(lambda *found: links.append(found))
            for name, link in links:
                self._enter(name, link)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except CellmillError:
            raise
        except (OSError, RuntimeError, KeyError, ValueError, TypeError, SystemError) as error:
            state = "truncated" if "truncated" in str(error) else "damaged"
            raise self._error(f"is a {state} HDF5 file ({error})") from error

    def _error(self, problem: str) -> FormatError:
        return FormatError(printable(f"{self.shown_as}: {problem}"))

    def _enter(self, name: str, link: Any) -> None:
        if not isinstance(link, h5py.HardLink):
            raise self._error(f"{name!r} is an HDF5 link, which cellmill does not follow")
        item = self._file[name]
        if not isinstance(item, h5py.Dataset):
            self.groups.add(name)
            return
        layout = item.id.get_create_plist()
        if layout.get_external_count() or layout.get_layout() == h5py.h5d.VIRTUAL:
            raise self._error(f"{name!r} keeps its data in other files, which are not read")
        if any(layout.get_filter(i)[0] not in _FILTERS for i in range(layout.get_nfilters())):
            raise self._error(f"{name!r} is compressed with a filter that needs a plug-in")
        if item.shape is None or not _is_written(item):
            raise self._error(f"is incomplete: all or part of {name!r} was never written")
        self._stored += item.id.get_storage_size()
        self._expanded += item.nbytes
        if self._expanded > max(MAX_TEXT_BYTES, MAX_EXPANSION * self._stored):
            raise self._error(f"its arrays expand more than {MAX_EXPANSION} times")
        self.arrays[name] = Stored(name, _dtype(item), item.shape)

    def text(self, group: str, attribute: str) -> str | None:
        with self._reading():
            value = self._file[group or "/"].attrs.get(attribute)
        return None if value is None else _text(value)

    def names(self, group: str, attribute: str) -> list[str] | None:
        """A list of names. Keras splits a long one over `attribute0`, `attribute1` and so on."""
        if group not in self.groups:
            return None
        with self._reading():
            attributes = self._file[group or "/"].attrs
            parts = [attribute] if attribute in attributes else []
            while attribute not in parts and f"{attribute}{len(parts)}" in attributes:
                parts.append(f"{attribute}{len(parts)}")
            return [_text(name) for part in parts for name in attributes[part]] if parts else None

    def chunks(self, key: str) -> Iterator[Array]:
        """An array's elements in row-major order, in flat pieces of a few megabytes."""
        with self._reading():
            dataset, (_, dtype, shape) = self._file[key], self.arrays[key]
            wanted = dtypes.to_numpy(dtype)
            for index in _pieces(shape, wanted.itemsize):
                piece = np.asarray(dataset[index]).reshape(-1)
                yield piece.view(wanted) if dtype == "bfloat16" else np.asarray(piece, wanted)


class Shards:
    """Several HDF5 files that hold one tree of arrays between them."""

    def __init__(self, files: Sequence[Hdf5]) -> None:
        self.groups = {group for file in files for group in file.groups}
        self.arrays: dict[str, Stored] = {}
        self._holders: dict[str, Hdf5] = {}
        for file in files:
            if twice := self.arrays.keys() & file.arrays.keys():
                raise FormatError(printable(f"{file.shown_as}: another shard has {min(twice)!r}"))
            self.arrays |= file.arrays
            self._holders |= dict.fromkeys(file.arrays, file)

    def chunks(self, key: str) -> Iterator[Array]:
        return self._holders[key].chunks(key)


def _pieces(shape: tuple[int, ...], width: int) -> Iterator[tuple[Any, ...]]:
    if math.prod(shape) * width <= _CHUNK_BYTES:
        yield ()
        return
    axis = next(a for a in range(len(shape)) if math.prod(shape[a + 1 :]) * width <= _CHUNK_BYTES)
    rows = _CHUNK_BYTES // (math.prod(shape[axis + 1 :]) * width)
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], rows):
            yield (*outer, slice(start, start + rows))
