"""What the builder knows of values, and the corners of primitives that TensorFlow never reaches."""

import numpy as np
import pytest

from cellmill.backends.reference.interpreter import Interpreter
from cellmill.base.errors import InputError
from cellmill.graph import kernels
from cellmill.graph.builder import Builder
from cellmill.graph.constraints import ShapeError
from cellmill.graph.rewrite import prune


def run(build, *arrays):
    b = Builder()
    result = build(b, *(b.input(x.dtype.name, x.shape) for x in arrays))
    return Interpreter(b.finish([result]), {}.__getitem__).run(arrays, {})[0]


X, NAN = np.float32([1, 2, 4]), np.nan


@pytest.mark.parametrize(
    ("build", "arrays", "expected"),
    [
        (Builder.div, [np.int32([-7, 7, 1]), np.int32([2, -2, 0])], [-3, -3, 0]),
        (lambda b, x, y: b.binary("rem", x, y), [np.int8([-7, 1]), np.int8([2, 0])], [-1, 0]),
        (lambda b, x, y: b.binary("shr", x, y), [np.int8([-8, 8]), np.int8([99, -1])], [-1, 8]),
        (
            lambda b, x: b.cast(x, "int8"),
            [np.float32([-1.9, 300, NAN, -np.inf])],
            [-1, 127, 0, -128],
        ),
        (lambda b, x, i: b.gather(x, i, checked=False), [X, np.int64([-5, 9])], [1, 4]),
        (lambda b, x, i: b.gather(x, i, checked=False), [X, np.uint64([2**63])], [4]),
        (lambda b, x, i: b.gather(x, i, checked=False), [X[:0], np.int64([0])], [0]),
        (lambda b, x, i: b.dynamic_slice(x, [i], [2]), [X, np.array(7)], [2, 4]),
        (lambda b, x, i: b.scatter(x, i, x, "add"), [X, np.int64([-1, 0, 3])], [3, 2, 4]),
        (lambda b, x: b.reduce("max", x, [0]), [X[:0]], -np.inf),
        (lambda b, x: b.arg("min", x, 0), [np.float32([0, NAN, NAN])], 1),
        (lambda b, x: b.argsort(x, descending=True), [np.float32([1, NAN, 1, 2])], [1, 3, 0, 2]),
    ],
)
def test_primitives_are_defined_on_every_operand(build, arrays, expected):
    assert run(build, *arrays).tolist() == expected


@pytest.mark.parametrize("patch", [1, 200, 1 << 22])
def test_a_convolution_is_the_same_in_pieces(monkeypatch, patch):
    monkeypatch.setattr(kernels, "_MAX_PATCH_ELEMENTS", patch)
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(2, 13, 4)), random.normal(size=(5, 2, 6))
    padded, expected = np.pad(x, [(0, 0), (1, 2), (0, 0)]), np.zeros((2, 3, 6))
    for place, tap, out in np.ndindex(3, 5, 6):
        group = padded[:, place * 3 + tap * 2, out // 3 * 2 :][:, :2]
        expected[:, place, out] += group @ weights[tap, :, out]
    found = run(lambda b, x, w: b.conv(x, w, [3], [2], [(1, 2)], 2), x, weights)
    np.testing.assert_allclose(found, expected)


def test_arithmetic_on_shapes_stays_symbolic():
    b = Builder()
    n, m = b.new_symbol(), b.new_symbol()
    shape = b.size_vector([n, 3, m], "int32")
    total = b.reduce("mul", b.add(shape, b.constant([1, 0, 0], "int32")), [0])
    assert b.bind_size(b.div(total, 3)) == n * m + m
    assert b.constant_value(b.lt(b.element(shape, 0), 0)).item() is False
    assert [node.op for node in prune(b.finish([total]).graph).nodes] == ["size", "cast"]


def test_float_constants_are_not_folded_away():
    b = Builder()
    doubled = b.mul(b.constant(X), 2)
    assert b.evaluate(doubled).tolist() == [2, 4, 8]
    assert prune(b.finish([doubled]).graph).nodes[-1].op == "mul"


def test_sizes_that_may_differ_become_constraints():
    b = Builder()
    n, m = b.new_symbol(), b.new_symbol()
    x = b.input("float32", [n, 2])
    (constraint,) = b.finish([b.add(x, b.input("float32", [m, 1]))]).constraints
    assert b.same(n * 2, m + n)
    constraint.check({"s1": 3, "s2": 3})
    with pytest.raises(InputError, match="these are 3 and 4"):
        constraint.check({"s1": 3, "s2": 4})
    with pytest.raises(ShapeError, match="needs 2 == 3"):
        b.add(x, b.constant(X))


def test_an_index_that_follows_its_loop_is_checked_only_if_it_can_leave():
    b = Builder()
    x = b.input("float32", [b.new_symbol()])
    (length,) = x.shape

    def checks(position):
        (ys,) = b.scan(length, [], [], lambda i, *_: ([], [b.gather(x, position(i))]))[1]
        return [node.op for node in b.producer(ys).attrs["body"].nodes].count("check")

    assert checks(lambda i: b.sub(b.size(length - 1), i)) == 0
    assert checks(lambda i: b.add(i, 1)) == 1
    assert checks(lambda i: b.mul(i, 2)) == 1
