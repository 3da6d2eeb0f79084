"""Channels-first graphs lose their transposes, and `where` leaves its loop compiled."""

import numpy as np
import pytest
from assertions import assert_close
from myelin_cells import Sketch

from cellmill.backends.reference.interpreter import Interpreter
from cellmill.bundle.planning import heavy_host_work
from cellmill.graph import sizes
from cellmill.graph.ir import Cell, SizeError
from cellmill.graph.nn import resize, shapes
from cellmill.graph.nn.activations import softmax
from cellmill.graph.partition import needs_host
from cellmill.graph.simplify import simplify
from cellmill.graph.simplify.selections import compile_selections
from cellmill.graph.validate import validate

LAST, FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def conv(b, x, width=3):
    y = b.conv(b.transpose(x, LAST), b.w(width, width, x.shape[1], 8), [1, 1], [1, 1], [(0, 0)] * 2)
    return b.maximum(b.add(b.transpose(y, FIRST), b.w(8, 1, 1)), 0)


def normalised(b, x, axes):
    return b.sub(x, b.mul(b.reduce("add", x, axes, keepdims=True), 0.01))


def shuffled(b, x, split, perm, joined):
    n, _, h, w = x.shape
    return b.reshape(b.transpose(b.reshape(x, [n, *split, h, w]), perm), [n, *joined])


def repeated(b, x):
    n, c, h, w = x.shape
    wider = b.broadcast(b.reshape(x, [n, c, h, 1, w, 1]), [n, c, h, 2, w, 2])
    return b.reshape(wider, [n, c, 2 * h, 2 * w])


def pooled(b, x):
    return b.transpose(b.pool("max", b.transpose(x, LAST), [2, 2], [1, 1], [(0, 0)] * 2), FIRST)


def resized(b, x):
    for axis, method in ((2, resize.linear), (3, resize.cubic)):
        x = method(b, x, axis, resize.positions(b, x.shape[axis], 9, "half_pixel"))
    return x


