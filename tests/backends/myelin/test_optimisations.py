"""Each optimisation happens, and changes no result."""

import numpy as np
import pytest
from myelin_cells import Sketch, arena_bytes, compiled

from cellmill.backends.myelin import compiler
from cellmill.backends.myelin.codegen.kernel import is_repeatable
from cellmill.backends.myelin.schedule import overwriting
from cellmill.graph import sizes


def products(steps):
    return [step for step in steps if step.startswith("product")]


def recurrence(b, x, project, **options):
    def body(index, carries, rows):
        state = b.unary("tanh", project(rows[0], carries[0]))
        return [state], [state]

    start = b.full([x.shape[1], 24], 0, "float32")
    last, every = b.scan(x.shape[0], [start], [x], body, **options)
    return [*last, *every]


def test_a_dense_layer_and_its_views_are_one_step():
    b = Sketch()
    x = b.slice_axis(b.x("n", 5, 40), 2, 3, 32)
    y = b.add(b.matmul(x, b.transpose(b.w(20, 32), [1, 0])), b.w(20))
    y = b.reshape(b.mul(y, b.unary("sigmoid", y)), [-1, 100])
    assert b.steps(y) == ["product [n, 5, 20] over [32], then add sigmoid mul"]
    b.agrees([y], {"n": 3})


def test_a_batch_normalisation_is_the_epilogue_of_its_convolution():
    b = Sketch()
    y = b.add(b.conv(b.x("n", 9, 3), b.w(3, 3, 10), [1], [1], [(0, 0)]), b.w(10))
    scale = b.div(b.w(10), b.unary("sqrt", b.add(b.unary("abs", b.w(10)), 0.001)))
    y = b.add(b.mul(y, scale), b.sub(b.w(10), b.mul(b.w(10), scale)))
    assert b.steps(y) == ["product [n, 7, 10] over [9], then add mul"]
    b.agrees([y], {"n": 2})


def test_large_terms_cancel_before_they_are_scaled():
    b = Sketch()
    x, identity, difference, bias, scale = b.x(1, 3), b.w(3, 3), b.w(3, 3), b.w(3), b.w(3)
    arrays = np.eye(3), np.eye(3) - [[1], [0], [0]], [-1.7e9] * 3, [1e-3] * 3
    b.values.update(zip(b.values, map(np.float32, arrays), strict=True))
    centred = b.add(b.matmul(x, identity), bias)
    outputs = [b.mul(centred, scale), b.mul(b.matmul(x, difference), scale)]
    given = np.float32([[1.7e9, 1.7e9 + 1024, 1.7e9 - 512]])
    for result in compiled(b.finish(outputs), b.values).run([given], {}):
        np.testing.assert_allclose(result, [[0, 1.024, -0.512]], rtol=1e-6)


def test_a_product_that_is_also_used_unscaled_is_computed_once():
    b = Sketch()
    y = b.matmul(b.x("n", 9), b.w(9, 10))
    outputs = [y, b.mul(y, b.w(10))]
    assert len(products(b.steps(*outputs))) == 1
    b.agrees(outputs, {"n": 2})


def test_narrow_products_of_one_input_are_merged():
    b = Sketch()
    x = b.x("n", 12)
    outputs = [b.unary("exp", b.matmul(x, b.mul(b.w(12, n), 0.5))) for n in (5, 1, 30)]
    assert products(b.steps(*outputs)) == ["product [n, 36] over [12]"]
    b.agrees(outputs, {"n": 7})


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("bounded", [False, True])
def test_the_input_part_of_a_joined_product_is_batched_over_trips(reverse, bounded):
    b = Sketch()
    weights = b.w(34, 24)
    trips = b.size(sizes.symbol("t") - 3) if bounded else None

    def project(row, state):
        return b.matmul(b.concat([state, b.unary("neg", row)], 1), weights)

    outputs = recurrence(b, b.x("t", "n", 10), project, reverse=reverse, iterations=trips)
    inward, around = products(b.steps(*outputs))
    assert inward.endswith(", n, 24] over [10]")
    assert around.startswith("product [n, 24] over [24]")
    shapes = [(0, 1), (1, 1), (5, 0), (101, 1), (200, 1), (23, 13), (5, 100)]
    b.agrees(outputs, *({"t": t, "n": n} for t, n in shapes))


def test_folded_and_merged_projections_are_batched_too():
    b = Sketch()

    def project(row, state):
        gate, value = (b.mul(b.matmul(row, b.w(10, 24)), b.w(24)) for _ in range(2))
        return b.add(b.mul(gate, state), value)

    outputs = recurrence(b, b.x("t", "n", 10), project)
    assert products(b.steps(*outputs)) == ["product [chunk, n, 48] over [10]"]
    b.agrees(outputs, {"t": 30, "n": 7})


@pytest.mark.parametrize("trips", [None, 3])
def test_a_sequence_is_written_in_the_order_that_it_is_wanted_in(trips):
    b = Sketch()
    limit = None if trips is None else b.constant(trips, "int64")
    every = b.transpose(recurrence(b, b.x("t", "n", 24), b.add, iterations=limit)[1], [1, 0, 2])
    assert not b.steps(every)[-1].startswith("copy")
    b.agrees([every], {"t": 5, "n": 3})


