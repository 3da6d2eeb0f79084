"""One model with a signature for each kind of request, and one server that most tests share."""

import shutil

import pytest
import tensorflow as tf
from flat_models import bundle_of
from servers import serving
from shared_data import ROOT
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from text_models import text_model

VERSION1 = ROOT / "tests" / "data" / "version1"


def _features(records):
    specs = {
        "x": tf.io.FixedLenFeature([1], tf.float32),
        "shift": tf.io.FixedLenFeature([1], tf.float32, [2.0]),
    }
    parsed = tf.io.parse_example(records, specs)
    return parsed["x"] / 2 + parsed["shift"]


def _classify(inputs):
    y = _features(inputs)
    classes = tf.tile([["up", "down"]], [tf.shape(y)[0], 1])
    return {"classes": classes, "scores": tf.concat([y, -y], 1)}


def _slow(trips):
    step = lambda trip, x: (trip + 1, tf.sqrt(x + 2))  # noqa: E731
    return {"y": tf.while_loop(lambda trip, x: trip < trips, step, (0, 0.0))[1]}


def _functions(module):
    records, matrix = {"inputs": ([None], tf.string)}, ([None, None], tf.float32)
    return {
        "serving_default": (lambda x: {"y": x / 2 + 2}, {"x": ([None, 1], tf.float32)}),
        "single": (lambda x: {"y": x / 2 + 2}, {"x": ([1], tf.float32)}),
        "first": (lambda x: {"y": x[:, :1] * 2}, {"x": ([None, 1], tf.float32)}),
        "head": (lambda x: {"y": x[:1] * 2}, {"x": ([1], tf.float32)}),
        "people": (
            lambda age, sizes: {"y": tf.concat([age, sizes], 1)},
            {"age": ([None, 1], tf.float32), "sizes": ([None, 2], tf.float32)},
        ),
        "outer": (lambda x: {"y": x[:, None] * x}, {"x": ([None], tf.float32)}),
        "fill": (lambda n: {"y": tf.ones([n])}, {"n": ([], tf.int32)}),
        "regress": (lambda inputs: {"outputs": _features(inputs)}, records),
        "classify": (_classify, records),
        "scores": (lambda inputs: {"scores": _features(inputs)}, records),
        "echo": (
            lambda text, count, flag: {"text": text, "raw_bytes": text, "n": count, "flag": flag},
            {
                "text": ([None], tf.string),
                "count": ([None, 2], tf.int64),
                "flag": ([None], tf.bool),
            },
        ),
        "lookup": (lambda ids: {"y": tf.gather([1.0, 2.0, 4.0], ids)}, {"ids": ([None], tf.int32)}),
        "sums": (lambda x: {"y": tf.reduce_sum(x, 1)}, {"x": matrix}),
        "centred": (lambda x: {"y": x - tf.reduce_mean(x, 0)}, {"x": matrix}),
        "running": (lambda x: {"y": tf.cumsum(x)}, {"x": matrix}),
        "words": (lambda x: {"y": tf.strings.split(x).to_tensor()}, {"x": ([None], tf.string)}),
        "count": (lambda x: {"y": x + module.calls.assign_add(1.0)}, {"x": ([None], tf.float32)}),
        "spread": (
            lambda a, b: {"y": a + b},
            {"a": ([None, 2], tf.float32), "b": ([None, 2], tf.float32)},
        ),
        "slow": (_slow, {"trips": ([], tf.int32)}),
    }


@pytest.fixture(scope="session")
def kinds(tmp_path_factory):
    """The bundle. Its output folder is `kinds.parents[1]`."""
    folder, module = tmp_path_factory.mktemp("kinds"), tf.Module()
    module.calls = tf.Variable(0.0)
    signatures = {
        name: tf.function(function, autograph=False).get_concrete_function(
            **{key: tf.TensorSpec(*spec, key) for key, spec in specs.items()}
        )
        for name, (function, specs) in _functions(module).items()
    }
    tf.saved_model.save(module, str(folder / "model"), signatures)
    path = folder / "model" / "saved_model.pb"
    saved = SavedModel.FromString(path.read_bytes())
    default = saved.meta_graphs[0].signature_def["spread"].defaults["b"]
    default.CopyFrom(tf.make_tensor_proto([[10.0, 20.0]]))
    path.write_bytes(saved.SerializeToString())
    return bundle_of(folder / "model", folder / "kinds")


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """The bundle of a model that gives embeddings of text."""
    folder = tmp_path_factory.mktemp("encoder")
    return bundle_of(text_model(folder / "model"), folder / "out")


@pytest.fixture(scope="session")
def server(kinds, encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "models.config").write_text(f"""
        model_config_list {{
          config {{
            name: "m" base_path: "{kinds.parents[1]}" model_platform: "tensorflow"
            version_labels {{ key: "stable" value: 1 }}
          }}
          config {{ name: "team/encoder" base_path: "{encoder}" }}
          config {{ name: "strings" base_path: "{VERSION1 / "strings"}" }}
          config {{ name: "dragnn" base_path: "{VERSION1 / "dragnn"}" }}
          config {{
            name: "old" base_path: "{VERSION1 / "output"}" model_version_policy {{ all {{}} }}
          }}
        }}""")
    flags = [f"--model_config_file={folder / 'models.config'}", "--max_request_bytes=1000000"]
    flags.append("--max_reply_bytes=2000000")
    with serving(folder, *flags, python=["-X", "importtime"]) as running:
        yield running


@pytest.fixture
def old_output(tmp_path):
    """It has versions 1 and 2, and 1 is current."""
    return shutil.copytree(VERSION1 / "output", tmp_path / "old")
