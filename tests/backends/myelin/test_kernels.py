"""Each kernel family against the reference, at sizes around its tiles and vectors."""

import numpy as np
import pytest
from myelin_cells import Sketch, compiled
from native_code import LEVELS_HERE

from cellmill.backends.myelin import compiler, targets
from cellmill.backends.myelin.codegen import products
from cellmill.graph import sizes


def over(name, *values):
    return [{name: value} for value in values]


@pytest.mark.parametrize("level", LEVELS_HERE)
def test_products_of_any_number_of_rows(level):
    b = Sketch()
    outputs = [
        b.unary("tanh", b.add(b.matmul(b.x("n", depth), b.w(depth, columns)), b.w(columns)))
        for depth, columns in [(33, 150), (7, 5), (20, 1), (1, 24), (0, 3), (4200, 17)]
    ]
    b.agrees(outputs, *over("n", *range(11), 47, 49, 71, 72, 73, 121), targets=[level])


@pytest.mark.parametrize("level", LEVELS_HERE)
def test_products_whose_weights_come_from_memory(level, monkeypatch):
    monkeypatch.setattr(products, "_CACHED_BYTES", 0)
    monkeypatch.setattr(products, "_DISTANT", 0)
    b = Sketch()
    outputs = [
        b.unary("tanh", b.matmul(b.x("n", 700), b.w(700, 128))),
        b.unary("erfc", b.matmul(b.x("n", 20), b.w(20, 151))),
        b.matmul(b.x("n", 601), b.w(601, 7)),
        b.conv(b.x(1, "n", 3, 100), b.w(3, 3, 100, 64), [1, 1], [1, 1], [(1, 1), (0, 0)]),
    ]
    b.agrees(outputs, *over("n", 1, 2, 7, 97, 143, 144, 145, 241), targets=[level])


@pytest.mark.parametrize("rows", [1, 2, 5, 9, 50])
def test_products_of_fixed_rows(rows):
    b = Sketch()
    b.agrees([b.matmul(b.x(rows, 19), b.w(19, 72))])


def test_products_of_computed_operands():
    b = Sketch()
    query, key = b.x("n", 3, "t", 12), b.x("n", "t", 3, 12)
    scores = b.matmul(query, b.transpose(key, [0, 2, 3, 1]))
    mixed = b.matmul(scores, b.transpose(key, [0, 2, 1, 3]))
    calls = [{"n": n, "t": t} for n, t in [(1, 1), (2, 17), (1, 70), (0, 3), (2, 0)]]
    b.agrees([scores, mixed, b.matmul(scores, b.mul(scores, 0.01))], *calls, tolerance=2e-4)


