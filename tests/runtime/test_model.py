import json
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from commands import modules_after
from flat_models import (
    FlatModel,
    bundle_of,
    convert_model,
    dense_formula,
    dense_model,
    dense_weights,
)

from cellmill.base.errors import ConfigError, FormatError, InputError, ModelError
from cellmill.formats.bundles import sealed
from cellmill.runtime import load
from cellmill.runtime.signature import as_array

WEIGHTS = dense_weights()


@pytest.fixture
def copy(bundle, tmp_path):
    folder = shutil.copytree(bundle, tmp_path / "moved", copy_function=shutil.copyfile)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    return folder


def assert_right(y, x, weights=WEIGHTS):
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, dense_formula(weights, x), atol=1e-5)


def test_a_moved_bundle_knows_its_version_and_signatures(copy):
    model = load(copy)
    assert (model.version, model.backend) == (1, "myelin")
    signature = model.signatures["serving_default"]
    assert (signature.inputs["x"].dtype, signature.inputs["x"].shape) == ("float32", (None, 6))
    assert signature.outputs["y"].shape == (None, 20)


def test_results_are_the_callers_own_whatever_shapes_and_layouts_come(bundle):
    model, random = load(bundle), np.random.default_rng(0)
    inputs = [np.float32(random.normal(size=(n, 6))) for n in (1, 1, 1, 1, 3, 1, 3, 3, 3, 0, 0, 0)]
    inputs += [np.asfortranarray(inputs[4]), inputs[4][::-1], inputs[4].astype(">f4")]
    results = [model.run({"x": x})["y"] for x in inputs]
    for x, y in zip(inputs, results, strict=True):
        assert_right(y, x)


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"z": np.ones((1, 6), np.float32)}, "there is no input 'z'"),
        ({"x": np.ones((1, 6), np.float32), "z": 1}, "there is no input 'z'"),
        ({}, "'x' is missing"),
        ({"x": np.ones(6, np.float32)}, "has rank 1"),
        ({"x": np.ones((1, 1), np.float32)}, "axis 1 must have size 6"),
        ({"x": [["a"] * 6]}, "cannot be cast safely to float32"),
        ({"x": [[1, 2], [3]]}, "the input 'x'"),
        (np.ones((1, 6), np.float32), "must be a dict"),
    ],
)
def test_bad_input_is_an_error_that_shows_the_signature(bundle, warm, inputs, message):
    model = load(bundle)
    for _ in range(3 * warm):
        model.run({"x": np.ones((1, 6), np.float32)})
    with pytest.raises(InputError, match=message) as raised:
        model.run(inputs)
    assert "serving_default(x: float32[n0, 6]) -> y: float32[n0, 20]" in str(raised.value)


@pytest.mark.parametrize(
    ("given", "dtype", "expected"),
    [
        ([1, 2], "float32", [1.0, 2.0]),
        (np.float64([0.5, np.inf]), "float32", [0.5, np.inf]),
        (np.int64([255]), "uint8", [255]),
        ([], "int32", []),
        (["é", b"a\0"], "string", ["é".encode(), b"a\0"]),
        (np.array([b"ab"]), "string", [b"ab"]),
    ],
)
def test_safe_casts_are_made(given, dtype, expected):
    assert as_array(given, dtype).tolist() == expected


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        ([1.5], "int32"),
        ([2**31], "int32"),
        ([-1], "uint64"),
        ([70_000], "float16"),
        ([1e300], "float32"),
        ([2], "bool"),
        ([1j], "float32"),
        ([1], "string"),
    ],
)
def test_casts_that_change_a_value_are_refused(given, dtype):
    with pytest.raises(ValueError, match=r"cannot be cast|does not fit|must hold strings"):
        as_array(given, dtype)


def test_a_back_end_that_is_absent_is_never_substituted(bundle):
    with pytest.raises(ModelError, match="has no xla back end"):
        load(bundle, "xla")
    with pytest.raises(ConfigError, match="unknown back end"):
        load(bundle, "onnx")
    with pytest.raises(InputError, match="no signature 'other'"):
        load(bundle).run({}, "other")


@pytest.mark.parametrize("backend", ["myelin", "reference"])
def test_an_instance_computes_in_its_own_buffers(bundle, backend):
    cell = load(bundle, backend).instance("serving_default", shapes={"x": (3, 6)})
    y = cell["y"]
    cell["x"][:] = 0.25
    cell.compute()
    assert_right(y, np.full((3, 6), 0.25))
    cell["x"] = np.ones((3, 6))
    cell.compute()
    assert_right(y, np.ones((3, 6)))
    with pytest.raises(InputError, match="no input or output 'z'"):
        cell["z"]


def test_threads_share_a_model(bundle):
    model = load(bundle)

    def work(seed):
        x = np.float32(np.random.default_rng(seed).normal(size=(1 + seed % 2, 6)))
        return x, [model.run({"x": x})["y"] for _ in range(200)]

    with ThreadPoolExecutor(4) as pool:
        for x, results in pool.map(work, range(8)):
            assert_right(np.array(results), np.broadcast_to(x, (200, *x.shape)))


