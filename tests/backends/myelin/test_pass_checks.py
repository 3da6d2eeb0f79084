"""Myelin's passes give legal graphs, and keep the origin of every node."""

from dataclasses import replace

import pytest
from myelin_cells import Sketch

from cellmill.backends.myelin.passes import optimise as passes
from cellmill.backends.myelin.schedule import copies, overwriting
from cellmill.base.errors import CellmillError
from cellmill.graph.validate import validate


def recurrent():
    b = Sketch()

    def step(_, state, rows):
        with b.origin("cell"):
            h = b.unary("tanh", b.matmul(b.concat([rows[0], state[0]], 1), b.w(16, 8)))
        return [h], [h]

    with b.origin("loop"):
        _, (ys,) = b.scan(300, [b.x(1, 8)], [b.x(300, 1, 8)], step)
    return b, ys


def test_a_pass_that_breaks_the_graph_is_named(monkeypatch):
    def careless(graph):
        return replace(graph, nodes=graph.nodes[1:])

    monkeypatch.setattr(passes, "merge_products", careless)
    b = Sketch()
    with pytest.raises(CellmillError, match="after the pass careless: illegal graph: matmul"):
        b.lowered([b.matmul(b.x(2, 3), b.w(3, 4))])


def test_a_schedule_that_overwrites_a_live_value_is_refused(monkeypatch):
    def residual(step, *_):
        return next((load.buffer for load in list(step.reads())[2:]), None)

    b = Sketch()
    x = b.matmul(b.x(256, 8), b.w(8, 128))
    y = b.matmul(b.add(b.matmul(b.x(256, 8), b.w(8, 128)), x), b.w(128, 128))
    outputs = [b.matmul(y, b.transpose(x, [1, 0]))]
    b.lowered(outputs)
    monkeypatch.setattr(overwriting, "_dead_operand", residual)
    with pytest.raises(CellmillError, match=r"illegal schedule: .* has been overwritten"):
        b.lowered(outputs)


def test_a_schedule_that_updates_state_too_early_is_refused(monkeypatch):
    monkeypatch.setattr(copies, "_can_overwrite", lambda *_: True)
    b = Sketch()
    last, _ = b.scan(3, [b.x(4, 4)], [], lambda _, x, __: ([b.transpose(x[0], [1, 0])], []))
    with pytest.raises(CellmillError, match=r"after merging copies: .* still reads"):
        b.lowered(last)


def test_a_chunked_scan_is_legal_only_after_a_pass_and_only_if_its_prelude_fits():
    b, ys = recurrent()
    graph = passes.optimise(b.finish([ys]).graph)
    *others, scan = graph.nodes
    with pytest.raises(CellmillError, match=r"chunked_scan.* is no primitive"):
        validate(graph)
    wrong = replace(scan, attrs={**scan.attrs, "chunk": 7})
    with pytest.raises(CellmillError, match="do not fit"):
        validate(replace(graph, nodes=(*others, wrong)), optimised=True)


def test_split_and_batched_products_keep_their_layer():
    b, ys = recurrent()
    assert all(node.origin for node in passes.optimise(b.finish([ys]).graph).walk())
    info = b.lowered([ys], profile=True).info
    steps = zip(info["steps"], info["layers"], strict=True)
    assert [layer for step, layer in steps if step.startswith("product")] == ["cell", "cell"]


def test_a_folded_or_fused_step_names_all_of_its_layers():
    b = Sketch()
    with b.origin("dense"):
        y = b.matmul(b.x("n", 8), b.w(8, 80))
    with b.origin("norm"):
        y = b.add(b.mul(y, b.w(80)), b.w(80))
    with b.origin("squash"):
        y = b.unary("tanh", y)
    with b.origin("head"):
        y = b.matmul(y, b.w(80, 80))
    assert b.lowered([y], profile=True).info["layers"] == ["dense, norm, squash", "head"]


def test_merged_products_name_both_layers():
    b, heads = Sketch(), []
    x = b.x("n", 8)
    for name in ("left", "right"):
        with b.origin(name):
            heads.append(b.matmul(x, b.w(8, 8)))
    assert b.lowered(heads, profile=True).info["layers"][0] == "left, right"
