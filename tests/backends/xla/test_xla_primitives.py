"""Every primitive, exported with symbolic sizes and loaded again, against the NumPy kernels."""

import itertools

import numpy as np
import pytest
from xla_cells import M, N, Twins, sample

from cellmill.backends.xla import kernels
from cellmill.base.errors import InputError
from cellmill.graph import dtypes, primitives, sizes
from cellmill.graph.builder import Builder

KINDS = ("add", "mul", "max", "min")
FLOAT_EDGES = [0, -0.0, 0.5, 1.5, 2.5, -1, -3, 41, 300, -300, 3e9, -1e19, np.inf, -np.inf, np.nan]


def edges(dtype):
    numpy_type = dtypes.to_numpy(dtype)
    if dtype in dtypes.INTEGERS:
        limits = np.iinfo(numpy_type)
        values = [limits.min, limits.max, 0, 1, 2, 7, 64, -1, -7]
        return np.array([value for value in values if value >= limits.min], numpy_type)
    with np.errstate(over="ignore"):
        return np.array(FLOAT_EDGES).astype(numpy_type)


def test_every_primitive_is_covered():
    control = {"variable", "scan", "while", "cond", "check", "host"}
    assert set(primitives.ATTRIBUTES) == kernels.COMPUTABLE | control


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "int8", "int64", "uint64", "bool"]
)
def test_elementwise_on_all_pairs_of_edge_values(dtype, tmp_path):
    unary, binary = set(), {"add", "mul", "max", "min"} | primitives.COMPARE
    if dtype in dtypes.FLOATS:
        unary, binary = unary | primitives.FLOAT_UNARY, binary | {"pow", "atan2"}
    else:
        unary, binary = unary | {"not"}, binary | {"and", "or", "xor"}
    if dtype != "bool":
        unary, binary = unary | {"neg", "abs", "sign"}, binary | {"sub", "div", "rem"}
    if dtype in dtypes.INTEGERS:
        binary |= {"shl", "shr"}
    b = Builder()
    x, y = b.input(dtype, [N]), b.input(dtype, [N])
    outputs = {op: b.unary(op, x) for op in sorted(unary)}
    outputs |= {op: b.binary(op, x, y) for op in sorted(binary)}
    outputs |= {target: b.cast(x, target) for target in sorted(dtypes.COMPILED)}
    outputs["select"] = b.select(b.lt(x, y), x, y)
    outputs["bitcast"] = b.bitcast(x, f"int{8 * dtypes.to_numpy(dtype).itemsize}")
    pairs = [grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))]
    Twins(b, outputs, tmp_path).agree(pairs, n=len(pairs[0]))


def test_division_by_a_constant_or_a_repeated_value_is_exact(tmp_path):
    b = Builder()
    x, y = b.input("float32", [64]), b.input("float32", [])
    twins = Twins(b, [b.div(x, 41.0), b.div(x, y)], tmp_path)
    quotients = np.arange(64, dtype=np.float32)
    for result in twins.xla.run([quotients * 41, np.array(41, np.float32)], {}):
        np.testing.assert_array_equal(result, quotients)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sixteen_bit_floats_are_rounded_after_each_step(dtype, tmp_path):
    b = Builder()
    x, y = b.input(dtype, [1]), b.input(dtype, [1])
    twins = Twins(b, [b.sub(b.add(x, y), x)], tmp_path)
    inputs = [np.array([value], dtypes.to_numpy(dtype)) for value in (4096, 1)]
    assert twins.xla.run(inputs, {})[0] == 0


