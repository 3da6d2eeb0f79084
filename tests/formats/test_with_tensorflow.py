"""Real TensorFlow reads what cellmill writes, and the other way round."""

import sys
from importlib import import_module

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from assertions import assert_identical
from checkpoint_files import read_configs, snappy_table, swap_byte_order, write_checkpoint
from commands import run
from format_targets import ARRAYS
from google.protobuf import text_format
from shared_data import DENSE
from tensor_samples import random_tensor
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from cellmill.base.errors import FormatError
from cellmill.bundle.diff import compare
from cellmill.formats import (
    CheckpointReader,
    compute_fingerprint,
    encode_tensor,
    parse_tensor,
    read_fingerprint,
)
from cellmill.formats.dtypes import TYPES, without_spare_bits
from cellmill.formats.records import read_records
from cellmill.formats.saved_model.reader import read_saved_model
from cellmill.protos import checkpoint_pb2, tensorflow_pb2

KINDS = [kind for kind in TYPES if kind.name not in ("resource", "variant")]
COMMON = {"bool", "string", "float16", "float32", "float64", "complex64", "complex128"}
COMMON |= {"int8", "int16", "int32", "int64", "uint8", "uint16"}
V1_NAMES = COMMON | {"qint8", "quint8", "qint32"}
SERIALIZABLE = COMMON | {"bfloat16", "uint32", "uint64"}


def generated(kind):
    """Scalars, empty tensors, random shapes, and one that spans the writers' chunks."""
    rng = np.random.default_rng(kind.number)
    shapes = [(), (0,), (3, 0, 2), *(rng.integers(1, 6, rank) for rank in range(1, 6))]
    if kind.name in ("float32", "int64"):
        shapes.append((3, 100_001))
    arrays = [without_spare_bits(random_tensor(rng, kind.dtype, s), kind) for s in shapes]
    return {f"{rng.integers(99)}/t\xe9nsor_{n}": array for n, array in enumerate(arrays)}


def from_tensorflow(tensor, kind):
    array = np.asarray(tensor.numpy(), None if kind.is_numeric else object)
    return without_spare_bits(array.view(kind.dtype), kind) if kind.is_numeric else array


def restore(prefix, version, name, kind):
    dtype = tf.as_dtype(kind.number)
    if version == 1:
        return tf.raw_ops.Restore(file_pattern=str(prefix), tensor_name=name, dt=dtype)
    return tf.raw_ops.RestoreV2(
        prefix=str(prefix), tensor_names=[name], shape_and_slices=[""], dtypes=[dtype]
    )[0]


@pytest.mark.parametrize(
    ("version", "kind"),
    [(2, kind) for kind in KINDS] + [(1, kind) for kind in KINDS if kind.name in V1_NAMES],
    ids=lambda value: getattr(value, "name", value),
)
def test_tensorflow_restores_what_was_written(version, kind, tmp_path):
    arrays = generated(kind)
    prefix = write_checkpoint(tmp_path / "ckpt", arrays, version, kind.name)
    reader = CheckpointReader(prefix)
    for name, array in arrays.items():
        assert_identical(from_tensorflow(restore(prefix, version, name, kind), kind), array)
        assert_identical(reader.get_tensor(name), array)


@pytest.mark.parametrize("version", [1, 2])
def test_load_checkpoint_lists_many_tensors(version, tmp_path):
    arrays = {f"{'scope/' * 20}{n * 7919 % 3001}": np.int32([n] * (n % 3)) for n in range(3001)}
    reader = tf.train.load_checkpoint(str(write_checkpoint(tmp_path / "ckpt", arrays, version)))
    assert reader.get_variable_to_shape_map() == {n: list(a.shape) for n, a in arrays.items()}
    for name in list(arrays)[::500]:
        assert_identical(reader.get_tensor(name), arrays[name])


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_tensor_messages_both_ways(kind):
    for array in generated(kind).values():
        tensor = tf.io.parse_tensor(encode_tensor(array, kind.name), tf.as_dtype(kind.number))
        assert_identical(from_tensorflow(tensor, kind), array)
        if kind.name in SERIALIZABLE:
            assert_identical(parse_tensor(tf.io.serialize_tensor(tensor).numpy()), array)


@pytest.mark.parametrize("change", ["snappy", "big-endian"])
def test_rare_layouts_read_as_in_tensorflow(change, tmp_path):
    arrays = ARRAYS | {"narrow": np.array([1, -3], ml_dtypes.bfloat16), "pair": np.complex64([2j])}
    prefix = write_checkpoint(tmp_path / "ckpt", arrays)
    if change == "snappy":
        index = prefix.with_suffix(".index")
        index.write_bytes(snappy_table(read_configs(index)))
    else:
        swap_byte_order(prefix, arrays)
    ours, theirs = CheckpointReader(prefix), tf.train.load_checkpoint(str(prefix))
    for name, array in arrays.items():
        assert_identical(ours.get_tensor(name), array)
        assert_identical(np.asarray(theirs.get_tensor(name)), array)


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_records(compression, tmp_path):
    path, records = tmp_path / "records", [bytes(0x8B1F), b"", b"last"]  # starts as gzip does
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    assert list(read_records(path)) == records
    data = path.read_bytes()
    for damaged in (data[:-1], data[:-6] + b"?" + data[-5:]):
        path.write_bytes(damaged)
        with pytest.raises(FormatError, match="records: "):
            list(read_records(path))


