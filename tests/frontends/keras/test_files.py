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
from cellmill.frontends.keras.source import KerasSource
from cellmill.frontends.options import SourceOptions
from cellmill.runtime import load

X = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")
PUBLISHED = SHARED / "models" / "published"
RELEASES = SHARED / "models" / "hard" / "keras_releases"
GELU_APPROXIMATION = 4.8e-4  # the most by which the formula with tanh differs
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


def masked_stack(path, version):
    """Two recurrent layers after a mask, which Keras 3.16 drops between them."""
    steps = layer("SimpleRNN", "steps", units=3, use_bias=False, return_sequences=True)
    model = sequential([2, 3], layer("Masking", "mask", mask_value=0.0), steps)
    places = {"layers/simple_rnn/cell": [X[:3], X[1:]]}
    return write_keras(path, model, places, version=version)


@pytest.mark.parametrize("version", ["3.16.1", "3.17.0", "3.12.0.dev2025091803", "2.23.0"])
def test_a_release_that_the_table_lacks_needs_a_comparison_for_what_has_changed(version, tmp_path):
    def doubts(path):
        return KerasSource(SourceOptions(path)).load().needs_comparison

    changed = masked_stack(tmp_path / "a.keras", version)
    assert "the mask after a recurrent layer" in doubts(changed)
    assert doubts(masked_stack(tmp_path / "b.keras", "3.15.0")) == []
    assert doubts(dense(tmp_path / "c.keras", options={"version": version})) == []


def test_a_newer_release_is_published_only_with_the_users_cases(tmp_path):
    path, x = masked_stack(tmp_path / "m.keras", "3.17.0"), np.float32([[X[0], [0, 0, 0]]])
    assert "mask after a recurrent layer" in convert(path, tmp_path / "out", code=3).stderr
    first = np.tanh(x[:, 0] @ X[:3])
    np.savez(tmp_path / "case.npz", **{"in/x": x, "out/steps": np.stack([first, first], 1)})
    (config := tmp_path / "m.yaml").write_text(
        "source: {model: m.keras}\nverify: {cases: [case.npz]}"
    )
    convert(config, tmp_path / "out")


@pytest.mark.parametrize(
    ("version", "given", "message"),
    [
        ("2.9.0", layer("LayerNormalization", "y"), "its config lacks axis, epsilon"),
        ("2.2.4", layer("Attention", "y", use_scale=False), "this Keras had no such class"),
        ("2.9.0", layer("Activation", "y", activation="hard_swish"), "is a custom function"),
    ],
)
def test_a_users_own_code_under_a_built_ins_name_is_refused(version, given, message, tmp_path):
    path = write_h5(tmp_path / "m.h5", sequential([3], given), {"y": {}}, version=version)
    with pytest.raises(ModelError, match=rf"{message}(.|\n)*model\.export(.|\n)*register_layer"):
        Converted(path)


def test_moved_weights_of_one_shape_are_told_apart_by_name_or_refused(tmp_path):
    layers = [layer("Dense", name, units=3, use_bias=False) for name in "ab"]
    layers[0]["config"]["trainable"] = False
    model, first, second = sequential([3], layer("Sequential", "y", layers=layers)), X[:3], X[1:]
    for lists in ({"b/kernel": second, "a/kernel": first}, {"a/kernel": first, "b/kernel": second}):
        path = write_h5(tmp_path / "m.h5", model, {"y": lists})
        assert_close(Converted(path)([X])["y"], X @ first @ second, 1e-5, "y")
    path = write_h5(tmp_path / "m.h5", model, {"y": {"p/kernel": second, "q/kernel": first}})
    with pytest.raises(ModelError, match=r"y is partly frozen.*Save a \.keras file"):
        Converted(path)