def test_a_str_in_an_instances_buffer_is_read_as_its_bytes(tmp_path):
    graph = FlatModel()
    word = graph.input("word", [None], np.object_)
    same = graph.op("Equal", word, graph.constant(np.array("é".encode(), object)), T=np.object_)
    graph.signature(["word"], {"y": graph.op("Cast", same, SrcT=np.bool_, DstT=np.float32)})
    model = load(bundle_of(graph.save(tmp_path / "model"), tmp_path / "out"))
    cell = model.instance(shapes={"word": (2,)})
    cell["word"][:] = ["é", "e"]
    cell.compute()
    assert cell["y"].tolist() == [1, 0]
    with pytest.raises(InputError, match="must list whole numbers"):
        model.instance(shapes={"word": (None,)})


def test_numbers_may_come_in_an_object_array(bundle):
    x = np.linspace(-1, 1, 12).reshape(2, 6)
    assert_right(load(bundle).run({"x": x.astype(object)})["y"], x)


def test_state_is_carried_reset_and_private_to_each_instance(tmp_path):
    graph = FlatModel()
    total = graph.variable("total", np.float32([10, 20]))
    graph.signature(["x"], {"sum": graph.math("AssignAdd", total, graph.input("x", [2]))})
    graph.signature([], {"sum": graph.math("Identity", total)}, name="peek")
    model = load(bundle_of(graph.save(tmp_path / "model"), tmp_path / "out"))
    cell = model.instance()
    assert [model.run({"x": [1, 2]})["sum"].tolist() for _ in range(2)] == [[11, 22], [12, 24]]
    assert model.run({}, "peek")["sum"].tolist() == [12, 24]
    cell["x"][:] = 5
    cell.compute()
    cell.compute()
    assert cell["sum"].tolist() == [20, 30]
    model.reset()
    assert model.run({}, "peek")["sum"].tolist() == [10, 20]


def test_reload_moves_to_the_current_version_without_dropping_a_call(tmp_path):
    output, newer = tmp_path / "out", dense_weights(1)
    convert_model(dense_model(tmp_path / "a", WEIGHTS), output)
    model, x = load(output), np.ones((1, 6), np.float32)
    assert not model.reload()
    convert_model(dense_model(tmp_path / "b", newer), output)
    stop, started, seen = threading.Event(), threading.Event(), set()

    def serve():
        while not stop.is_set():
            seen.add(model.run({"x": x})["y"].tobytes())
            started.set()
        seen.add(model.run({"x": x})["y"].tobytes())

    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(serve)
        started.wait(60)
        changed = model.reload()
        stop.set()
        serving.result()
    assert changed
    assert (model.version, len(seen)) == (2, 2)
    assert_right(model.run({"x": x})["y"], x, newer)


def test_any_damaged_or_missing_file_is_refused(copy):
    files = [p for p in copy.rglob("*") if p.is_file() and p.name != "provenance.json"]
    assert len(files) > 8
    for path in files:
        data = path.read_bytes()
        middle = next(i for i in range(len(data) // 2, len(data)) if data[i] not in b" \n")
        path.write_bytes(data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :])
        with pytest.raises(FormatError, match=path.name):
            load(copy)
        path.unlink()
        with pytest.raises(FormatError, match=path.name):
            load(copy)
        path.write_bytes(data)
    assert load(copy).version == 1


def test_a_damaged_store_is_refused_by_its_sha256_if_it_has_no_blake3(copy):
    manifest = json.loads((copy / "manifest.json").read_text())
    del manifest["store_blake3"]
    (copy / "manifest.json").write_text(json.dumps(sealed(manifest)))
    assert load(copy).version == 1
    store = copy / "ArrayVariableStoreData"
    store.write_bytes(bytes([store.read_bytes()[0] ^ 1]) + store.read_bytes()[1:])
    with pytest.raises(FormatError, match="ArrayVariableStoreData does not match its checksum"):
        load(copy)


def test_a_newer_format_is_refused_naming_both_versions(copy):
    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps({**manifest, "format_version": 7}))
    with pytest.raises(FormatError, match=r"format version 7, .* up to version 2"):
        load(copy)


def test_serving_imports_no_compiler_and_no_pipeline(bundle):
    loaded = modules_after(
        f"from cellmill.runtime import load; load({str(bundle)!r}).run({{'x': [[0] * 6]}})"
    )
    heavy = {"jax", "luigi", "tensorflow", "pydantic", "fsspec"}
    assert not loaded & (heavy | ({"llvmlite"} if sys.platform == "linux" else set()))


def test_an_integer_is_rounded_to_a_float_as_tensorflow_rounds_it():
    assert as_array([20_000_001, 20_000_003], "float32").tolist() == [20_000_000, 20_000_004]