@pytest.mark.parametrize("dtype", ["float64", "int32", "float16"])
def test_products_of_other_types(dtype):
    b = Sketch()
    product = b.matmul(b.x("n", 9, dtype=dtype), b.w(9, 11, dtype=dtype))
    b.agrees([product], *over("n", 1, 7), tolerance=2e-3 if dtype == "float16" else 1e-12)


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "stride", "dilation", "padding"),
    [
        (3, 20, 1, 1, 1, 1),
        (1, 8, 1, 2, 1, 0),
        (8, 1, 1, 1, 1, 2),
        (5, 70, 1, 3, 2, 1),
        (42, 42, 42, 2, 1, 1),
        (4, 8, 4, 1, 2, 0),
        (6, 10, 2, 1, 1, 1),
    ],
)
def test_convolutions(channels, filters, groups, stride, dilation, padding):
    b = Sketch()
    x, shape = b.x("n", "h", 9, channels), (3, 2, channels // groups, filters)
    settings = [stride, 1], [dilation, dilation], [(padding, padding), (0, padding)], groups
    outputs = [b.maximum(b.conv(x, w, *settings), 0) for w in (b.w(*shape), b.x(*shape))]
    b.agrees(outputs, {"n": 1, "h": 5}, {"n": 3, "h": 12}, {"n": 0, "h": 6})


def test_three_dimensional_windows_of_symbolic_size():
    b = Sketch()
    x = b.x(2, 4, "h", "w", 3)
    padding = [(1, 0), (0, 1), (1, 1)]
    outputs = [b.conv(x, b.w(2, 2, 3, 3, 9), [1, 2, 1], [1, 1, 1], padding)]
    outputs += [b.pool(kind, x, [2, 2, 3], [2, 1, 2], padding) for kind in ("max", "add")]
    b.agrees(outputs, {"h": 3, "w": 4}, {"h": 6, "w": 1})


@pytest.mark.parametrize("length", [1, 2, 12, 30, 97, 256])
def test_fourier_transforms(length):
    b = Sketch()
    x = b.x("n", length), b.x("n", length)
    b.agrees([*b.fft(*x), *b.fft(*x, inverse=True)], *over("n", 0, 3))


def test_reductions_along_every_axis():
    b = Sketch()
    x = b.x(3, "n", 43)
    outputs = [b.reduce(k, x, axes) for k in ("add", "max") for axes in ([0], [1], [2], [0, 1, 2])]
    outputs += [b.arg("min", x, axis) for axis in (1, 2)]
    outputs += [b.cumulate("add", x, axis) for axis in (1, 2)]
    outputs += [b.reduce("mul", b.transpose(x, [0, 2, 1]), [2])]
    b.agrees(outputs, *over("n", 0, 1, 9))


@pytest.mark.parametrize("length", [9, 20, "n"])
def test_reductions_of_many_rows_at_once(length):
    b = Sketch()
    x = b.x(2, 19, length)
    outputs = [b.unary("tanh", b.reduce(kind, x, [2])) for kind in ("add", "min")]
    b.agrees(outputs, *over("n", 0, 3, 17))


def test_the_code_for_the_widest_vectors_is_right(monkeypatch):
    """LLVM splits AVX-512's vectors into this machine's, which tests the tiles and shuffles."""
    program, wide = compiler.Program, targets.resolve("x86-64-v4")
    monkeypatch.setattr(compiler, "Program", lambda *given: program(*given[:3], wide, given[4]))
    b = Sketch()
    x = b.x("n", 37)
    outputs = [b.maximum(b.matmul(b.mul(x, n), b.w(37, n)), 0) for n in (1, 9, 100)]
    outputs += [
        b.reduce("max", b.x(35, 21), [1]),
        b.reduce("add", x, [0]),
        b.matmul(b.x(33, 40), b.w(40, 1)),
    ]
    b.agrees(outputs, *over("n", 1, 2, 7, 50), tolerance=5e-4)


def test_long_sums_keep_their_digits():
    b, count = Sketch(), 3_000_000
    x = b.x("n")
    row = b.expand_dims(x, 0)
    ones = b.full([sizes.symbol("n"), 3], 1, "float32")
    outputs = [b.reduce("add", x, [0]), b.matmul(row, b.expand_dims(x, 1)), b.matmul(row, ones)]
    results = compiled(b.finish(outputs), {}).run([np.full(count, 0.1, np.float32)], {"n": count})
    for result, term in zip(results, (0.1, 0.01, 0.1), strict=True):
        np.testing.assert_allclose(result, count * term, rtol=2e-5)


def test_sorting_is_stable_with_nan_last():
    b = Sketch()
    x = b.x(2, "n", dtype="int32")
    floats = b.div(b.cast(b.sub(x, 3), "float32"), b.cast(b.binary("and", x, 2), "float32"))
    outputs = [b.argsort(v, descending=down) for v in (x, floats) for down in (False, True)]
    b.agrees(outputs, *over("n", 0, 1, 2, 5, 64, 100))
    first = [b.slice_axis(b.argsort(floats, descending=down), 1, 0, 5) for down in (False, True)]
    b.agrees(first, *over("n", 5, 6, 300))


def test_indices_are_clamped_or_dropped():
    b = Sketch()
    table, rows = b.x("n", 19), b.sub(b.x(11, dtype="int32"), 2)
    outputs = [b.gather(table, rows, axis, checked=False) for axis in (0, 1)]
    outputs += [b.scatter(table, rows, b.x(11, 19), mode) for mode in ("set", "add")]
    start = b.index(rows, 0, 0)
    window = b.dynamic_slice(table, [0, start], [table.shape[0], 17])
    outputs += [window, b.dynamic_update(table, b.unary("neg", window), [0, b.add(start, 1)])]
    b.agrees(outputs, *over("n", 0, 1, 3, 9))


def test_steps_split_among_threads_give_the_same_bits():
    b = Sketch()
    hidden = b.unary("tanh", b.matmul(b.x("n", 200), b.w(200, 300)))
    outputs = [hidden, b.reduce("add", hidden, [1]), b.reduce("max", hidden, [0])]
    outputs += [b.unary("exp", b.x("n", 301)), b.argsort(hidden)]
    cell, calls = b.finish(outputs), {"n": 999}
    inputs = b.inputs(cell, calls)
    one, three = (compiled(cell, b.values, threads=n).run(inputs, calls) for n in (1, 3))
    for expected, actual in zip(one, three, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("level", LEVELS_HERE)
def test_depthwise_convolutions_of_rows_in_spans(level):
    b, outputs = Sketch(), []
    for width, window, stride, dilation in [(14, 3, 1, 1), (23, 5, 2, 1), (13, 7, 1, 2)]:
        count = 21 if stride == 1 else 277
        settings = [stride] * 2, [dilation] * 2, [(window // 2 * dilation,) * 2] * 2, count
        y = b.conv(b.x("n", 3, width, count), b.w(window, window, 1, count), *settings)
        y = b.add(b.add(y, b.w(count)), b.x(*y.shape))
        outputs.append(y if stride == 1 else b.unary("tanh", y))
    b.agrees(outputs, *over("n", 0, 2), targets=[level])


def test_a_transpose_of_any_size():
    b = Sketch()
    x = b.x("n", "t", 3, "d")
    outputs = [b.transpose(b.mul(x, b.x("d")), [0, 2, 3, 1]), b.transpose(b.x(19, 8), [1, 0])]
    sizes = [(2, 8, 8), (1, 21, 13), (2, 7, 30), (1, 30, 1), (1, 0, 9)]
    b.agrees(outputs, *(dict(zip("ntd", each, strict=True)) for each in sizes))


def test_threads_share_one_transposed_matrix_of_any_size():
    b = Sketch()
    y = b.transpose(b.add(b.x("n", "h", "w"), 1), [0, 2, 1])
    shapes = [
        (1, 7, 40),
        (2, 40, 7),
        (2, 9, 17),
        (1, 0, 9),
        (1, 9, 0),
        (1, 301, 531),
        (1, 3, 50_000),
    ]
    b.agrees([y], *(dict(zip("nhw", shape, strict=True)) for shape in shapes), threads=3)
