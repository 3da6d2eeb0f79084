"""A batch runs in parts exactly where its samples are independent."""

import numpy as np
import pytest
from myelin_cells import Sketch, arena_bytes, compiled

from cellmill.backends.myelin.passes.batches import find_batches
from cellmill.base.errors import InputError


def recurrent(b, x):
    def body(index, now, rows):
        return [b.unary("tanh", b.add(b.matmul(now[0], around), rows[0]))], now

    around, rows = b.w(6, 6), b.transpose(x, [1, 0, 2])
    every = b.scan(4, [b.full(rows.shape[1:], 0, "float32")], [rows], body)[1][0]
    return b.transpose(every, [1, 0, 2])


def zero(b):
    return b.constant(0, "int64")


# Each takes x[n, 4, 6].
INDEPENDENT = {
    "flattened rows": lambda b, x: b.reshape(b.matmul(b.reshape(x, [-1, 6]), b.w(6, 6)), x.shape),
    "attention": lambda b, x: b.matmul(x, b.transpose(x, [0, 2, 1])),
    "recurrence": recurrent,
    "a shared input": lambda b, x: b.add(x, b.cumulate("add", b.x(6), 0)),
    "embedding": lambda b, x: b.gather(b.w(7, 3), b.arg("max", x, 2)),
    "windows": lambda b, x: b.pool(
        "max", b.conv(x, b.w(2, 6, 5), [1], [1], [(1, 1)]), [2], [1], [(0, 0)]
    ),
}
MIXING = {
    "mean": lambda b, x: b.sub(x, b.reduce("add", x, [0], keepdims=True)),
    "running total": lambda b, x: b.cumulate("add", x, 0),
    "reversed": lambda b, x: b.reverse(x, 0),
    "position": lambda b, x: b.add(x, b.reshape(b.iota(x.shape[0], "float32"), [-1, 1, 1])),
    "count": lambda b, x: b.div(x, x.shape[0]),
    "reinterpreted": lambda b, x: b.reshape(b.transpose(x, [1, 0, 2]), x.shape),
    "regathered": lambda b, x: b.gather(x, b.x("n", dtype="int32"), checked=False),
    "scattered": lambda b, x: b.scatter(x, b.x("n", dtype="int32"), x, "add"),
    "rolled": lambda b, x: b.slice_axis(b.concat([x, x], 0), 0, 1, x.shape[0]),
    "first updated": lambda b, x: b.dynamic_update(x, b.x(1, 4, 6), [zero(b)] * 3),
    "sorted": lambda b, x: b.transpose(b.argsort(b.transpose(x, [2, 1, 0])), [2, 1, 0]),
    "similarities": lambda b, x: b.matmul(b.index(x, 1, 0), b.transpose(b.index(x, 1, 1), [1, 0])),
    "as time": lambda b, x: b.scan(x.shape[0], [b.x(4, 6)], [x], lambda i, c, r: (r, c))[1][0],
    "as space": lambda b, x: b.transpose(
        b.pool("add", b.transpose(x, [1, 0, 2]), [3], [1], [(1, 1)]), [1, 0, 2]
    ),
}


@pytest.mark.parametrize("name", [*INDEPENDENT, *MIXING])
def test_only_independent_samples_run_in_parts(name):
    b = Sketch()
    y = {**INDEPENDENT, **MIXING}[name](b, b.unary("tanh", b.x("n", 4, 6)))
    assert (find_batches(b.finish([y])) is not None) == (name in INDEPENDENT)
    if name in INDEPENDENT:
        b.agrees([y], {"n": 0}, {"n": 2}, {"n": 9001}, threads=3)


def test_the_arena_is_that_of_a_part():
    b = Sketch()
    hidden = b.unary("tanh", b.matmul(b.x("n", 100, 8), b.w(8, 64)))
    native = b.agrees([b.matmul(hidden, b.w(64, 8))], {"n": 333})
    assert arena_bytes(native, n=10_000) < 1 << 20


def test_a_head_with_one_row_a_sample_does_not_hold_the_batch_together():
    b = Sketch()
    hidden = b.unary("tanh", b.matmul(b.x("n", 1000, 100), b.w(100, 100)))
    y = b.matmul(b.reduce("max", hidden, [1]), b.w(100, 100))
    native = b.agrees([y], {"n": 3}, {"n": 4}, {"n": 13}, threads=2)
    assert arena_bytes(native, n=40) < 3 * arena_bytes(native, n=1)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_check_fails_in_any_part(threads):
    b = Sketch()
    y = b.matmul(b.gather(b.x(7, 500), b.x("n", dtype="int32")), b.w(500, 9))
    native, table = compiled(b.finish([y]), b.values, threads=threads), b.array("float32", (7, 500))
    for place in (0, 1500, 2999):
        ids = np.zeros(3000, np.int32)
        ids[place] = 7
        with pytest.raises(InputError, match="out of range"):
            native.run([table, ids], {"n": 3000})
