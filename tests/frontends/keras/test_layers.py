"""Every built-in layer, saved by each generation of Keras in each format, against that Keras."""

import functools
import importlib
import inspect

import numpy as np
import pytest
from assertions import difference
from commands import invoke
from keras_cases import FAMILIES, WORDS, Cases
from keras_files import Converted
from tf_compare import tf

from cellmill.frontends.keras.refusals import REASONS
from cellmill.frontends.keras.registry import LAYERS

pytestmark = [pytest.mark.exhaustive, pytest.mark.filterwarnings("ignore")]
generations = pytest.mark.parametrize("package", ["keras", "tf_keras"])
# What Keras itself cannot write to an .h5 file: learnt vocabularies, a Pipeline, and the calls of
# a layer in two models.
NOT_IN_H5 = {"keras": ("categories", "images"), "tf_keras": ("categories", "sharing")}
ABSTRACT = {"Layer", "Wrapper", "AbstractRNNCell", "InputSpec"}


def randomise(model):
    random = np.random.default_rng(1)
    for weight in model.weights:
        if (
            not hasattr(weight, "assign")
            or "float" not in str(weight.dtype)
            or None in weight.shape
        ):
            continue
        values = random.normal(size=weight.shape) * 0.5
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    for layer in model.layers:
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()  # it keeps a copy of its weights


def results(model, feeds):
    given = [tf.constant(x) for x in feeds]
    call = functools.partial(model, given if len(given) > 1 else given[0], training=False)
    # As in `predict`, Keras 3's preprocessing layers need a graph to cast their inputs.
    has_casts = any(hasattr(layer, "backend") for layer in model._flatten_layers())
    outputs = tf.nest.flatten((tf.function(call) if has_casts else call)())
    return [np.asarray(y.numpy(), y.dtype.as_numpy_dtype) for y in outputs]


def assert_same(actual, expected):
    problems = [
        f"{name} {problem}"
        for (name, y), wanted in zip(actual.items(), expected, strict=True)
        if (problem := difference(y, wanted, 1e-4 if wanted.dtype.kind == "f" else None))
    ]
    assert not problems, "\n".join(problems)


@pytest.fixture(scope="module")
def built():
    models = {}

    def build(package, family):
        if (package, family) not in models:
            cases = Cases(importlib.import_module(package))
            family(cases)
            models[package, family] = cases.keras.Model(cases.inputs, cases.outputs), cases.feeds
        return models[package, family]

    return build


@generations
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_a_family_of_layers_matches_keras(package, family, built, tmp_path):
    model, feeds = built(package, family)
    randomise(model)
    expected = results(model, feeds)
    for name in ["model.keras"] + ["model.h5"] * (family.__name__ not in NOT_IN_H5[package]):
        model.save(tmp_path / name)
        assert_same(Converted(tmp_path / name)(feeds), expected)


@generations
def test_each_layer_that_keras_lists_is_compared_or_refused_with_a_reason(package, built):
    layers = importlib.import_module(package).layers
    listed = {each.__name__ for each in vars(layers).values() if inspect.isclass(each)}
    models = [built(package, family)[0] for family in FAMILIES]
    compared = {type(each).__name__ for model in models for each in model._flatten_layers()}
    assert listed - compared - ABSTRACT - REASONS.keys() == {"Lambda"}
    assert not REASONS.keys() & LAYERS.built_in.keys()


@generations
def test_a_stateful_layer_carries_its_state_from_call_to_call(package, tmp_path):
    keras = importlib.import_module(package)
    layers = [keras.layers.LSTM(3, stateful=True, return_sequences=True)]
    layers += [keras.layers.Bidirectional(keras.layers.GRU(2, stateful=True))]
    model = keras.Sequential([keras.Input([None, 2], 2), *layers])
    model.save(path := tmp_path / "model.keras")
    converted, x = Converted(path), np.ones((2, 3, 2), "float32")
    for _ in range(3):
        assert_same(converted([x]), results(model, [x]))


@generations
def test_dict_keys_name_the_inputs_and_outputs(package, tmp_path):
    keras = importlib.import_module(package)
    inputs = {"z": keras.Input([2]), "a": keras.Input([3])}
    outputs = {"y": keras.layers.Dense(1)(inputs["z"]), "b": keras.layers.Dense(2)(inputs["a"])}
    model, feeds = (
        keras.Model(inputs, outputs),
        {"z": np.eye(2, dtype="f"), "a": np.eye(3, dtype="f")},
    )
    model.save(tmp_path / "model.keras")
    actual, expected = Converted(tmp_path / "model.keras")(feeds), model(feeds)
    assert [difference(actual[key], expected[key].numpy(), 1e-4) for key in "yb"] == [None] * 2


@generations
@pytest.mark.parametrize("name", ["newer.weights.h5", "newer.h5"])
def test_a_weights_file_replaces_the_weights(package, name, tmp_path):
    def build():
        keras = importlib.import_module(package)
        layers = [keras.layers.GRU(3), keras.layers.BatchNormalization(), keras.layers.Dense(2)]
        return keras.Sequential([keras.Input([4, 2]), *layers])

    build().save(path := tmp_path / "model.keras")
    randomise(newer := build())
    (newer.save if (package, name) == ("keras", "newer.h5") else newer.save_weights)(
        tmp_path / name
    )
    (tmp_path / "model.json").write_text(build().to_json())
    for source in (path, tmp_path / "model.json"):
        converted = Converted(source, checkpoint=tmp_path / name)
        feeds = [np.ones((2, 4, 2), "float32")]
        assert_same(converted(feeds), results(newer, feeds))


