"""Keras files as users give them: whole, retrained, old, damaged or with code in them."""

import json
import zipfile

import h5py
import numpy as np
import pytest
from assertions import assert_close
from commands import invoke
from keras_files import Converted, layer, sequential, write_h5, write_keras, write_weights
from shared_data import SHARED, needs_shared, read_case

from cellmill.base.errors import CellmillError, ConfigError, FormatError, InputError, ModelError
from cellmill.frontends.keras.files import hdf5
from cellmill.frontends.keras.files.reader import KerasFile
from cellmill.runtime import load

X = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")
PUBLISHED = SHARED / "models" / "published"
CUSTOM = {
    "keras_dataprofiler": "EncodingLayer at .*\n.*ThreshArgMaxLayer at ",
    "keras_retvec_emotions": "RETVecTokenizer at ",
}


def weights(seed):
    random = np.random.default_rng(seed)
    return [random.normal(size=shape).astype("float32") for shape in ((3, 2), (2,))]


def expected(seed):
    kernel, bias = weights(seed)
    return np.maximum(X @ kernel + bias, 0)


def dense(path, seed=0, name="y", options=None, **config):
    model = sequential([3], layer("Dense", name, **{"units": 2, "activation": "relu", **config}))
    return write_keras(path, model, {"layers/dense": weights(seed)}, **options or {})


def convert(source, output, code=0):
    return invoke("convert", source, "--output", output, "--xla", "none", "--json", code=code)


@needs_shared
@pytest.mark.exhaustive
@pytest.mark.parametrize("folder", sorted(PUBLISHED.glob("[hk]*")), ids=lambda folder: folder.name)
def test_published_files_match_or_name_their_custom_layers(folder):
    (path,) = folder.glob("model.*")
    if folder.name in CUSTOM:
        with pytest.raises(ModelError, match=f"{CUSTOM[folder.name]}(.|\n)*register_layer"):
            Converted(path)
        return
    inputs, outputs = read_case(folder / "cases" / "serving_default.0.npz")
    actual = Converted(path)(inputs)
    assert actual.keys() == outputs.keys()
    for name, wanted in outputs.items():
        assert_close(actual[name], wanted, 1e-4, name)


def test_a_retrained_file_with_other_layer_names_compiles_nothing(tmp_path):
    (exports := tmp_path / "exports").mkdir()
    dense(exports / "1.keras", 1, "dense")
    config = tmp_path / "model.yaml"
    config.write_text("source: {model: exports, aliases: {'dense*': y}}")
    convert(config, tmp_path / "out")
    dense(exports / "2.keras", 2, "dense_7")
    (exports / "3.keras").write_bytes((exports / "2.keras").read_bytes()[:900])
    stages = json.loads(convert(config, tmp_path / "out").stdout)["stages"]
    assert {stage["name"]: stage["reused"] for stage in stages}["myelin"]
    assert_close(load(tmp_path / "out").run({"x": X})["y"], expected(2), 1e-5, "y")


def test_a_file_may_be_compressed_unzipped_or_wrongly_named(tmp_path):
    packed = dense(tmp_path / "m.h5", options={"compression": zipfile.ZIP_DEFLATED})
    with zipfile.ZipFile(packed) as archive:
        archive.extractall(tmp_path / "folder")
    for path in (packed, tmp_path / "folder"):
        assert_close(Converted(path)([X])["y"], expected(0), 1e-5, path.name)


@pytest.mark.parametrize("place", ["layers\\dense", "_layer_checkpoint_dependencies/dense_2"])
def test_the_places_of_windows_and_of_keras_2_13_are_found(place, tmp_path):
    model = sequential([3], layer("Dense", "y", units=2, activation="relu"))
    path = write_keras(tmp_path / "m.keras", model, {place: weights(0)}, version="2.13.1")
    assert_close(Converted(path)([X])["y"], expected(0), 1e-5, "y")


def test_keras_2_0_has_a_bare_list_of_layers_and_its_own_hard_sigmoid(tmp_path):
    first = layer("Dense", "y", units=2, activation="hard_sigmoid", batch_input_shape=[32, 3])
    kernel, bias = weights(0)
    lists = {"y": {"y/kernel:0": kernel.astype("float64"), "y/bias:0": bias}}
    path = write_h5(tmp_path / "m.h5", {"class_name": "Sequential", "config": [first]}, lists)
    wanted = np.clip(0.2 * (X @ kernel + bias) + 0.5, 0, 1)
    assert_close(Converted(path)({"y_input": X})["y"], wanted, 1e-5, "y")


