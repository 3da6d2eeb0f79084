"""Every file that TensorFlow wrote gives the values that TensorFlow read back."""

import numpy as np
import pytest
from assertions import assert_identical
from checkpoint_files import read_configs, write_entries
from shared_data import ZOO, needs_shared
from tensor_samples import GOLDEN, digest, enum_name, expected_of, samples

from cellmill.base.errors import FormatError
from cellmill.formats import (
    CheckpointReader,
    CheckpointWriter,
    TensorResponse,
    compute_fingerprint,
    parse_tensor,
    read_fingerprint,
)
from cellmill.formats.checkpoint.object_graph import checkpoint_keys
from cellmill.formats.saved_model.fingerprint import fingerprint_disagreements
from cellmill.formats.saved_model.reader import read_saved_model
from cellmill.formats.tensors import dtype_name, tensor_from_proto
from cellmill.protos.checkpoint_pb2 import BundleEntryProto
from cellmill.protos.serving_pb2 import RecvTensorResponse
from cellmill.protos.tensor_pb2 import TensorProto

pytestmark = needs_shared


def each(kind, **wanted):
    chosen = [sample for sample in samples(kind) if wanted.items() <= sample.items()]
    return pytest.mark.parametrize("sample", chosen, ids=[sample["path"] for sample in chosen])


def check_reader(reader, expected):
    assert list(reader) == sorted(expected)
    for name, wanted in expected.items():
        assert enum_name(reader.type_names[name]) == wanted["dtype"]
        assert list(reader.shapes[name]) == wanted["shape"]
        if wanted["dtype"] == "DT_VARIANT":
            with pytest.raises(FormatError, match="is a variant"):
                reader.get_tensor(name)
            continue
        tensor = reader.get_tensor(name)
        assert (tensor.dtype, tensor.shape) == (reader.dtypes[name], reader.shapes[name])
        assert digest(tensor) == wanted["sha256"], name


@each("checkpoints")
def test_checkpoint(sample):
    check_reader(CheckpointReader(GOLDEN / sample["path"]), expected_of(sample))


@pytest.mark.parametrize("folder", ["sliced", "sliced_sharded", "shapes", "dtypes_rare"])
@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("max_bytes", [24, 1000])
def test_chunks_are_bounded_and_add_up_to_the_tensor(version, folder, max_bytes):
    reader = CheckpointReader(GOLDEN / version / folder)
    for name in reader:
        chunks = list(reader.iter_chunks(name, max_bytes))
        assert all(chunk.ndim == 1 and chunk.nbytes <= max_bytes for chunk in chunks)
        joined = np.concatenate([np.empty(0, reader.dtypes[name]), *chunks])
        assert_identical(joined, reader.get_tensor(name).reshape(-1))


@pytest.mark.parametrize("folder", ["dtypes", "dtypes_rare", "shapes", "names", "multi_block"])
def test_v1_writer_gives_tensorflows_bytes(folder, tmp_path):
    original = GOLDEN / "v1" / folder / "ckpt"
    reader = CheckpointReader(original)
    with CheckpointWriter(tmp_path / "ckpt", version=1) as writer:
        for name in sorted(reader, key=str.encode):
            writer.add(name, reader.get_tensor(name), reader.type_names[name])
    if folder == "multi_block":  # its large block is written first
        assert read_configs(tmp_path / "ckpt") == read_configs(original)
        assert abs((tmp_path / "ckpt").stat().st_size - original.stat().st_size) < 8
    else:
        assert (tmp_path / "ckpt").read_bytes() == original.read_bytes()


@pytest.mark.parametrize("folder", ["dtypes", "shapes", "names"])
def test_v2_writer_gives_tensorflows_bytes(folder, tmp_path):
    original = GOLDEN / "v2" / folder
    reader = CheckpointReader(original)
    index = read_configs(original / "ckpt.index")
    entries = {key.decode(): BundleEntryProto.FromString(v) for key, v in index.items() if key}
    with CheckpointWriter(tmp_path / "ckpt") as writer:
        for name in sorted(entries, key=lambda name: (entries[name].offset, entries[name].size)):
            writer.add(name, reader.get_tensor(name), reader.type_names[name])
    for file in ("ckpt.index", "ckpt.data-00000-of-00001"):
        assert (tmp_path / file).read_bytes() == (original / file).read_bytes()


@pytest.mark.parametrize("name", ["v1/multi_block/ckpt", "v2/multi_block/ckpt.index"])
def test_tables_of_several_blocks_have_tensorflows_bytes(name, tmp_path):
    write_entries(tmp_path / "table", read_configs(GOLDEN / name))
    assert (tmp_path / "table").read_bytes() == (GOLDEN / name).read_bytes()


def check_tensor(tensor, proto, sample):
    assert enum_name(dtype_name(proto.dtype)) == sample["dtype"]
    assert (list(tensor.shape), digest(tensor)) == (sample["shape"], sample["sha256"])
    assert_identical(tensor, tensor_from_proto(proto))


@each("wire", message="TensorProto")
def test_tensor_message(sample):
    data = (GOLDEN / sample["path"]).read_bytes()
    if sample["outcome"] == "error":
        with pytest.raises(FormatError):
            parse_tensor(data)
    else:
        check_tensor(parse_tensor(data), TensorProto.FromString(data), sample)


@each("wire", message="RecvTensorResponse")
def test_response(sample):
    data = (GOLDEN / sample["path"]).read_bytes()
    chunks = [data[start : start + 7] for start in range(0, len(data), 7)]
    if sample["outcome"] == "error":
        for form in (data, chunks):
            with pytest.raises(FormatError):
                TensorResponse().parse(form)
        return
    message = RecvTensorResponse.FromString(data)
    whole = TensorResponse.parse(data)
    for response in (
        whole,
        TensorResponse().parse(chunks),
        TensorResponse.from_proto(message),
        TensorResponse.parse(whole.encode()),
    ):
        for field in ("is_dead", "send_start_micros", "require_ack"):
            assert getattr(response, field) == sample[field]
        options = response.transport_options
        assert (options and options.SerializeToString().hex()) == sample.get("transport_options")
        if sample["outcome"] == "ok":
            check_tensor(response.tensor, message.tensor, sample)


@each("saved_models")
def test_saved_model(sample):
    expected, folder = expected_of(sample), GOLDEN / sample["path"]
    hashes = expected["fingerprint"]
    for fingerprint in (read_fingerprint(folder), compute_fingerprint(folder)):
        assert fingerprint.singleprint() == expected["singleprint"]
        assert str(fingerprint.saved_model_checksum) == hashes["saved_model_checksum"]
    assert read_fingerprint(folder).version == hashes["producer"]
    reader = CheckpointReader(folder)
    check_reader(reader, expected["variables"])
    keys = checkpoint_keys(reader)
    for signature in expected["signatures"].values():
        for capture in signature["captures"]:
            assert keys.get(capture["node_id"]) == capture.get("checkpoint_key")


@pytest.mark.parametrize("file", sorted(ZOO.rglob("fingerprint.pb")), ids=lambda f: f.parts[-3])
def test_fingerprints_of_the_zoo(file):
    model = read_saved_model(file.parent)
    assert compute_fingerprint(model) == read_fingerprint(file.parent)
    assert fingerprint_disagreements(model) == []
