"""The weights of a slim bundle: embedding tables, and the room that faster layouts may take."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from myelin_cells import Sketch, compiled, packed

from cellmill.backends.myelin import compiler
from cellmill.graph import dtypes


def stored_share(b, cell, **options):
    """The bytes that the code reads, over those of the raw weights."""
    with tempfile.TemporaryDirectory() as folder:
        artifact = compiler.compile_cell(cell, Path(folder), "cell", **options)
    store = packed(artifact, b.values)
    read = sum(store[name].nbytes for name in artifact.info["variables"])
    return read / sum(x.nbytes for x in b.values.values())


def rounded(table, weights):
    if weights != "int8":
        return table.astype(dtypes.to_numpy(weights)).astype(np.float32)
    unit = abs(table).max(1, keepdims=True) / 127
    return np.rint(table / unit) * unit


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(("weights", "share"), [("float32", 1), ("float16", 0.5), ("int8", 0.28)])
def test_a_table_is_stored_once_and_narrow(weights, share, tied):
    b = Sketch()
    table = b.w(203, 40)
    outputs = [b.gather(table, b.x("n", 2, dtype="int32"), 0)]
    if tied:
        head = b.transpose(b.reshape(table, [1, 203, 40]), [0, 2, 1])
        outputs += [b.matmul(outputs[0], b.reshape(head, [40, 203]))]
    cell = b.finish(outputs)
    assert stored_share(b, cell, weights=weights, slim=True) <= share * 208 / 203
    ids = np.array([[0, 202], [17, 31], [16, 191]], np.int32)
    rows = compiled(cell, b.values, weights=weights, slim=True).run([ids], {"n": 3})[0]
    np.testing.assert_allclose(rows, rounded(b.values["w0"], weights)[ids], 1e-6)
    exact = compiled(cell, b.values, weights=weights).run([ids], {"n": 3})[0]
    np.testing.assert_array_equal(exact, b.values["w0"][ids])


def test_a_square_table_is_not_taken_for_its_transpose():
    b = Sketch()
    table = b.w(70, 70)
    rows = b.gather(table, b.x("n", dtype="int32"), 0)
    b.agrees([rows, b.matmul(rows, table)], {"n": 5}, slim=True)


def test_winograd_may_enlarge_the_weights_only_a_little():
    b = Sketch()
    x = b.x(1, 12, 12, 48)
    for _ in range(40):
        x = b.conv(x, b.w(3, 3, 48, 48), [1, 1], [1, 1], [(1, 1)] * 2)
    cell = b.finish([x])
    assert 1 < stored_share(b, cell, slim=True) <= 1.05 < stored_share(b, cell)
