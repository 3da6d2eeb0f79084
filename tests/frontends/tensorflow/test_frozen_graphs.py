"""Frozen graphs: their ends, their cuts, their weights, and files that only look like one."""

import gzip
import json

import numpy as np
import pytest
from assertions import assert_close
from commands import invoke
from conversions import ran
from flat_models import convert_model, dense_formula, dense_weights
from frozen_graphs import Frozen, Imported, dense_graph
from shared_data import DENSE

from cellmill.base.errors import ConfigError, ModelError
from cellmill.formats.frozen_graph import FrozenGraph
from cellmill.protos import tensorflow_pb2 as pb
from cellmill.runtime import load

WEIGHTS = dense_weights()
X = np.random.default_rng(1).normal(size=(3, 6)).astype(np.float32)
HIDDEN = X @ WEIGHTS["kernel"] + WEIGHTS["bias"]


@pytest.mark.parametrize("name", ["model.pb", "model.pbtxt", "model.bytes"])
def test_the_ends_of_a_graph_are_its_signature(name, tmp_path):
    graph = dense_graph(WEIGHTS)
    graph.input("unused", [2])
    graph.constant(np.float32(3), "stray")
    graph.op("NoOp", "^hidden", name="group")
    outputs = Imported(graph.write(tmp_path / name)).run({"x": X})
    assert list(outputs) == ["y"]
    assert_close(outputs["y"], np.float32(dense_formula(WEIGHTS, X)), 1e-5, "y")


def test_a_retrained_graph_compiles_nothing_and_diff_names_its_weights(tmp_path):
    first = dense_graph(WEIGHTS).write(tmp_path / "first.pb")
    weights = WEIGHTS | {"kernel": dense_weights(1)["kernel"]}
    second = dense_graph(weights).write(tmp_path / "second.pb")
    convert_model(first, tmp_path / "out")
    result = convert_model(second, tmp_path / "out")
    assert ran(result) == ["load", "convert", "verify"]
    found = load(result["bundle"]).run({"x": X})["y"]
    assert_close(found, np.float32(dense_formula(weights, X)), 1e-4, "y")
    for other in (second, result["bundle"]):
        report = json.loads(invoke("diff", first, other, "--json").output)
        assert [change["name"] for change in report["weights"]["changes"]] == ["kernel"]
    assert "program: same" in invoke("diff", first, second).output
    changed = dense_graph(WEIGHTS)
    changed.graph.node[-1].op = "Relu"
    assert "program: changed" in invoke("diff", first, changed.write(second)).output


@pytest.mark.parametrize("read", ["gain/read", "scale/ReadVariableOp"])
def test_a_scalar_variable_may_take_any_value_and_compile_nothing(read, tmp_path):
    for turn, gain in enumerate([1, 0.5, 0]):
        graph = Frozen()
        value = graph.op("Identity", graph.constant(np.float32(gain), "gain"), name=read)
        graph.op("Mul", graph.input("x", [None, 6]), value, name="y")
        result = convert_model(graph.write(tmp_path / f"{turn}.pb"), tmp_path / "out")
        assert ("myelin" in ran(result)) == (turn == 0)
        np.testing.assert_array_equal(load(result["bundle"]).run({"x": X})["y"], X * gain)


def test_weights_are_views_of_the_file(tmp_path):
    graph = FrozenGraph(dense_graph(dense_weights(0, 100, 100)).write(tmp_path / "model.pb"))
    assert graph.graph_def.ByteSize() < 400
    assert not graph.weights["kernel"].flags.writeable


def test_cuts(tmp_path):
    graph = dense_graph(WEIGHTS)
    guard = graph.op("CheckNumerics", "x", T=np.float32)
    graph.graph.node[-2].input.append(f"^{guard}")
    path = graph.write(tmp_path / "model.pb")
    assert_close(Imported(path, outputs=("hidden:0",)).run({"x": X})["hidden"], HIDDEN, 1e-5, "y")
    tail = Imported(path, inputs=("hidden",))
    assert tail.shapes() == {"hidden": [None, 20]}
    assert_close(tail.run({"hidden": HIDDEN})["y"], np.tanh(HIDDEN), 1e-5, "y")
    with pytest.raises(ConfigError, match=r"source\.outputs: .* 'hiden'; near matches: 'hidden'"):
        Imported(path, outputs=("hiden",))
    with pytest.raises(ModelError, match="'x': the outputs need it, but it is not among"):
        Imported(path, inputs=("bias",), outputs=("y",))