def test_sharded_weights_replace_the_weights(tmp_path):
    keras = importlib.import_module("keras")
    model = keras.Sequential([keras.Input([4, 8]), keras.layers.GRU(8), keras.layers.Dense(9)])
    model.save(path := tmp_path / "model.keras")
    randomise(model)
    model.save_weights(index := tmp_path / "newer.weights.json", max_shard_size=800 / 2**30)
    assert len(list(tmp_path.glob("newer_*.h5"))) > 2
    feeds = [np.ones((2, 4, 8), "float32")]
    assert_same(Converted(path, checkpoint=index)(feeds), results(model, feeds))


def test_layers_in_int8_match_keras(tmp_path):
    c = Cases(keras := importlib.import_module("keras"))
    L, x, image = c.layers, c.floats(5, 4), c.floats(5, 4, 2)
    c.with_mask(L.Dense(3)(c.masked()))
    unrounded, coarse = L.EinsumDense("abc,cd->abd", (5, 2)), L.Dense(2)
    c.each(x, L.Dense(3, "tanh"), L.Dense(4, use_bias=False), unrounded, coarse)
    c.each(x, L.EinsumDense("abc,cde->abde", (None, 2, 3), "relu", "e"))
    c.each(x, L.EinsumDense("abc,bcd->abd", (5, 3)), L.EinsumDense("abc,dc->adb", (3, 5)))
    c.each(image, L.EinsumDense("abcd,cde->abe", (5, 3), bias_axes="e"))
    c.each(image, L.EinsumDense("...c,cd->...d", 3), L.EinsumDense("ab...,bd->ad...", 3))
    randomise(model := keras.Model(c.inputs, c.outputs))
    narrow = keras.quantizers.AbsMaxQuantizer(value_range=(-7, 7), epsilon=0.1)
    settings = keras.quantizers.Int8QuantizationConfig
    unrounded.quantize(config=settings(activation_quantizer=None))
    coarse.quantize(config=settings(activation_quantizer=narrow))
    model.quantize("int8")
    model.save(path := tmp_path / "model.keras")
    assert_same(Converted(path)(c.feeds), results(model, c.feeds))


@generations
@pytest.mark.parametrize("mode", ["concat", "dict"])
def test_a_feature_space_converts_alone_and_inside_a_model(package, mode, tmp_path):
    keras = importlib.import_module(package)
    space = keras.utils.FeatureSpace
    features = {
        "z": "float_normalized",
        "b": "float_normalized",
        "n": "float",
        "r": space.float_rescaled(2.0, 1.0),
        "d": space.float_discretized(3),
        "t": "string_categorical",
        "s": space.string_categorical(output_mode="int" if mode == "dict" else "one_hot"),
        "i": "integer_categorical",
        "h": space.string_hashed(5),
    }
    random = np.random.default_rng(0)
    data = {name: random.normal(ord(name), size=(9, 1)).astype("float32") for name in "zbnrd"}
    data |= {name: random.choice(np.array(WORDS, "O"), (9, 1)) for name in "tsh"}
    data["i"] = random.integers(5, size=(9, 1))
    space = space(features, mode, crosses=[("s", "i"), ("d", "h")], crossing_dim=7)
    space.adapt(tf.data.Dataset.from_tensors({name: x[:5] for name, x in data.items()}))
    expected = [y.numpy() for y in tf.nest.flatten(space(data))]
    data |= {name: np.char.encode(data[name].astype(str)).astype("O") for name in "tsh"}
    data["i"] = data["i"].astype(space.features["i"].dtype)
    for model in (space, keras.Model(space.get_inputs(), space.get_encoded_features())):
        model.save(path := tmp_path / "model.keras")
        assert_same(Converted(path)(data), expected)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_cudnn_layer_matches_the_plain_one_that_keras_loads_its_weights_into(kind, tmp_path):
    keras = importlib.import_module("tf_keras")
    module = importlib.import_module(f"tf_keras.src.layers.rnn.cudnn_{kind.lower()}")
    trained = keras.Sequential([keras.Input([4, 2]), getattr(module, f"CuDNN{kind}")(3)])
    randomise(trained)
    trained.save(path := tmp_path / "model.h5")
    plain = keras.Sequential([keras.Input([4, 2]), getattr(keras.layers, kind)(3)])
    plain.load_weights(path)
    feeds = [np.random.default_rng(0).random((2, 4, 2), "float32")]
    assert_same(Converted(path)(feeds), results(plain, feeds))


def test_verify_tensorflow_runs_the_file_in_keras(tmp_path):
    keras = importlib.import_module("keras")
    inputs = {"z": keras.Input([2]), "a": keras.Input([3])}
    outputs = {"y": keras.layers.Dense(1)(inputs["z"]), "b": keras.layers.Dense(2)(inputs["a"])}
    model = keras.Model(inputs, outputs)
    model.save(tmp_path / "model.keras")
    randomise(model)
    model.save_weights(tmp_path / "newer.weights.h5")
    (config := tmp_path / "model.yaml").write_text(
        "source: {model: model.keras, checkpoint: newer.weights.h5, aliases: {y: score}}\n"
        "xla: none\nverify: {tensorflow: true}\noutput: out\n"
    )
    invoke("convert", config)
    assert "matches keras" in invoke("inspect", tmp_path / "out").stdout.lower()