@pytest.mark.parametrize(
    ("text", "unknowns", "found"),
    [
        (b"[UNK]\na\r\nb\r", 1, [0, 1, 2, 0]),
        (b"[UNK]\r\na\r\nb\r", 1, [1, 0, 2, 0]),  # from Windows
        (b"[UNK]\na\n", 1, [1, 0, 0, 2]),
        (b"a\r\nb\r\nc", 0, "may be from Windows"),
        (b"[UNK]\na\nb\nc", 1, "token that holds a line break"),
    ],
)
def test_a_stored_vocabulary_keeps_its_returns_or_is_refused(text, unknowns, found, tmp_path):
    lookup = layer("StringLookup", "y", num_oov_indices=unknowns, vocabulary_size=3, dtype="int64")
    model = sequential([], lookup)
    model["config"]["layers"][0]["config"]["dtype"] = "string"
    path = write_keras(tmp_path / "m.keras", model, {})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("assets/layers/string_lookup/vocabulary.txt", text)
    if isinstance(found, str):
        with pytest.raises(ModelError, match=found):
            Converted(path)
    else:
        assert Converted(path)([np.array([b"a", b"a\r", b"b\r", b""], "O")])["y"].tolist() == found


def test_weights_that_are_declared_or_compressed_beyond_reason_are_refused(tmp_path, monkeypatch):
    path = write_weights(tmp_path / "w.h5", {})
    with h5py.File(path, "a") as file:
        file.create_dataset("vars/0", (4, 2_000_000_000), "float32", chunks=(1, 300))[0, 0] = 1
    with pytest.raises(FormatError, match="part of 'vars/0' was never written"):
        KerasFile(path)
    with h5py.File(path, "w") as file:
        file.create_dataset("vars/0", data=np.zeros(1 << 20), chunks=1 << 20, compression="gzip")
    monkeypatch.setattr(hdf5, "MAX_TEXT_BYTES", 1 << 20)
    with pytest.raises(FormatError, match="expand more than 200 times"):
        KerasFile(path)


@pytest.mark.parametrize(
    ("compression", "message"),
    [(zipfile.ZIP_DEFLATED, "expands more than"), (zipfile.ZIP_STORED, "lists and objects")],
)
def test_a_config_of_millions_of_lists_is_refused_unparsed(compression, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "m.keras", "w", compression) as archive:
        archive.writestr("metadata.json", '{"keras_version": "3.4.0"}')
        archive.writestr("config.json", "[" + "[]," * 3_000_000)
    assert message in convert(tmp_path / "m.keras", tmp_path / "out", code=3).stderr


@needs_shared
@pytest.mark.exhaustive
@pytest.mark.parametrize("folder", sorted(RELEASES.glob("*")), ids=lambda folder: folder.name)
def test_the_samples_of_five_releases_match_or_are_refused_as_ambiguous(folder):
    (path,) = folder.glob("model.*")
    if "ambiguous" in folder.name and "frozen" not in folder.name:
        with pytest.raises(ModelError, match=r"its own name|is a custom layer"):
            Converted(path)
        return
    inputs, outputs = read_case(folder / "cases" / "serving_default.0.npz")
    if folder.name.endswith("approximate_gelu") and not folder.name.startswith("3.16"):
        # These releases write keras.ops.gelu just as they write the exact one, and load that.
        assert b'"activation": "gelu"' in zipfile.ZipFile(path).read("config.json")
        assert np.abs(Converted(path)(inputs)["y"] - outputs["y"]).max() < GELU_APPROXIMATION
        return
    assert_close(Converted(path)(inputs)["y"], outputs["y"], 1e-4, "y")


def test_a_layer_in_int8_gets_a_product_of_integers(tmp_path):
    random = np.random.default_rng(0)
    kernel, scale = random.integers(-127, 128, (3, 32), "int8"), random.uniform(50, 99, 32)
    quantized = layer("Dense", "y", units=32, use_bias=False, dtype="int8_from_float32")
    places = {"layers/dense": [kernel, scale.astype("float32")]}
    convert(write_keras(tmp_path / "m.keras", sequential([3], quantized), places), tmp_path / "out")
    assert "16-bit product" in invoke("profile", tmp_path / "out").stdout
    gain = 127 / (np.abs(X).max(1, keepdims=True) + 1e-7)
    wanted = np.round(X * gain) @ kernel / (gain * scale)
    assert_close(load(tmp_path / "out").run({"x": X})["y"], wanted.astype("float32"), 1e-5, "y")