def test_a_cut_behind_an_op_that_does_not_convert(tmp_path):
    graph = dense_graph(WEIGHTS)
    graph.graph.node[0].op = "CustomReader"
    graph.graph.node[0].attr.clear()
    path = graph.write(tmp_path / "model.pb")
    with pytest.raises(ModelError, match=r"no placeholders.*source\.inputs"):
        Imported(path)
    assert_close(Imported(path, inputs=("x",)).run({"x": X})["y"], np.tanh(HIDDEN), 1e-5, "y")


def test_placeholders_with_defaults(tmp_path):
    def scaled(op):
        graph = dense_graph(WEIGHTS)
        off = graph.constant(np.array(False))
        flag = graph.op("PlaceholderWithDefault", off, name="flag", dtype=np.bool_, shape=())
        inner = graph.op("PlaceholderWithDefault", "y", dtype=np.float32, shape=(None, 20))
        switch = graph.math("Switch", inner, flag)
        graph.named("z", "Merge", switch, graph.math(op, f"{switch}:1"))
        return Imported(graph.write(tmp_path / f"{op}.pb"))

    assert_close(scaled("Neg").run({"x": X})["z"], np.tanh(HIDDEN), 1e-5, "y")
    assert_close(
        scaled("Neg").run({"x": X, "flag": np.array(True)})["z"], -np.tanh(HIDDEN), 1e-5, "y"
    )
    fixed = scaled("ForTraining")
    assert list(fixed.shapes()) == ["x"] and "['flag'] keep" in fixed.model.warnings[0]


def test_a_graph_with_variables_is_not_frozen(tmp_path):
    graph = Frozen()
    graph.math("Mul", graph.input("x", [2]), graph.variable("w", np.float32([1, 2])))
    with pytest.raises(ModelError, match="is not frozen"):
        Imported(graph.write(tmp_path / "graph.pbtxt"))


def test_inspect_and_its_check(tmp_path):
    graph = dense_graph(WEIGHTS)
    text = invoke("inspect", "--check", graph.write(tmp_path / "good.pb")).output
    for part in (
        "input  x: float32[?, 6]",
        "output y (Tanh)",
        "kernel  float32[6, 20]",
        "Converts",
    ):
        assert part in text
    graph.graph.node[-1].op = "Unheard"
    path = graph.write(tmp_path / "bad.pb")
    assert not json.loads(invoke("inspect", "--json", path).output)["conversion"]["converts"]
    assert "Unheard at node 'y'" in invoke("inspect", "--check", path, code=3).output
    invoke("inspect", "--check", DENSE / "variables" / "variables", code=3)


WHOLE = dense_graph(WEIGHTS).graph.SerializeToString()
META = pb.MetaGraphDef(graph_def=dense_graph(WEIGHTS).graph)
META.meta_info_def.stripped_op_list.op.add(name="Tanh")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (WHOLE[:300], "is cut short"),
        (b'node { name: "x" op: "Placeh', "is not a GraphDef in text form"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html><html>", "is a web page"),
        (gzip.compress(WHOLE, mtime=0), "is compressed"),
        ((DENSE / "saved_model.pb").read_bytes(), "the graph file of a SavedModel"),
        ((DENSE / "fingerprint.pb").read_bytes(), "not a GraphDef"),
        (META.SerializeToString(), "is a MetaGraphDef"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_graph(content, cause, tmp_path):
    path = tmp_path / "model.pb"
    path.write_bytes(content)
    for command in (
        ["convert", path, "-o", tmp_path / "out"],
        ["inspect", path],
        ["diff", path, path],
    ):
        assert cause in invoke(*command, code=3).output


def test_a_frozen_graph_named_as_a_saved_model(tmp_path):
    dense_graph(WEIGHTS).write(tmp_path / "saved_model.pb")
    assert "is a frozen graph, not a SavedModel" in invoke("inspect", tmp_path, code=3).output


@pytest.mark.exhaustive
def test_damage_is_always_a_model_error(tmp_path):
    random, path, converted = np.random.default_rng(0), tmp_path / "model.pb", 0
    whole = dense_graph(dense_weights(0, 3, 4), producer=0).graph.SerializeToString()
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.integers(256)
        path.unlink(missing_ok=True)
        path.write_bytes(damaged)
        try:
            converted += bool(Imported(path).model.functions)
        except ModelError:
            continue
    assert 0 < converted < 200