def test_the_fingerprint_class_behaves_as_tensorflows():
    ours = read_fingerprint(DENSE)
    theirs = tf.saved_model.experimental.read_fingerprint(str(DENSE))
    assert (str(ours), repr(ours)) == (str(theirs), repr(theirs))
    assert ours.singleprint() == theirs.singleprint()
    assert ours == theirs


def export_module(folder, *, offset=(1.0, 2.0), words=("a",), swap=False, name="x_1", gain=2.0):
    module = tf.Module()
    module.first, module.second = tf.Variable([1.0, 2.0]), tf.Variable([3.0, 4.0])
    initializer = tf.lookup.KeyValueTensorInitializer(list(words), [1.0] * len(words))
    module.table = tf.lookup.StaticHashTable(initializer, 0.0)

    @tf.function(autograph=False)
    def serve(x, word):
        factor, term = (module.second, module.first) if swap else (module.first, module.second)
        y = x * factor + term + tf.constant(offset) + module.table.lookup(word)
        return {"y": tf.cond(x[0] > 0, lambda: y * gain, lambda: y), "y_1": x}

    specs = tf.TensorSpec([2], name="x"), tf.TensorSpec([], tf.string, name=name)
    tf.saved_model.save(module, str(folder), signatures=serve.get_concrete_function(*specs))
    return folder


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return export_module(tmp_path_factory.mktemp("module"))


def test_a_fresh_export_has_the_fingerprint_computed(exported):
    assert compute_fingerprint(exported) == read_fingerprint(exported)


@pytest.mark.parametrize(
    ("change", "aspects"),
    [
        ({}, []),
        ({"offset": (1.0, 2.5)}, ["weights"]),
        ({"words": ("a", "b")}, ["weights"]),
        ({"swap": True}, ["weights"]),
        ({"name": "x_2"}, ["signatures"]),
        ({"gain": 3.0}, ["program"]),
    ],
    ids=str,
)
def test_diff_sees_through_tensorflows_counters(exported, change, aspects, tmp_path):
    report = compare(exported, export_module(tmp_path, **change))
    assert [
        name for name in ("program", "signatures", "weights") if report[name]["changed"]
    ] == aspects


def export_graph(folder, scale, as_text=False):
    (folder.parent / "words.txt").write_text("a\n")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [None])
        weight = tf.compat.v1.get_variable("w", initializer=scale)
        asset = tf.constant(str(folder.parent / "words.txt"))
        session.run(weight.initializer)
        signature = tf.compat.v1.saved_model.predict_signature_def({"x": x}, {"y": x * weight})
        builder = tf.compat.v1.saved_model.builder.SavedModelBuilder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], {"run": signature}, [asset])
        builder.save(as_text=as_text)
    return folder


@pytest.mark.parametrize(("encoding", "spelt_out"), [("utf-8", True), ("utf-16", False)])
def test_a_text_model_with_assets_equals_the_binary_one(encoding, spelt_out, tmp_path):
    binary = read_saved_model(export_graph(tmp_path / "binary", 2.0))
    file = export_graph(tmp_path / "text", 2.0, as_text=True) / "saved_model.pbtxt"
    content = file.read_text()
    if spelt_out:  # as TensorFlow 1 printed `Any` fields
        content = text_format.MessageToString(text_format.Parse(content, SavedModel()))
        assert "[type.googleapis.com/tensorflow.AssetFileDef]" in content
    file.write_text(content, encoding, newline="\r\n")
    text = read_saved_model(file)
    assets = [m.meta_graph().collection_def["saved_model_assets"] for m in (text, binary)]
    assert assets[0] == assets[1]
    assert not compare(binary.folder, text.folder)["changed"]


def test_a_tf2_model_in_text_form(exported, tmp_path):
    theirs = SavedModel.FromString((exported / "saved_model.pb").read_bytes())
    (tmp_path / "saved_model.pbtxt").write_text(text_format.MessageToString(theirs))
    assert read_saved_model(tmp_path).proto == read_saved_model(exported).proto


def test_a_retrained_tf1_model_has_the_same_program(tmp_path):
    report = compare(export_graph(tmp_path / "old", 2.0), export_graph(tmp_path / "new", 2.5))
    assert not report["program"]["changed"]
    assert [(c["name"], c["max_difference"]) for c in report["weights"]["changes"]] == [("w", 0.5)]


def test_our_schemas_have_tensorflows_fields():
    """A field that is missing would silently change fingerprints and refuse text files."""
    for module in ("protobuf.tensor_bundle", "util.saved_tensor_slice", "protobuf.fingerprint"):
        import_module(f"tensorflow.core.{module}_pb2")

    def fields(message):
        return {(f.name, f.number, f.type, f.has_presence, f.is_packed) for f in message.fields}

    pending = [
        value.DESCRIPTOR
        for module in (tensorflow_pb2, checkpoint_pb2)
        for value in vars(module).values()
        if hasattr(value, "FromString")
    ]
    assert len(pending) > 60
    while pending:
        ours = pending.pop()
        theirs = ours.file.pool.FindMessageTypeByName(ours.full_name.removeprefix("cellmill."))
        if not ours.GetOptions().map_entry:
            assert fields(ours) == fields(theirs), ours.full_name
        pending += ours.nested_types


def test_tensorflow_imports_after_cellmill():
    """The other order is this module's own."""
    protos = "from cellmill.protos import checkpoint_pb2, dragnn_pb2, serving_pb2, tensorflow_pb2"
    use = "assert parse_tensor(tf.io.serialize_tensor([1, 2]).numpy()).tolist() == [1, 2]"
    code = f"{protos}\nfrom cellmill.formats import *\nimport tensorflow as tf\n{use}"
    run(sys.executable, "-c", code)