def test_gelu_in_a_file_from_before_keras_had_one_is_custom(tmp_path):
    first = layer("Activation", "y", activation="gelu", batch_input_shape=[None, 3])
    path = write_h5(tmp_path / "m.h5", {"class_name": "Sequential", "config": [first]}, {"y": {}})
    with pytest.raises(ModelError, match="gelu is a custom function"):
        Converted(path)


@pytest.mark.parametrize(
    ("shard", "message"),
    [("gone.h5", "gone.h5 is not beside it"), ("../a.h5", "no whole index"), ("b.h5", "another")],
)
def test_shards_must_lie_beside_their_index_and_not_overlap(shard, message, tmp_path):
    for name in ("a.h5", "b.h5"):
        write_weights(tmp_path / name, {"layers/dense": weights(0)})
    index = tmp_path / "m.weights.json"
    index.write_text(json.dumps({"weight_map": {"/layers/dense/vars": ["a.h5", shard]}}))
    with pytest.raises(CellmillError, match=message):
        Converted(dense(tmp_path / "m.keras"), checkpoint=index)


def test_weights_are_read_in_small_pieces(tmp_path, monkeypatch):
    array = np.arange(60, dtype="float32").reshape(2, 5, 6)
    file = KerasFile(write_weights(tmp_path / "w.h5", {"a": [array]}))
    monkeypatch.setattr(hdf5, "_CHUNK_BYTES", 50)
    pieces = list(file.iter_chunks("a/vars/0"))
    assert max(piece.nbytes for piece in pieces) <= 50
    assert np.concatenate(pieces).tolist() == array.reshape(-1).tolist()


def test_a_weights_file_is_a_checkpoint_and_no_model(tmp_path):
    newer = write_weights(tmp_path / "model.weights.h5", {"layers/dense": weights(5)})
    converted = Converted(dense(tmp_path / "m.keras"), checkpoint=newer)
    assert_close(converted([X])["y"], expected(5), 1e-5, "y")
    assert "as source.checkpoint" in convert(newer, tmp_path / "out", code=3).stderr