def test_data_movement(tmp_path):
    b = Builder()
    x, at = b.input("float32", [N, M, 4]), b.input("int64", [])
    ids = b.input("int32", [M, 2])
    part = sizes.minimum(M, 3)
    window = b.dynamic_slice(x, [0, at, at], [N, part, 2])
    outputs = [
        b.reshape(b.transpose(x, [2, 0, 1]), [-1, M]),
        b.reverse(x, 1),
        b.slice(x, [0, 0, 3], [N, sizes.ceildiv(M, 2), 2], [1, 2, -2], in_bounds=True),
        b.slice(x, [0, M - part, 0], [N, part, 4], in_bounds=True),
        b.concat([x, b.full([N, 2, 4], 7, "float32"), x], 1),
        b.pad(x, [1, N, 0], [0, sizes.maximum(5 - M, 0), 2], -1),
        b.gather(x, ids, 0, checked=False),
        b.gather(x, at, 2, checked=False),
        window,
        b.dynamic_update(x, b.unary("neg", window), [at, at, 1]),
        b.iota(N * M),
        b.size_vector([N - 9, (N - 9) // 2, M % 3, sizes.floordiv(M, N - 2)]),
    ]
    twins = Twins(b, outputs, tmp_path)
    for n, m, start in [(3, 7, -2), (3, 7, 2**40), (1, 1, 1), (2, 4, 1), (0, 2, 0), (2, 0, 0)]:
        indices = np.random.default_rng(0).integers(-2, 5, (m, 2), np.int32)
        twins.agree([sample("float32", n, m, 4), np.array(start), indices], n=n, m=m)


def test_sizes_that_only_constraints_make_valid(tmp_path):
    b = Builder()
    x, y, shorter = b.input("int64", [N]), b.input("int64", [M]), b.input("int64", [N - 3])
    outputs = [
        b.reshape(x, [-1, 3]),
        b.add(b.slice_axis(x, 0, 3, N - 3), shorter),
        b.coerce(y, [4], "a test"),
        b.slice_axis(b.constant(np.arange(9)), 0, 1, M),
        b.full([sizes.symbol("hidden"), N - M], 1, "int8"),
    ]
    inputs = [np.arange(6) + 2**40, np.arange(4), np.arange(3)]
    Twins(b, outputs, tmp_path).agree(inputs, n=6, m=4, hidden=5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "uint8", "bool"])
def test_reductions_orders_and_scatters(dtype, tmp_path):
    b = Builder()
    x, rows, updates = b.input(dtype, [N, M]), b.input("int64", [6]), b.input(dtype, [6, M])
    outputs = {f"reduce {kind}": b.reduce(kind, x, [1]) for kind in KINDS}
    outputs |= {f"cumulate {kind}": b.cumulate(kind, x, 0) for kind in KINDS}
    outputs |= {f"arg {kind}": b.arg(kind, x, 1) for kind in ("max", "min")}
    outputs |= {f"sort {down}": b.argsort(x, descending=down) for down in (False, True)}
    outputs |= {f"scatter {mode}": b.scatter(x, rows, updates, mode) for mode in (*KINDS, "set")}
    twins = Twins(b, outputs, tmp_path)
    for n, m in [(4, 9), (3, 0)]:
        values, new = (sample("int64", count, m).astype(dtypes.to_numpy(dtype)) for count in (n, 6))
        if dtype in dtypes.FLOATS and m:
            values[1, [2, 5]], values[2, :2] = np.nan, [0.0, -0.0]
        twins.agree([values, np.array([2, -1, 2, 2**32, 0, 2]), new], n=n, m=m)


def test_kernels_for_large_tensors_keep_nan_and_infinity(tmp_path):
    b = Builder()
    x = b.input("float32", [256, 512])
    outputs = [b.reduce(kind, x, axes) for kind in ("max", "min") for axes in ([0], [1], [0, 1])]
    outputs += [
        b.pool("max", b.reshape(x, [1, 256, 64, 8]), [2, 2], [2, 2], [(0, 0)] * 2),
        b.cumulate("max", x, 1),
        b.maximum(b.matmul(x, b.full([512, 64], 2**-9, "float32")), 0.0),
        b.reduce("add", b.minimum(b.maximum(x, -(2**-9)), 2**-9), [1]),
        *(b.reduce("add", b.unary(op, b.mul(x, 2**-9)), [1]) for op in ("exp", "tanh", "sigmoid")),
    ]
    values = sample("float32", 256, 512)
    values[[0, 7, 255], [3, 0, 511]] = np.nan
    values[20], values[21] = -np.inf, np.inf
    Twins(b, outputs, tmp_path).agree([values])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_products_and_windows(dtype, tmp_path):
    b = Builder()
    x = b.input(dtype, [N, M, 5, 4])
    same = sizes.maximum((sizes.ceildiv(M, 2) - 1) * 2 + 3 - M, 0)
    padding = [(same // 2, same - same // 2), (0, 1)]
    line, cube = b.reshape(x, [N, M, 20]), b.reshape(x, [N, M, 5, 2, 2])

    def weights(*shape):
        return b.constant(sample(dtype, *shape))

    outputs = [
        b.matmul(x, weights(4, 3)),
        b.matmul(b.transpose(line, [0, 2, 1]), line),
        b.conv(x, weights(3, 2, 2, 6), [2, 1], [1, 2], padding, groups=2),
        b.conv(line, weights(3, 20, 2), [3], [1], [(2, 0)]),
        b.conv(cube, weights(1, 2, 2, 1, 4), [1, 2, 1], [1, 1, 1], [(0, 0)] * 3, groups=2),
        *(b.pool(kind, x, [3, 2], [2, 2], padding) for kind in ("max", "add")),
    ]
    if dtype in dtypes.FLOATS:
        turned = b.transpose(x, [0, 1, 3, 2])
        for inverse in (False, True):
            outputs += b.fft(turned, b.mul(turned, turned), inverse=inverse)
    twins = Twins(b, outputs, tmp_path)
    for n, m in [(2, 6), (1, 1), (2, 0)] if dtype == "float32" else [(2, 5)]:
        twins.agree([sample(dtype, n, m, 5, 4)], n=n, m=m)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_infinity_stays_in_its_group_of_channels(dtype, tmp_path):
    b, outputs = Builder(), []
    x = b.input(dtype, [N, 4, 4, 4, 6])
    for rank, groups in itertools.product((1, 2, 3), (3, 6)):
        image = b.reshape(x, [N * 4 ** (3 - rank), *[4] * rank, 6])
        weights = b.constant(abs(sample(dtype, *[2] * rank, 6 // groups, 12)) + 1)
        outputs.append(b.conv(image, weights, [1] * rank, [1] * rank, [(0, 1)] * rank, groups))
    values = sample(dtype, 2, 4, 4, 4, 6)
    values[1, 2, 2, 2, 0] = np.inf
    Twins(b, outputs, tmp_path).agree([values], n=2)


def test_scans(tmp_path):
    b = Builder()
    x, trips = b.input("float32", [N, M]), b.input("int32", [])
    start = b.full([M], 1, "float32")

    def body(index, carries, rows):
        total = b.add(b.mul(carries[0], 0.5), rows[0])
        return [b.add(total, start)], [total, index]

    outputs = []
    for reverse, bound in itertools.product([False, True], [None, trips]):
        outputs += itertools.chain(
            *b.scan(N, [start], [x], body, reverse=reverse, iterations=bound)
        )
    twins = Twins(b, outputs, tmp_path)
    for n, bound in [(4, -1), (4, 2), (4, 9), (0, 3)]:
        twins.agree([sample("float32", n, 3), np.array(bound, np.int32)], n=n, m=3)


def test_the_first_failed_check_is_reported_from_any_depth(tmp_path):
    b = Builder()
    x = b.input("int64", [])
    b.check(b.ne(x, 1), "outside")

    def test(now):
        b.check(b.ne(now[0], 20), "in the test")
        return b.ne(now[0], 8)

    def refusing():
        b.check(b.ne(x, 3), "in a branch")
        b.check(b.lt(5, x), "later in a branch")
        return [x]

    def inner(index, carries, rows):
        return b.cond(b.eq(b.binary("and", x, 1), 1), refusing, lambda: carries), []

    def body(now):
        b.scan(2, now, [], inner)
        return [b.add(now[0], 2)]

    # From an odd start, only a failed check ends this loop.
    twins = Twins(b, b.while_loop([x], test, body), tmp_path)
    twins.agree([np.array(2)])
    failures = {1: "outside", 3: "in a branch", 5: "later in a branch", 10: "in the test"}
    for start, message in failures.items():
        for executable in (twins.reference, twins.xla):
            with pytest.raises(InputError, match=f"^{message}$"):
                executable.run([np.array(start)], {})
