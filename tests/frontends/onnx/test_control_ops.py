"""If, Loop, Scan and local functions with free sizes, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import BACKENDS, agrees, floats, model

CALLS = [{"x": floats(3, 4)}, {"x": -abs(floats(1, 4))}, {"x": abs(floats(6, 4))}]
WEIGHTS = {"w": floats(4, 4) / 2, "zero": np.float32(0), "limit": np.float32(500), "yes": True}
HEAD = "g (float[n, 4] x) => (float[a, b] y)"
GRAPHS = {
    "if": """{
        sum = ReduceSum<keepdims = 0>(x)
        is_up = Greater(sum, zero)
        y = If<then_branch = up () => (float[n, 4] a) { a = MatMul(x, w) },
               else_branch = down () => (float[n, 4] b) { b = Neg(x) }>(is_up)
    }""",
    "while": """{
        y = Loop<body = step (int64 i, bool on, float[n, 4] h) => (bool more, float[n, 4] next) {
            next = Add(h, h)
            size = ReduceL1<keepdims = 0>(next)
            more = Less(size, limit)
        }>("", yes, x)
    }""",
    "scan": """{
        first = ReduceMax<keepdims = 0, axes = [0]>(x)
        last, y = Scan<num_scan_inputs = 1, scan_input_directions = [1],
            body = step (float[4] h, float[4] row) => (float[4] next, float[4] out) {
                mixed = MatMul(h, w)
                next = Add(mixed, row)
                out = Tanh(next)
            }>(first, x)
    }""",
    "function": """{
        h = local.Leaky<slope = 0.5>(x, w)
        y = local.Leaky<slope = 0.1>(h, w)
    }
    <domain: "local", opset_import: ["" : 17]> Leaky <slope> (x, w) => (y) {
        p = MatMul(x, w)
        y = LeakyRelu<alpha: float = @slope>(p)
    }""",
}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize(
    "backends", [BACKENDS[:2], pytest.param(BACKENDS[2:], marks=pytest.mark.exhaustive)], ids=str
)
def test_it_compiles_and_matches(name, backends):
    agrees(model(f"{HEAD} {GRAPHS[name]}", 17, **WEIGHTS), *CALLS, backends=backends)


def test_a_loop_whose_value_grows_runs_on_the_host():
    text = """{
        y = Loop<body = step (int64 i, bool on, float[m, 4] h) => (bool more, float[k, 4] next) {
            more = Identity(on)
            next = Concat<axis = 0>(h, x)
        }>(count, yes, x)
    }"""
    agrees(model(f"{HEAD} {text}", count=np.int64(3), yes=True), *CALLS, native=False)
