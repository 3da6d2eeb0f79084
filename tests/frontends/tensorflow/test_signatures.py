"""Inputs that declare no rank, and signatures that cannot serve."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
from flat_models import convert_model, dense_weights
from frozen_graphs import Frozen, Imported, dense_graph

from cellmill.base.errors import ModelError
from cellmill.formats import encode_tensor
from cellmill.formats.wire import crc32c, masked
from cellmill.protos import serving_pb2
from cellmill.runtime import load

WEIGHTS = dense_weights()
ANY_RANK = {"myelin": "none", "gate": {"waive": ["signatures"]}}


def test_an_empty_shape_is_unknown_only_in_old_graphs(tmp_path):
    graph = dense_graph(WEIGHTS, producer=21)
    assert Imported(graph.write(tmp_path / "old.pb")).shapes() == {"x": [None, None]}
    graph.signature(["x"], {"y": "y"})
    assert Imported(graph.save(tmp_path / "saved")).shapes() == {"x": [None, None]}
    graph.graph.versions.producer = 22
    with pytest.raises(ModelError, match="MatMul"):
        Imported(graph.write(tmp_path / "new.pb"))


def test_data_takes_its_rank_from_the_ops_and_a_rate_is_a_scalar(tmp_path):
    graph = Frozen()
    rows = graph.math("MatMul", graph.unranked("x"), graph.constant(WEIGHTS["kernel"]))
    graph.math("Add", graph.math("Mul", rows, graph.unranked("rate")), graph.unranked("bias"))
    found = Imported(graph.write(tmp_path / "model.pb"))
    assert found.shapes() == {"bias": [], "rate": [], "x": [None, None]}
    assert "'bias' has no fixed rank, and is taken as a scalar" in found.model.warnings[0]


def test_the_op_that_tells_a_rank_may_lie_behind_another_input(tmp_path):
    def before_a_product(op, dtype):
        graph = Frozen()
        mixed = graph.math(op, graph.unranked("a"), graph.unranked("b", dtype))
        graph.math("MatMul", mixed, graph.constant(WEIGHTS["kernel"]))
        return Imported(graph.write(tmp_path / f"{op}.pb"))

    assert before_a_product("TopKV2", np.int32).shapes() == {"a": [None, None], "b": []}
    with pytest.raises(ModelError, match=r"\['a', 'b'\] have no fixed rank"):
        before_a_product("Mul", np.float32)


def elementwise():
    graph = Frozen()
    graph.named("y", "Relu", graph.unranked("x"))
    graph.signature(["x"], {"y": "y"})
    graph.meta.signature_def["serving_default"].inputs["x"].tensor_shape.unknown_rank = True
    return graph


def rank_in(result):
    return len(load(result["bundle"]).signatures["serving_default"].inputs["x"].shape)


def test_a_rank_that_no_op_tells_comes_from_the_cases(tmp_path):
    path, case = elementwise().write(tmp_path / "model.pb"), tmp_path / "case.npz"
    with pytest.raises(ModelError, match=r"source\.shapes: \{x: \[null, 3\]\}"):
        Imported(path)
    for shape in [(2, 3), (2, 3, 4)]:
        np.savez_compressed(case, **{"in/x": np.ones(shape, np.float32)})
        result = convert_model(path, tmp_path / "out", verify={"cases": [str(case)]}, **ANY_RANK)
        assert rank_in(result) == len(shape)


def test_or_from_the_warm_up_requests(tmp_path):
    folder = elementwise().save(tmp_path / "model")
    (folder / "assets.extra").mkdir()
    for shape in [(2,), (2, 3, 4)]:
        log = serving_pb2.PredictionLog()
        log.predict_log.request.inputs["x"].ParseFromString(encode_tensor(np.ones(shape, "f")))
        parts = [struct.pack("<Q", log.ByteSize()), log.SerializeToString()]
        record = b"".join(part + struct.pack("<I", masked(crc32c(part))) for part in parts)
        (folder / "assets.extra" / "tf_serving_warmup_requests").write_bytes(record)
        assert rank_in(convert_model(folder, tmp_path / "out", **ANY_RANK)) == len(shape)


def trainable(serving="serving_default"):
    graph = Frozen()
    x, weight = graph.input("x", [2]), graph.variable("w", np.float32([1, 2]))
    graph.signature([x], {"y": graph.math("Mul", x, weight)}, serving)
    graph.signature([x], {"loss": graph.math("Gradient", graph.math("Assign", weight, x))}, "train")
    graph.signature([graph.unranked("any")], {"y": graph.math("Neg", "any")}, "vague")
    graph.meta.signature_def["vague"].inputs["any"].tensor_shape.unknown_rank = True
    return graph


def test_signatures_that_cannot_serve_are_left_out_and_named(tmp_path):
    result = convert_model(trainable().save(tmp_path / "model"), tmp_path / "out", myelin="none")
    manifest = json.loads(Path(result["bundle"], "manifest.json").read_text())
    assert list(manifest["signatures"]) == ["serving_default"]
    assert not manifest["signatures"]["serving_default"]["state"]
    left_out = manifest["source"]["left_out"]
    assert "Gradient" in left_out["train"][0] and "no fixed rank" in left_out["vague"][0]
    assert any("'train' was left out: Gradient" in note for note in result["notes"])


def test_the_default_a_listed_one_or_the_last_one_must_convert(tmp_path):
    graph = trainable("other")
    with pytest.raises(ModelError, match="Gradient"):
        Imported(graph.save(tmp_path / "listed"), signatures=("other", "train"))
    defined = graph.meta.signature_def
    defined["serving_default"].CopyFrom(defined["train"])
    with pytest.raises(ModelError, match="Gradient"):
        Imported(graph.save(tmp_path / "default"))
    del defined["serving_default"], defined["other"]
    with pytest.raises(ModelError, match="Gradient"):
        Imported(graph.save(tmp_path / "last"))


def test_a_signature_that_declares_the_wrong_type_is_left_out(tmp_path):
    """As one of TensorFlow Serving's own half_plus_three does."""
    graph = dense_graph(WEIGHTS)
    length = graph.op("StringLength", graph.input("text", [None], np.object_))
    graph.signature(["x"], {"y": "y"})
    graph.signature(["text"], {"length": length}, name="regress")
    signatures = graph.meta.signature_def
    signatures["regress"].inputs["text"].dtype = signatures["serving_default"].inputs["x"].dtype
    problem = "the input 'text' is declared as float32, but the graph takes string"
    model = Imported(graph.save(tmp_path)).model
    assert list(model.functions) == ["serving_default"]
    assert model.warnings == [f"the signature 'regress' was left out: {problem}"]
    with pytest.raises(ModelError, match=problem):
        Imported(tmp_path, signatures=("regress",))


def test_an_inner_tensor_without_a_declared_shape_has_the_one_that_the_graph_records(tmp_path):
    """As the input of half_plus_three, which follows its parser."""
    graph = dense_graph(WEIGHTS)
    inner = graph.math("Identity", "x")
    noted = graph.meta.graph_def.node[-1].attr["_output_shapes"].list.shape.add()
    noted.dim.add(size=-1), noted.dim.add(size=6)
    graph.signature(["x"], {"y": graph.math("Tanh", inner)})
    info = graph.meta.signature_def["serving_default"].inputs["x"]
    info.name = f"{inner}:0"
    info.ClearField("tensor_shape")
    assert Imported(graph.save(tmp_path)).shapes() == {"x": [None, 6]}