def test_projections_take_no_memory_per_trip():
    b = Sketch()
    inward, around = b.w(1, 24), b.w(24, 24)
    last, _ = recurrence(
        b, b.x("t", 1, 1), lambda row, h: b.add(b.matmul(row, inward), b.matmul(h, around))
    )
    assert arena_bytes(compiled(b.finish([last]), b.values), t=1_000_000) < 20_000


def test_an_embedding_is_folded_into_the_recurrence_that_reads_it():
    b = Sketch()
    x = b.reverse(b.transpose(b.gather(b.w(7, 10), b.x("n", "t", dtype="int32")), [1, 0, 2]), 0)
    inward, around = b.w(10, 24), b.w(24, 24)
    outputs = recurrence(b, x, lambda row, h: b.add(b.matmul(row, inward), b.matmul(h, around)))
    assert len(products(b.steps(*outputs))) == 1
    b.agrees(outputs, {"n": 3, "t": 5})


def test_invariant_work_leaves_a_while_loop():
    b = Sketch()
    x, limit = b.x("n"), b.x(dtype="int32")
    outputs = b.while_loop(
        [b.constant(0, "int32"), x],
        lambda now: b.lt(now[0], limit),
        lambda now: [b.add(now[0], 1), b.add(now[1], b.unary("exp", x))],
    )
    steps = b.steps(*outputs)
    assert steps.index("exp [n]") < steps.index("lt []")
    b.agrees(outputs, {"n": 11}, {"n": 2}, {"n": 20})


def test_carries_are_updated_in_place():
    b = Sketch()
    x = b.x("t", 9)

    def body(index, carries, rows):
        before = b.dynamic_slice(carries[0], [b.sub(index, 1), 0], [1, 9])
        written = b.dynamic_update(carries[0], b.add(before, rows[0]), [index, 0])
        where = b.reshape(b.binary("and", index, 3), [1])
        return [written, b.scatter(carries[1], where, b.expand_dims(rows[0], 0), "add")], []

    outputs, _ = b.scan(x.shape[0], [x, x], [x], body)
    assert b.steps(*outputs).count("copy [t, 9]") == 2  # the first values, and never again
    b.agrees(outputs, {"t": 1}, {"t": 14})


def test_carries_that_swap_or_shift_read_their_old_values():
    b = Sketch()
    first, second = b.x(19), b.x(19)

    def body(index, now, rows):
        return [now[1], now[0], b.add(b.reverse(now[2], 0), now[0])], [now[2]]

    carries, ys = b.scan(5, [first, second, first], [], body)
    b.agrees([*carries, *ys])


def test_the_arena_does_not_grow_with_the_depth():
    b = Sketch()
    x, weights = b.x("n", 64), b.w(64, 64)
    for _ in range(40):
        x = b.unary("tanh", b.matmul(x, weights))
    assert arena_bytes(compiled(b.finish([x]), b.values), n=1000) < 2.1 * 1000 * 64 * 4


def test_a_long_chain_shares_its_kernels():
    def functions(length):
        b = Sketch()
        x, weights = b.x("n", 8), b.w(8, 8)
        for _ in range(length):
            x = b.unary("tanh", b.add(b.matmul(x, weights), x))
        return b.lowered([x]).ir.count("internal void @product.")

    assert functions(600) == functions(3) > 0


def test_a_long_elementwise_chain_is_right():
    b = Sketch()
    x = b.x("n", dtype="int32")
    for _ in range(300):
        x = b.add(b.mul(x, 3), b.binary("shr", x, 2))
    assert 1 < len(b.steps(x)) < 60
    b.agrees([x], {"n": 13})


def test_not_a_number_stays_where_it_is():
    b = Sketch()
    y = b.maximum(b.conv(b.x(1, 30, 1), b.w(3, 1, 1), [1], [1], [(1, 1)]), 0)
    x = np.zeros((1, 30, 1), np.float32)
    x[0, 10] = np.nan
    (result,) = compiled(b.finish([y]), b.values).run([x], {})
    assert np.flatnonzero(np.isnan(result)).tolist() == [9, 10, 11]


@pytest.mark.parametrize("later_reader", [False, True])
def test_a_residual_is_added_in_place_unless_it_is_read_again(later_reader):
    b = Sketch()
    stream = b.matmul(b.x(701, 5), b.w(5, 70))
    branch = b.matmul(b.unary("tanh", b.matmul(stream, b.w(70, 3))), b.w(3, 70))
    outputs = [b.matmul(b.add(branch, stream), b.w(70, 4))]
    if later_reader:
        outputs += [b.add(b.matmul(outputs[0], b.w(4, 70)), stream)]
    b.agrees(outputs, tolerance=1e-4)
    assert all(map(is_repeatable, compiler.schedule(b.finish(outputs)))) == later_reader


def test_nothing_that_other_positions_read_is_overwritten(monkeypatch):
    monkeypatch.setattr(overwriting, "_FEWEST_ELEMENTS", 0)
    b = Sketch()
    x = b.matmul(b.x("n", 19), b.w(19, 19))
    centred = b.sub(x, b.reshape(b.reduce("max", x, [1]), [x.shape[0], 1]))
    mixed = b.add(b.matmul(centred, b.w(19, 19)), centred)
    flipped = b.add(b.reverse(mixed, 0), mixed)
    b.agrees([b.matmul(flipped, b.w(19, 5))], {"n": 1}, {"n": 130}, tolerance=1e-4)
