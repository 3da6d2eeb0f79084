"""Runs compiled cells. Serving imports this module, so it needs neither LLVM nor the compiler."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ...base.errors import InputError
from ...bundle.artifacts import Artifact
from ...graph.dtypes import Array, to_numpy
from ...graph.ir import failed_check
from ...graph.sizes import Dim, evaluate, from_json
from ..cancellation import CURRENT, Cancellation, Cancelled
from ..interface import CannotLoad, Sizes, Variables
from . import abi
from .linker import link
from .targets import Target, best_here, resolve
from .threads import Pool

# Without argument types, ctypes passes the frame as it is, which is its fastest call.
_Run = ctypes.CFUNCTYPE(ctypes.c_int32)
_Measure = ctypes.CFUNCTYPE(ctypes.c_int64)
_MAX_REMEMBERED_SIZES = 1024

_Layout: TypeAlias = tuple[tuple[int, ...], np.dtype[Any]]


def _address(array: Array) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        # Several times slower, but it also takes read-only and empty arrays, and bfloat16.
        address: int = array.ctypes.data
        return address


def _shape(dims: Sequence[str | Dim], sizes: Sizes) -> tuple[int, ...]:
    """Like `evaluate_shape`, and quick for the usual sizes: numbers, and the names of symbols."""
    found = [sizes[dim] if isinstance(dim, str) else dim for dim in dims]
    return tuple([dim if isinstance(dim, int) else evaluate(dim, sizes) for dim in found])


def _types(stored: Sequence[Any]) -> list[tuple[np.dtype[Any], list[str | Dim]]]:
    return [
        (to_numpy(dtype), [dim if isinstance(dim, str) else from_json(dim) for dim in dims])
        for dtype, *dims in stored
    ]


def allocate(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """Zeros that start on a cache line. Pages that nothing touches take no memory."""
    count = math.prod(shape) * dtype.itemsize
    try:
        raw = np.zeros(count + abi.ALIGNMENT, np.uint8)
    except (MemoryError, ValueError) as error:
        raise InputError(f"inputs of these sizes need too much memory: {count} bytes") from error
    return np.ndarray(shape, dtype, raw, -_address(raw) % abi.ALIGNMENT)


def _cancellable(run: Callable[[Any], int], words: Any, current: Cancellation) -> int:
    """Calls code that has loops, so that they end if `current` is cancelled."""
    words[abi.CANCEL] = ctypes.addressof(current.flag) + 1
    status = run(words)
    words[abi.CANCEL] = 0
    if status == abi.CANCELLED:
        raise Cancelled
    return status


class _Frame:
    """The words of one call at a time, and an arena that grows to fit it."""

    __slots__ = ("_arena", "_executable", "ticks", "words")

    def __init__(self, executable: NativeExecutable) -> None:
        self._executable = executable
        self._arena: Array | None = None
        self.words = type(executable.template).from_buffer_copy(executable.template)
        self.ticks = np.zeros(len(executable.steps), np.int64)
        self.words[abi.TICKS] = _address(self.ticks)

    def point_at(self, arrays: Sequence[Array], sizes: Sizes) -> None:
        """The caller keeps the arrays alive: the inputs, and then the outputs."""
        executable = self._executable
        words: list[Any] = [sizes[name] for name in executable.symbols]
        words += map(_address, arrays)
        self.words[abi.FIXED_WORDS : abi.FIXED_WORDS + len(words)] = words
        needed = executable.measure(self.words)
        if self._arena is None or needed > len(self._arena):
            self._arena = None
            self._arena = allocate([needed], np.dtype(np.uint8))
            self.words[abi.ARENA] = _address(self._arena)


class NativeInstance:
    """A frame with inputs and outputs of its own."""

    def __init__(self, executable: NativeExecutable, sizes: Sizes) -> None:
        self.inputs: Sequence[Array]
        self.outputs: Sequence[Array]
        self.inputs, self.outputs = (
            tuple(allocate(*layout) for layout in side) for side in executable.layouts(sizes)
        )
        self._frame = _Frame(executable)
        self._frame.point_at([*self.inputs, *self.outputs], sizes)
        self.ticks = self._frame.ticks
        self._run, self._words = executable.function, self._frame.words
        self._checks, self.can_fail = executable.checks, bool(executable.checks)
        self._can_cancel = executable.can_cancel

    def compute(self) -> None:
        if self._can_cancel and (current := CURRENT.get()):
            status = _cancellable(self._run, self._words, current)
        else:
            status = self._run(self._words)
        if status:
            raise failed_check(self._checks[status - 1])


class NativeExecutable:
    def __init__(
        self,
        info: Mapping[str, Any],
        code: bytes,
        target: Target,
        variables: Variables,
        threads: int,
    ) -> None:
        self.target = target.name
        self._code = link(code, target)
        self.function = _Run(self._code.address(f"{info['prefix']}_run"))
        self.can_cancel: bool = info.get("can_cancel", False)
        self.measure = _Measure(self._code.address(f"{info['prefix']}_arena"))
        self.symbols: list[str] = info["symbols"]
        self.checks: list[str] = info["checks"]
        self.steps: list[str] = info.get("steps", [])
        self.layers: list[str] = info.get("layers", [])
        self._types = _types(info["inputs"]), _types(info["outputs"])
        self._layouts: dict[tuple[int, ...], list[list[_Layout]]] = {}
        self._variables = [np.asarray(variables(name), order="C") for name in info["variables"]]
        self._pool = Pool(self._code, threads) if threads > 1 and info["parallel"] else None
        words = [0] * (
            abi.FIXED_WORDS + sum(len(info[k]) for k in ("symbols", "inputs", "outputs"))
        )
        words[abi.POOL] = self._pool.address if self._pool else 0
        words += map(_address, self._variables)
        self.template = (ctypes.c_int64 * len(words))(*words)
        # Frames that no call is using. Taking and adding one are single, atomic operations.
        self._idle: list[_Frame] = []

    def layouts(self, sizes: Sizes) -> list[list[_Layout]]:
        """The shape and dtype of each input, and of each output."""
        key = tuple([sizes[name] for name in self.symbols])
        found = self._layouts.get(key)
        if found is None:
            if len(self._layouts) >= _MAX_REMEMBERED_SIZES:
                self._layouts.clear()
            found = [[(_shape(dims, sizes), dtype) for dtype, dims in side] for side in self._types]
            self._layouts[key] = found
        return found

    def bind(self, sizes: Sizes) -> NativeInstance:
        return NativeInstance(self, sizes)

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        wanted, given = self.layouts(sizes)
        arrays = []
        for array, (shape, dtype) in zip(inputs, wanted, strict=True):
            arrays.append(np.asarray(array, dtype, order="C"))
            if arrays[-1].shape != shape:
                raise InputError(f"expected the shape {list(shape)}, not {list(array.shape)}")
        outputs = [np.empty(shape, dtype) for shape, dtype in given]
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = _Frame(weakref.proxy(self))  # a cycle would keep old versions in memory
        frame.point_at(arrays + outputs, sizes)
        if self.can_cancel and (current := CURRENT.get()):
            status = _cancellable(self.function, frame.words, current)
        else:
            status = self.function(frame.words)
        self._idle.append(frame)
        if status:
            raise failed_check(self.checks[status - 1])
        return outputs


def load(
    artifact: Artifact,
    folder: Path,
    variables: Variables,
    *,
    threads: int = 1,
    target: str | None = None,
) -> NativeExecutable:
    """Loads the object for `target`, or else the best one that this machine runs.

    `variables` gives the packed weights as well as the raw variables.
    """
    info = artifact.info
    if info["abi"] != abi.VERSION:
        raise CannotLoad("the native code was written by another version of cellmill")
    names = [name for name in info["objects"] if target is None or name == resolve(target).name]
    best = best_here(names)
    if best is None:
        raise CannotLoad(
            f"the native code is for {', '.join(info['objects'])}, and this machine does not run "
            + (target or "any of these")
        )
    code = (folder / info["objects"][best.name]).read_bytes()
    return NativeExecutable(info, code, best, variables, threads)
