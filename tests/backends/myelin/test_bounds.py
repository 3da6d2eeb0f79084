"""No kernel touches memory beyond an array, or relies on what the arena and outputs held."""

import ctypes
import math
import mmap

import numpy as np
import pytest
from myelin_cells import Sketch, compiled, packed
from random_graphs import RandomCell, seeds

from cellmill.backends.myelin import compiler, loader
from cellmill.base.errors import InputError

_PROTECT = ctypes.CDLL(None).mprotect
_PROTECT.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def fenced(shape, dtype, at_end):
    """An array of junk against a page that may not be touched. A stray access ends the process."""
    size = math.prod(shape) * dtype.itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    memory[:] = 0xFF if at_end else 0x7A
    for start in (0, mmap.PAGESIZE + room):
        assert _PROTECT(memory.ctypes.data + start, mmap.PAGESIZE, 0) == 0
    return np.ndarray(shape, dtype, memory, mmap.PAGESIZE + (room - size) * at_end)


def outcome(artifact, folder, store, inputs, sizes):
    variables = {name: loader.allocate(x.shape, x.dtype) for name, x in store.items()}
    for name, array in variables.items():
        array[...] = store[name]
    instance = loader.load(artifact, folder, variables.__getitem__).bind(sizes)
    for buffer, array in zip(instance.inputs, inputs, strict=True):
        buffer[...] = array
    try:
        instance.compute()
    except InputError as error:
        return str(error)
    return [output.tobytes() for output in instance.outputs]


@pytest.mark.parametrize("seed", seeds(7000, 20))
def test_random_cells_between_protected_pages(seed, tmp_path, monkeypatch):
    sample = RandomCell(seed, 10)
    artifact = compiler.compile_cell(sample.cell, tmp_path, "cell")
    store = packed(artifact, sample.variables)
    for inputs, sizes in sample.calls(4):
        outcomes = []
        for at_end in (False, True):
            monkeypatch.setattr(loader, "allocate", lambda s, d, end=at_end: fenced(s, d, end))
            outcomes.append(outcome(artifact, tmp_path, store, inputs, sizes))
        assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("threads", [1, 2])
def test_the_last_part_of_a_batch_may_need_the_largest_arena(threads, monkeypatch):
    monkeypatch.setattr(loader, "allocate", lambda shape, dtype: fenced(shape, dtype, True))
    b = Sketch()
    x, inward, around = b.transpose(b.x("n", 230, 16), [1, 0, 2]), b.w(16, 128), b.w(128, 128)

    def step(_, state, rows):
        return [b.unary("tanh", b.add(b.matmul(rows[0], inward), b.matmul(*state, around)))], []

    cell = b.finish(b.scan(230, [b.full([x.shape[1], 128], 0, "float32")], [x], step)[0])
    native = compiled(cell, b.values, threads=threads)
    inputs = b.array("float32", (40, 230, 16))
    alone = np.concatenate([native.run([row[None]], {"n": 1})[0] for row in inputs])
    for count in range(2, 41):
        instance = native.bind({"n": count})
        instance.inputs[0][...] = inputs[:count]
        instance.compute()
        np.testing.assert_allclose(instance.outputs[0], alone[:count], atol=1e-4)


def test_slots_are_large_enough_for_a_size_that_is_rounded_up(monkeypatch):
    """Padding by `-n % 8` gives `-8 * floordiv(-n, 8)` rows: more bytes, a lower factor."""
    monkeypatch.setattr(loader, "allocate", lambda shape, dtype: fenced(shape, dtype, True))
    b = Sketch()
    x = b.x("n", 16)
    x = b.pad(x, [0, 0], [-x.shape[0] % 8, 0], b.constant(0, "float32"))
    for width in (32, 64, 128, 256, 8):
        x = b.unary("tanh", b.matmul(x, b.w(x.shape[1], width)))
    b.agrees([x], {"n": 1}, {"n": 21})