def focused(b, x):
    """YOLOv5's first layer. With free sizes, the four parts' are equal only by constraints."""
    n, c, h, w = x.shape
    corners = [(0, 0), (1, 0), (0, 1), (1, 1)]
    return b.concat(
        [
            b.slice(x, [0, 0, i, j], [n, c, (h - i + 1) // 2, (w - j + 1) // 2], [1, 1, 2, 2])
            for i, j in corners
        ],
        1,
    )


def with_context(b, x):
    """As in DeepLab: the whole image's features, spread over it."""
    y = conv(b, b.reduce("max", x, [2, 3], keepdims=True), 1)
    for axis in (2, 3):
        y = resize.linear(b, y, axis, resize.positions(b, 1, x.shape[axis], "half_pixel"))
    return b.concat([x, y], 1)


def unshuffled(b, x):
    n, c, h, w = x.shape
    blocks = b.transpose(b.reshape(x, [n, c, h // 2, 2, w // 2, 2]), [0, 1, 3, 5, 2, 4])
    return b.reshape(blocks, [n, 4 * c, h // 2, w // 2])


BETWEEN = {
    "focus": focused,
    "context": with_context,
    "residual": lambda b, x: b.add(conv(b, x, 1), x),
    "concat": lambda b, x: b.concat([x, conv(b, x, 1), b.unary("neg", x)], 1),
    "split": lambda b, x: b.mul(b.slice_axis(x, 1, 0, 4), b.slice_axis(x, 1, 4, 4)),
    "pad": lambda b, x: b.pad(x, [0, 1, 2, 0], [0, 0, 1, 3], 0.5),
    "reflect": lambda b, x: shapes.pad(b, x, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect"),
    "pool": pooled,
    "resize": resized,
    "upsample": repeated,
    "instance norm": lambda b, x: normalised(b, x, [2, 3]),
    "layer norm": lambda b, x: normalised(b, x, [1]),
    "group norm": lambda b, x: b.reshape(
        normalised(b, b.reshape(x, [x.shape[0], 2, 4 * sizes.product(x.shape[2:])]), [2]), x.shape
    ),
    "squeeze and excite": lambda b, x: b.mul(
        b.unary("sigmoid", conv(b, b.reduce("max", x, [2, 3], keepdims=True), 1)), x
    ),
    "channels-last layer": lambda b, x: b.add(
        x, b.transpose(b.matmul(b.transpose(x, LAST), b.w(8, 8)), FIRST)
    ),
    "softmax of rows": lambda b, x: b.cumulate("add", softmax(b, x), 2),
}
SHUFFLES = {
    "blocks": unshuffled,
    "channels": lambda b, x: shuffled(b, x, [2, 4], [0, 2, 1, 3, 4], x.shape[1:]),
    "pixels": lambda b, x: shuffled(
        b, x, [2, 2, 2], [0, 1, 4, 2, 5, 3], [2, 2 * x.shape[2], 2 * x.shape[3]]
    ),
}


def agree(b, cell, other, inputs, values):
    validate(other.graph)
    results = (Interpreter(c, b.values.__getitem__).run(inputs, values) for c in (other, cell))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, 1e-5, "the rewritten cell")


@pytest.mark.parametrize("space", [(10, 8), ("h", "w")])
@pytest.mark.parametrize("name", [*BETWEEN, *SHUFFLES])
def test_only_the_first_and_last_transposes_remain(name, space):
    b = Sketch()
    cell = b.finish([conv(b, (BETWEEN | SHUFFLES)[name](b, conv(b, b.x("n", 3, *space))))])
    graph, values = simplify(cell.graph), {"n": 2, "h": 10, "w": 8}
    agree(b, cell, Cell(graph), b.inputs(cell, values), values)
    repeats, transposes = set(), 0  # transposing a broadcast only changes the strides of its reader
    for node in graph.nodes:
        is_move = node.op in ("reshape", "transpose")
        if node.op == "broadcast" or (is_move and node.inputs[0] in repeats):
            repeats.add(node.output)
        elif node.op == "transpose" and sum(dim != 1 for dim in node.output.shape) > 2:
            transposes += 1
    assert transposes == 2 + (name in SHUFFLES)


def test_a_channels_first_network_has_the_steps_of_a_channels_last_one():
    b = Sketch()
    x = conv(b, b.x("n", 3, 12, 12))
    y = b.reduce("add", conv(b, BETWEEN["residual"](b, x)), [2, 3])
    assert [step.split()[0] for step in b.steps(y)] == ["copy", *["product"] * 3, "add"]
    b.agrees([y], {"n": 2})


def looping(b, use, function="sets.where"):
    """A loop whose state meets a product, and then whatever `use` makes of its large elements."""

    def step(_, state, __):
        x = b.matmul(state[0], b.w(6, 6))
        with b.origin("picker"):
            (places,) = b.host(function, [b.lt(0.5, x)], [("int64", [None, 2])])
        return [b.add(x, b.mul(b.cast(use(b, x, places), "float32"), 0.1))], []

    return b.finish(b.scan(3, [b.x("n", 6)], [], step)[0])


USES = {
    "largest": lambda b, x, at: b.maximum(b.reduce("max", at, [0, 1]), -5),
    "count": lambda b, x, at: b.size(at.shape[0]),
    "masked sum": lambda b, x, at: b.reduce("add", b.gather(x, b.index(at, 1, 0)), [0]),
    "scatter": lambda b, x, at: b.scatter(x, b.index(at, 1, 0), b.gather(x, at_row(b, at)), "add"),
    "last": lambda b, x, at: b.reduce("add", b.index(at, 0, at.shape[0] - 1), [0]),
}


def at_row(b, places):
    return b.mul(b.index(places, 1, 1), 0)


@pytest.mark.parametrize("use", USES)
def test_where_does_not_keep_its_loop_on_the_host(use):
    b = Sketch()
    cell = looping(b, USES[use])
    compiled = compile_selections(cell)
    assert not any(map(needs_host, compiled.graph.nodes))
    agree(b, cell, compiled, b.inputs(cell, {"n": 5}), {"n": 5})
    nothing = [np.zeros((2, 6), np.float32)]
    if use != "last":
        agree(b, cell, compiled, nothing, {"n": 2})
        return
    for each in (cell, compiled):
        with pytest.raises(SizeError, match="slicing"):
            Interpreter(each, b.values.__getitem__).run(nothing, {"n": 2})


def test_products_that_stay_on_the_host_are_reported():
    b = Sketch()
    cell = compile_selections(looping(b, USES["count"], "sets.unique"))
    assert heavy_host_work([cell]).startswith("1 matrix product runs in NumPy")
    assert heavy_host_work([cell]).endswith("needs sets.unique (in picker)")
