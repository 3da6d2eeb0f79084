import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from cellmill.backends.reference.interpreter import Interpreter
from cellmill.base.errors import CellmillError, ModelError
from cellmill.graph.builder import Builder
from cellmill.graph.ir import Graph, Node, Value
from cellmill.graph.partition import partition
from cellmill.graph.passes import simplify, widen
from cellmill.graph.serialize import cell_from_json, cell_to_json
from cellmill.graph.validate import validate


def simplified(builder, outputs, lifted=None):
    store = {} if lifted is None else lifted

    def lift(array, copy):
        store[f"c{len(store)}"] = array
        return f"c{len(store) - 1}"

    return simplify(builder.finish(outputs), lift)


def ops(cell):
    return [node.op for node in cell.graph.nodes]


def test_sizes_that_must_agree_become_one_symbol():
    b = Builder()
    x, y = (b.input("float32", [b.new_symbol(), b.new_symbol()]) for _ in range(2))
    cell = simplified(b, [b.matmul(b.add(x, y), b.variable("w", "float32", [4, 2]))])
    assert [repr(value) for value in cell.graph.inputs] == ["float32[n0, 4]"] * 2
    assert (ops(cell), cell.constraints) == (["add", "variable", "matmul"], ())


def test_sizes_that_cannot_agree_are_refused():
    b = Builder()
    x = b.input("float32", [b.new_symbol()])
    outputs = [b.add(x, b.input("float32", [size])) for size in (2, 3)]
    with pytest.raises(ModelError, match="no input fits"):
        simplified(b, outputs)


def test_float_constants_leave_the_cell_but_scalars_and_axes_stay():
    def build(mean):
        b, lifted = Builder(), {}
        x = b.sub(b.input("float32", [3]), b.constant(mean, "float32"))
        cell = simplified(b, [b.gather(b.mul(x, 2.0), b.constant([2, 0], "int32"))], lifted)
        return cell, lifted

    (first, lifted), (second, _) = build([1, 2, 3]), build([4, 5, 6])
    assert cell_to_json(first) == cell_to_json(second)
    assert list(lifted) == ["c0"]
    reloaded = cell_from_json(cell_to_json(first))
    (result,) = Interpreter(reloaded, lifted.get).run([np.float32([2, 2, 2])], {})
    assert result.tolist() == [-2, 2]


def test_zeros_of_either_sign_are_not_merged():
    b = Builder()
    x = b.input("float32", [])
    cell = simplified(b, [b.div(x, 0.0), b.div(x, -0.0), b.div(x, 0.0)])
    assert ops(cell).count("div") == 2
    assert Interpreter(cell, {}.get).run([np.float32(1)], {}) == [np.inf, -np.inf, np.inf]


def test_a_size_from_the_data_splits_the_cell_around_the_host():
    b = Builder()
    count, x = b.input("int64", []), b.input("float32", [])
    length = b.bind_size(b.add(count, 1))
    plan = partition(simplified(b, [b.mul(b.iota(length, "float32"), b.unary("exp", x)), x]))
    assert [segment.on_host for segment in plan.segments] == [False, True, False]
    assert "exp" in ops(plan.segments[2].cell)
    slots, sizes = [np.int64(2), np.float32(0)], {}
    for segment in plan.segments:
        operands = [np.asarray(slots[slot]) for slot in segment.inputs]
        slots += Interpreter(segment.cell, {}.get).run_binding(operands, sizes)
    assert [slots[slot].tolist() for slot in plan.results] == [[0, 1, 2], 0]


def test_a_size_is_used_only_after_the_host_has_bound_it():
    b = Builder()
    length = b.bind_size(b.input("int64", []))
    words = b.gather(b.input("string", [3]), b.iota(length), checked=False)
    (segment,) = partition(simplified(b, [words])).segments
    inputs = [np.array(2), np.array([b"a", b"b", b"c"], object)]
    assert Interpreter(segment.cell, {}.get).run(inputs, {})[0].tolist() == [b"a", b"b"]


def test_widening_removes_float32_rounding():
    b = Builder()
    x = b.input("float32", [])
    cell, small = b.finish([b.sub(b.add(x, 1.0), 1.0)]), np.array(2**-30, np.float32)
    assert Interpreter(cell, {}.get).run([small], {}) == [0]
    assert Interpreter(widen(cell), {}.get).run([small], {}) == [2**-30]


def test_an_illegal_node_is_named():
    x, y = Value("float32", (2,)), Value("float32", (3,))
    with pytest.raises(CellmillError, match=r"tanh.*do not fit"):
        validate(Graph((x,), (Node("tanh", (x,), (y,)),), (y,)))
    with pytest.raises(CellmillError, match="not in scope"):
        validate(Graph((), (Node("reshape", (x,), (y,)),), (y,)))


def test_products_on_the_host_obey_the_limit_on_threads():
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    b, seen = Builder(), set()
    x = b.input("float32", [2, 2])
    cell = b.finish([b.matmul(x, x)])
    with threadpool_limits(2):
        interpreter = Interpreter(cell, {}.get, lambda *_: seen.update(threads()), threads=1)
        interpreter.run([np.eye(2, dtype="float32")], {})
        assert (seen, threads()) == ({1}, {2})
