"""Layer names, from a model's nodes to profiles, diffs, descriptions and errors."""

import json
from pathlib import Path

import numpy as np
import pytest
from commands import invoke
from flat_models import FlatModel, bundle_of, convert_model
from shared_data import SHARED, TAGGER, needs_shared

from cellmill.base.errors import InputError
from cellmill.bundle.describe import describe_bundle
from cellmill.bundle.diff import compare
from cellmill.bundle.origins import Origins
from cellmill.bundle.reader import Bundle
from cellmill.frontends.tensorflow.layers import layer_of
from cellmill.frontends.tensorflow.tf_graph import Body
from cellmill.pipeline import convert
from cellmill.runtime import load

RELEASED = Path(__file__).parents[1] / "data" / "version1"
BACKENDS = ["myelin", "xla", "reference"]


def two_layers(folder, second="head", activation="Tanh", scale=1):
    model = FlatModel()
    value = model.input("x", [None, 6])
    for layer, op, factor in (("hidden", "Relu", 1), (second, activation, scale)):
        kernel = model.variable(f"{layer}/kernel", factor * np.eye(6, dtype=np.float32))
        value = model.op("MatMul", value, kernel, name=f"{layer}/MatMul", T=np.float32)
        value = model.op(op, value, name=f"{layer}/{op}", T=np.float32)
    model.signature(["x"], {"y": value})
    return model.save(folder)


def profiled(bundle):
    lines = invoke("profile", bundle, "--seconds", 0, "--json").stdout.splitlines()
    return [step["layer"] for line in lines for step in json.loads(line)["steps"]]


@pytest.fixture(scope="module")
def layered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layered")
    return bundle_of(two_layers(folder / "model"), folder / "out")


@pytest.fixture(scope="module")
def fallible(tmp_path_factory):
    """A signature for each way in which a call can fail."""
    folder, model = tmp_path_factory.mktemp("fallible"), FlatModel()
    axis, rows = model.constant(np.int32(0)), {}
    for layer, count in (("words", 5), ("tags", 3)):
        table = model.variable(f"{layer}/table", np.ones((count, 2), np.float32))
        ids = model.input(f"{layer}_ids", [None], np.int32)
        rows[layer] = model.op("GatherV2", table, ids, axis, name=f"{layer}/GatherV2")
    model.signature(["words_ids", "tags_ids"], rows, "check")
    shape = model.constant(np.int32([-1, 3]))
    triples = model.op("Reshape", model.input("flat", [None]), shape, name="triples/Reshape")
    model.signature(["flat"], {"y": triples}, "constraint")
    text = model.input("text", [None], object)
    number = model.op("StringToNumber", text, name="parser/StringToNumber")
    model.signature(["text"], {"y": model.math("Tanh", number)}, "host")
    return bundle_of(model.save(folder / "model"), folder / "out", xla={"components": "all"})


@pytest.mark.parametrize(
    ("path", "layer"),
    [
        (["StatefulPartitionedCall_1", "StatefulPartitionedCall", "net/a/Relu"], "net/a"),
        (["net/a/Tensordot/MatMul"], "net/a"),
        (["net/a/Cast/ReadVariableOp"], "net/a"),
        (["net/norm/batchnorm/mul_1"], "net/norm"),
        (["net/gru/PartitionedCall", "while", "while/MatMul_1"], "net/gru"),
        (["net/lstm/while", "net/lstm/while/cell/MatMul"], "net/lstm/cell"),
        (["net/block/StatefulPartitionedCall", "dense/MatMul"], "net/block/dense"),
        (["StatefulPartitionedCall", "TopKV2"], ""),
    ],
)
def test_a_layer_is_named_after_the_scopes_of_its_nodes(path, layer):
    body = Body("", {"net/a/Tensordot": None}, [], [])
    scopes = []
    for name in path:
        scopes = layer_of(scopes, body, name)
    assert "/".join(scopes) == layer


def test_a_profile_names_the_layers(layered):
    assert profiled(layered) == ["hidden", "head"]
    assert "head: product" in invoke("profile", layered, "--seconds", 0).output


