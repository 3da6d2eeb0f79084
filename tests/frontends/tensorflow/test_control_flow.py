"""TensorFlow 2's loops, branches and lists: their results, and the form that they are given."""

import numpy as np
import pytest
from array_cases import CALLS
from control_cases import CASES, step
from tf_compare import Converted, compare, floats, specs_of, tf

from cellmill.formats.saved_model.reader import read_saved_model
from cellmill.frontends.tensorflow.cells import import_saved_model
from cellmill.graph.partition import needs_host
from cellmill.graph.passes import simplify


def traced(case):
    @tf.function
    def function(x, n):
        return {f"y{place}": y for place, y in enumerate(tf.nest.flatten(case(x, n)))}

    return function.get_concrete_function(**specs_of(CALLS))


@pytest.fixture(scope="module")
def functions():
    return {name: traced(case) for name, (case, _, _) in CASES.items()}


@pytest.fixture(scope="module")
def cells(functions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("control")
    tf.saved_model.save(tf.Module(), folder, functions)
    model = import_saved_model(read_saved_model(folder), None)
    return {name: simplify(each.cell, lambda *_: "") for name, each in model.functions.items()}


@pytest.mark.parametrize("on_host", [False, True])
def test_results(functions, on_host):
    chosen = {name: each for name, each in functions.items() if CASES[name][2] == on_host}
    compare(lambda x, n: {name: each(x=x, n=n) for name, each in chosen.items()}, *CALLS)


@pytest.mark.parametrize("name", CASES)
def test_form(cells, name):
    nodes = [node for node in cells[name].graph.walk() if node.graphs]
    assert (sorted(node.op for node in nodes), any(map(needs_host, nodes))) == CASES[name][1:]


@pytest.mark.parametrize("name", ["scan_both_ways", "iterate_over_a_tensor", "growing_list"])
def test_sequences_are_arguments_and_results_of_a_scan(cells, name):
    bodies = [node.attrs["body"] for node in cells[name].graph.nodes if node.op == "scan"]
    inside = {node.op for body in bodies for node in body.nodes}
    assert "matmul" in inside
    assert not inside & {"gather", "dynamic_update", "concat", "check"}
    assert all(value.dtype == "float32" for body in bodies for value in body.inputs[1:])


def test_loops_of_no_trips():
    def function(x):
        return {
            "mapped": tf.map_fn(lambda row: row + 1, x),
            "scanned": tf.scan(step, x[:, None], tf.ones([1, 4])),
        }

    compare(function, {"x": floats(0, 4)}, {"x": floats(2, 4)})


def test_checks_fail_only_where_they_run():
    def function(x, n):
        def body(t, total):
            return t + 1, total + tf.gather(x, t)

        total = tf.while_loop(lambda t, _: t < n, body, (0, 0.0), maximum_iterations=9)[1]
        picked = tf.cond(n < 3, lambda: tf.gather(x, n), lambda: tf.reduce_sum(x))
        with tf.control_dependencies([tf.debugging.assert_non_negative(n, message="n counts")]):
            return {"total": tf.debugging.check_numerics(total, "total"), "picked": picked + 0}

    def call(n, x=(1, 2, 4)):
        return {"x": np.float32(x), "n": np.array(n, np.int32)}

    model = Converted.of(function, [call(0), call(3, [1] * 5)]).agrees(call(0), call(2), call(3))
    model.rejects(call(4), "index is out of range")
    model.rejects(call(-1), "index is out of range|an assertion of the model failed: n counts")
    model.rejects(call(2, [np.inf, 0, 0]), "NaN or Inf")