@pytest.mark.parametrize(
    ("places", "message"),
    [
        ({"layers/dense": weights(0)[:1]}, r"y \(Dense\) needs kernel \[3, 2\], bias \[2\], but"),
        ({"layers/dense": weights(0)[::-1]}, r"has float32\[2\], float32\[3, 2\]"),
        ({"layers/dense": weights(0), "layers/gru/cell": [X]}, "no layer reads .*layers/gru/cell"),
    ],
)
def test_weights_that_are_missing_misshapen_or_left_over_are_refused(places, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        Converted(dense(tmp_path / "m.keras"), checkpoint=write_weights(tmp_path / "w.h5", places))


def test_shapes_and_aliases_apply_and_other_keys_are_refused(tmp_path):
    path = dense(tmp_path / "m.keras")
    converted = Converted(path, aliases={"x": "rows", "y*": "score"}, shapes={"rows": (4, None)})
    assert_close(converted({"rows": X})["score"], expected(0), 1e-5, "y")
    with pytest.raises(InputError):
        converted({"rows": X[:2]})
    for options in ({"shapes": {"x": (1, 4)}}, {"aliases": {"z": "a"}}, {"tags": ("serve",)}):
        with pytest.raises(ConfigError, match=next(iter(options))):
            Converted(path, **options)


def test_one_message_names_all_that_is_custom_or_unknown(tmp_path):
    lookalike = layer("Attention", "mine") | {"module": None, "registered_name": "Attention"}
    model = sequential(
        [3],
        layer("Lambda", "double", function=["4wEAAAA=", None, None]),
        layer("TimeDistributed", "each", layer=layer("Custom>Peephole", "inner")),
        layer("Dense", "a", units=2, activation="snake_oil"),
        layer("Dense", "b", units=2, rounding="up"),
        lookalike,
    )
    with pytest.raises(ModelError) as raised:
        Converted(write_keras(tmp_path / "m.keras", model, {}))
    parts = ["Lambda:double", "Peephole at each/inner", "snake_oil", "rounding = 'up'"]
    assert all(part in str(raised.value) for part in [*parts, "Attention at mine"])


def test_a_layer_in_int4_is_refused_and_a_mixed_one_warns(tmp_path):
    with pytest.raises(ModelError, match=r"Dense at y: it is quantized to int4.*unquantized$"):
        Converted(dense(tmp_path / "m.keras", dtype="int4_from_float32"))
    (warning,) = Converted(dense(tmp_path / "m.keras", dtype="mixed_float16")).warnings
    assert "compute in float32" in warning


def test_dropout_that_is_switched_on_is_refused_unless_allowed(tmp_path):
    drop = layer("Dropout", "y", rate=0.5) | {"inbound_nodes": [[["x", 0, 0, {"training": True}]]]}
    layers = [layer("InputLayer", "x", batch_input_shape=[None, 3]), drop]
    config = {"layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["y", 0, 0]]}
    path = write_h5(tmp_path / "m.h5", {"class_name": "Model", "config": config}, {"y": {}})
    with pytest.raises(ModelError, match="training=True"):
        Converted(path)
    converted, ones = Converted(path, random="allow"), np.ones((2000, 3), "float32")
    first, second = (converted([ones])["y"] for _ in range(2))
    assert set(first.flat) == {0, 2}
    assert first.mean() == pytest.approx(1, abs=0.1)
    assert (first != second).mean() == pytest.approx(0.5, abs=0.05)
    drop["inbound_nodes"] = [[["y", 0, 0, {}]]]
    with pytest.raises(ModelError, match="depends on itself"):
        Converted(write_h5(path, {"class_name": "Model", "config": config}, {"y": {}}))


def test_an_input_error_names_its_layer(tmp_path):
    model = sequential([2], layer("Embedding", "words", input_dim=4, output_dim=3))
    convert(write_keras(tmp_path / "m.keras", model, {"layers/embedding": [X]}), tmp_path / "out")
    with pytest.raises(InputError, match="words"):
        load(tmp_path / "out").run({"x": np.float32([[1, 9]])})


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("m.keras", lambda data: data[:-200], "truncated or damaged zip"),
        ("m.keras", lambda data: data.replace(weights(0)[1].tobytes(), bytes(8)), "Bad CRC"),
        ("m.h5", lambda data: data[:-200], "truncated HDF5"),
        ("m.h5", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.keras", lambda data: b"<!DOCTYPE html>", "HTML"),
        ("m.h5", lambda data: b"\x80\x04K\x01.", "pickle"),
        ("m.keras", lambda data: b"", "is empty"),
    ],
)
def test_a_damaged_or_mislabelled_file_gets_exit_3(name, change, message, tmp_path):
    path = tmp_path / name
    dense(path) if name == "m.keras" else write_weights(path, {"layers/dense": weights(0)})
    path.write_bytes(change(path.read_bytes()))
    assert message in convert(path, tmp_path / "out", code=3).stderr


@pytest.mark.parametrize("kind", ["link", "storage", "unwritten"])
def test_no_data_comes_from_outside_the_file(kind, tmp_path):
    other = write_weights(tmp_path / "other.h5", {"a": weights(0)})
    path = write_weights(tmp_path / "w.h5", {"layers/dense": weights(0)[:1]})
    with h5py.File(path, "a") as file:
        if kind == "link":
            file["layers/dense/vars/1"] = h5py.ExternalLink(str(other), "a/vars/1")
        else:
            external = [(str(other), 0, 8)] if kind == "storage" else None
            file.create_dataset("layers/dense/vars/1", (2,), "float32", external=external)
    with pytest.raises(FormatError, match=r"does not follow|other files|never written"):
        Converted(dense(tmp_path / "m.keras"), checkpoint=path)


def test_inspect_describes_a_file_and_diff_finds_its_changed_weights(tmp_path):
    old, new = dense(tmp_path / "old.keras"), dense(tmp_path / "new.keras", 1)
    text = invoke("inspect", old).stdout
    assert all(part in text for part in ("from Keras 3.4.0", "input  x: ", "Dense: 1", "Converts"))
    assert "layers/dense/vars/0" in invoke("diff", old, new).stdout