@needs_shared
def test_a_profile_names_a_keras_layer(out):
    model = SHARED / "models" / "hard" / "verification" / "float16_overflow" / "model"
    assert "functional_3/culprit" in profiled(bundle_of(model, out))


def test_dragnn_cells_name_their_component_with_its_channels_and_layers(out):
    off = {"components": "none"}
    result = convert({"source": str(TAGGER), "output": str(out), "myelin": off, "xla": off})
    cells = describe_bundle(Path(result["bundle"]))["cells"]
    layers = {layer for cell in cells for layer in cell["layers"]}
    assert {"rnn/words", "rnn/lstm_h", "tagger/layer_0", "tagger/logits"} <= layers
    assert {layer.split("/")[0] for layer in layers} == {"rnn", "tagger"}


def test_a_description_names_the_layers(layered):
    (cell,) = describe_bundle(layered)["cells"]
    assert {"hidden", "head"} <= cell["layers"].keys()
    assert sum(cell["layers"].values()) == pytest.approx(1)


def test_a_renamed_layer_compiles_nothing(tmp_path, out):
    first = bundle_of(two_layers(tmp_path / "a"), out)
    compiled = sorted(out.glob("stages/myelin/*/*.o"))
    second = bundle_of(two_layers(tmp_path / "b", "head_1"), out)
    assert compiled and sorted(out.glob("stages/myelin/*/*.o")) == compiled
    assert profiled(second) == ["hidden", "head_1"]
    assert not compare(first, second)["changed"]


def test_a_diff_names_the_layers_that_changed(layered, tmp_path, out):
    other = bundle_of(two_layers(tmp_path / "model", activation="Sigmoid", scale=2), out)
    report = compare(layered, other)
    assert report["program"]["layers"] == ["head"]
    assert [change["layer"] for change in report["weights"]["changes"]] == ["head"]
    text = invoke("diff", layered, other).output
    assert "  layer head\n" in text and "changed head/kernel (in head)" in text


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("signature", "inputs", "layer"),
    [
        ("check", {"words_ids": [9], "tags_ids": [0]}, "words"),
        ("check", {"words_ids": [4], "tags_ids": [4]}, "tags"),
        ("constraint", {"flat": [1.0] * 4}, "triples"),
        ("host", {"text": ["one"]}, "parser"),
    ],
)
def test_an_error_names_its_layer(fallible, backend, signature, inputs, layer):
    with pytest.raises(InputError, match=rf"\(in {layer}\)\n"):
        load(fallible, backend=backend).run(inputs, signature=signature)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_instance_names_the_layer(fallible, backend):
    instance = load(fallible, backend=backend).instance(signature="check")
    instance["tags_ids"] = [7]
    with pytest.raises(InputError, match=r"\(in tags\)"):
        instance.compute()


def test_checks_with_one_message_name_every_layer_that_may_have_failed(tmp_path, out):
    model, outputs = FlatModel(), {}
    table, axis = model.variable("table", np.ones((5, 2), np.float32)), model.constant(np.int32(0))
    for name in "ab":
        ids = model.input(f"{name}_ids", [None], np.int32)
        outputs[name] = model.op("GatherV2", table, ids, axis, name=f"{name}/GatherV2")
    model.signature(["a_ids", "b_ids"], outputs)
    convert_model(model.save(tmp_path / "model"), out)
    for backend, layers in (("myelin", "a, b"), ("reference", "b")):
        with pytest.raises(InputError, match=rf"\(in {layers}\)"):
            load(out, backend=backend).run({"a_ids": [0], "b_ids": [5]})


def test_a_good_call_does_not_read_the_origins(fallible, monkeypatch):
    monkeypatch.setattr(Origins, "_stored", property(lambda _: pytest.fail("they were read")))
    assert load(fallible).run({"text": ["0"]}, signature="host")["y"] == [0]


def test_a_bundle_without_origins_is_profiled_and_compared(layered):
    old = RELEASED / "output" / "versions" / "1"
    assert {node.origin for node in Bundle(old).cell_with_origins("cell0").graph.walk()} == {""}
    assert set(profiled(old)) == {""}
    assert compare(old, layered)["program"]["layers"] == []
