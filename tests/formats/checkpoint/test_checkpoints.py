"""Finding, writing and refusing checkpoints."""

import gc
import shutil

import numpy as np
import pytest
from assertions import allocating_less_than, assert_identical
from checkpoint_files import (
    edit_entry,
    one_block_table,
    read_configs,
    replace_file,
    write_checkpoint,
    write_entries,
)
from conversions import KERNEL
from format_targets import ARRAYS, DATA
from shared_data import DENSE

from cellmill.base.errors import FormatError
from cellmill.formats import CheckpointReader, CheckpointWriter
from cellmill.formats.checkpoint.slices import check_tiling, slice_key
from cellmill.formats.checkpoint.table import TableReader
from cellmill.formats.wire import crc32c, masked, varint
from cellmill.protos.checkpoint_pb2 import (
    BundleEntryProto,
    BundleHeaderProto,
    SavedTensorSlices,
    TensorSliceProto,
)

SHARD = "ckpt.data-00000-of-00001"
both_versions = pytest.mark.parametrize("version", [1, 2])


def write(prefix, version=2, arrays=ARRAYS):
    return write_checkpoint(prefix, arrays, version)


def read_all(path):
    reader = CheckpointReader(path)
    return {name: reader.get_tensor(name) for name in reader}


@pytest.mark.parametrize(
    ("version", "name"),
    [(1, name) for name in ("", "model-4", "checkpoint", "model-4.meta", "model-*")]
    + [(2, name) for name in ("", "model-4", "checkpoint", "model-4.meta", "model-4.index")]
    + [(2, "model-4.data-00000-of-00001")],
)
def test_any_path_of_a_checkpoint_opens_it(version, name, tmp_path, monkeypatch):
    folder = shutil.copytree(DATA / f"v{version}", tmp_path / "r\xe9sum\xe9 [1]")
    monkeypatch.setenv("HOME", str(tmp_path))
    reader = CheckpointReader(f"~/{folder.name}/{name}")
    assert (reader.version, reader.location.prefix) == (version, folder / "model-4")


@pytest.mark.parametrize("name", ["", "saved_model.pb", "variables", "variables/variables"])
def test_a_saved_model_opens_its_variables(name):
    assert CheckpointReader(DENSE / name).shapes[KERNEL] == (5, 6)


@both_versions
def test_a_folder_without_a_state_file_must_be_unambiguous(version, tmp_path):
    write(tmp_path / "a", version)
    assert CheckpointReader(tmp_path).location.prefix == tmp_path / "a"
    write(tmp_path / "b", version)
    with pytest.raises(FormatError, match=r"several checkpoints(.|\n)*/a\n.*/b"):
        CheckpointReader(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_copied_state_file_means_the_checkpoint_beside_it(encoding, tmp_path):
    original = write(tmp_path / "run" / "ckpt")
    state = f'model_checkpoint_path: "{original}"\r\n'
    (original.parent / "checkpoint").write_text(state, encoding)
    copy = shutil.copytree(original.parent, tmp_path / "copy")
    assert CheckpointReader(copy).location.prefix == copy / "ckpt"
    for file in copy.glob("ckpt.*"):
        file.unlink()
    assert CheckpointReader(copy).location.prefix == original


def test_v1_shards_open_from_any_one_and_must_all_be_there(tmp_path):
    shards = [write(tmp_path / f"m-0000{n}-of-00002", 1, {f"t{n}": n}) for n in range(2)]
    for path in (tmp_path, tmp_path / "m", shards[1], tmp_path / "m-?????-of-00002"):
        assert read_all(path) == {"t0": 0, "t1": 1}
    shards[0].unlink()
    with pytest.raises(FormatError, match="m-00000-of-00002: is missing"):
        CheckpointReader(shards[1])


def test_absent_things_are_both_kinds_of_error(tmp_path):
    for kind in (FormatError, FileNotFoundError):
        with pytest.raises(kind, match="no checkpoint is there"):
            CheckpointReader(tmp_path / "ckpt")
    reader = CheckpointReader(write(tmp_path / "ckpt"))
    for kind in (FormatError, KeyError):
        with pytest.raises(kind, match="no tensor 'flaot'; did you mean 'float'"):
            reader.get_tensor("flaot")


@both_versions
def test_floats_are_read_only_views_that_outlive_the_reader(version, tmp_path):
    big = np.arange(2**20, dtype=np.float32)
    reader = CheckpointReader(write(tmp_path / "ckpt", version, {"odd": np.int8([1]), "w": big}))
    with allocating_less_than(big.nbytes / 10):
        tensor = reader.get_tensor("w")
    del reader
    gc.collect()
    assert not tensor.flags.writeable
    assert_identical(tensor, big)


def test_a_sliced_tensor_streams_in_little_memory(tmp_path):
    whole = np.arange(2**20, dtype=np.float32).reshape(1024, 1024)
    parts = {f"{start}": whole[:, start : start + 256] for start in range(0, 1024, 256)}
    index = write(tmp_path / "ckpt", 2, parts).with_suffix(".index")
    entries = read_configs(index)
    entry = BundleEntryProto(dtype="DT_FLOAT", shape={"dim": [{"size": 1024}] * 2})
    for start in parts:
        extents = entry.slices.add(extent=[{}, {"start": int(start), "length": 256}])
        entries[slice_key("w", extents)] = entries.pop(start.encode())
    write_entries(index, entries | {b"w": entry.SerializeToString()})
    reader = CheckpointReader(index)
    at = 0
    with allocating_less_than(whole.nbytes / 10):
        for chunk in reader.iter_chunks("w", 2**16):
            assert np.array_equal(chunk, whole.reshape(-1)[at : at + chunk.size])
            at += chunk.size
    assert at == whole.size


@both_versions
def test_no_flipped_byte_or_cut_gives_other_values(version, tmp_path):
    prefix = write(tmp_path / "ckpt", version)
    for file in list(tmp_path.iterdir()):
        data = file.read_bytes()
        checked = len(data) if file.name == SHARD else len(data) - 48
        for at in range(checked):
            flipped = data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]
            for damaged in (flipped, data[:at]):
                replace_file(file, damaged)
                with pytest.raises(FormatError, match=file.name):
                    read_all(prefix)
        replace_file(file, data)


def test_damage_to_one_tensor_names_it_and_spares_the_others(tmp_path):
    prefix = write(tmp_path / "ckpt")
    replace_file(tmp_path / SHARD, b"\x01" + (tmp_path / SHARD).read_bytes()[1:])
    reader = CheckpointReader(prefix)
    with pytest.raises(FormatError, match=f"'float'.*{SHARD}.*checksum"):
        reader.get_tensor("float")
    with pytest.raises(FormatError, match="checksum"):
        next(reader.iter_chunks("float", 4))
    assert_identical(reader.get_tensor("text"), ARRAYS["text"])


def test_a_short_or_missing_shard_shows_without_reading(tmp_path):
    prefix = write(tmp_path / "ckpt")
    CheckpointReader(prefix).check_complete()
    replace_file(tmp_path / SHARD, (tmp_path / SHARD).read_bytes()[:-1])
    with pytest.raises(FormatError, match=f"'wave'.*{SHARD}.*cut short"):
        CheckpointReader(prefix).check_complete()
    (tmp_path / SHARD).unlink()
    reader = CheckpointReader(prefix)
    assert reader.shapes["float"] == (2, 3)
    with pytest.raises(FormatError, match=f"'float'.*{SHARD}: is missing"):
        reader.get_tensor("float")


@pytest.mark.parametrize("name", ["float", "text"])
@pytest.mark.parametrize(
    "fields",
    [
        {"size": 2**62},
        {"size": -1},
        {"offset": -8},
        {"shard_id": 3},
        {"dtype": 77},
        {"shape": {"dim": [{"size": 2**40}]}},
        {"shape": {"dim": [{"size": 2**62}] * 2 + [{"size": 0}]}},
        {"shape": {"dim": [{"size": -2}]}},
        {"shape": {"dim": [{"size": 1}] * 70}},
        {"shape": {"unknown_rank": True}},
        {"slices": [{}]},
    ],
    ids=lambda fields: str(fields)[:40],
)
def test_absurd_v2_entries(name, fields, tmp_path):
    index = write(tmp_path / "ckpt").with_suffix(".index")
    change = BundleEntryProto(**fields)
    edit_entry(index, name.encode(), BundleEntryProto, lambda entry: entry.MergeFrom(change))
    with pytest.raises(FormatError, match=f"ckpt.*'{name}'"):
        read_all(index)


@pytest.mark.parametrize("position", range(len(ARRAYS)))
def test_absurd_v1_shapes(position, tmp_path):
    def enlarge(header):
        meta = header.meta.tensor[position]
        meta.shape.dim.add(size=2**40)
        meta.slice[0].extent.add()

    path = write(tmp_path / "ckpt", 1)
    edit_entry(path, b"", SavedTensorSlices, enlarge)
    with pytest.raises(FormatError, match=f"ckpt.*'{list(ARRAYS)[position]}'"):
        read_all(path)


def test_a_newer_format_names_both_versions(tmp_path):
    index = write(tmp_path / "ckpt").with_suffix(".index")
    edit_entry(index, b"", BundleHeaderProto, lambda h: setattr(h.version, "min_consumer", 7))
    with pytest.raises(FormatError, match=r"version 7.*version 1"):
        CheckpointReader(index)


def test_slices_must_cover_each_element_once():
    top, bottom, columns = slice(0, 2), slice(2, 4), slice(0, 3)
    check_tiling([(top, columns), (bottom, slice(0, 1)), (bottom, slice(1, 3))], (4, 3))
    for rows in ([], [top], [top, top], [top, slice(1, 3)], [top, bottom, bottom]):
        with pytest.raises(FormatError, match="overlap or leave gaps"):
            check_tiling([(row, columns) for row in rows], (4, 3))


def test_published_encodings():
    assert crc32c(b"123456789") == 0xE3069283
    assert masked(0) == 0xA282EAD8
    assert slice_key("z", TensorSliceProto(extent=[{}, {}])).hex() == "007a00010102807f807f"
    extents = TensorSliceProto(extent=[{"start": 64, "length": 8192}])
    assert slice_key("\0", extents).hex() == "0000ff00010101c040e02000"


def test_blocks_cannot_grow_without_bound():
    snappy = one_block_table(varint(2**32 - 1) + b"\0a", compression=1)
    first = b"\0" + varint(5000) + b"\0" + b"k" * 5000
    longer = b"".join(varint(5000 + n) + b"\x01\0k" for n in range(1000))
    shared_keys = one_block_table(first + longer + b"\0\0\0\0\x01\0\0\0")
    for data, message in ((snappy, "declares more"), (shared_keys, "does not fit")):
        with pytest.raises(FormatError, match=message):
            list(TableReader(memoryview(data)).items())


@both_versions
def test_nothing_appears_until_finish(version, tmp_path):
    writer = CheckpointWriter(tmp_path / "ckpt", version)
    values = np.float32([1, 2])
    writer.add("w", values)
    values[:] = 0
    assert list(tmp_path.glob("ckpt*")) == []
    writer.finish()
    assert read_all(tmp_path)["w"].tolist() == [1, 2]
    assert all(file.name.startswith("ckpt") for file in tmp_path.iterdir())
    with pytest.raises(FormatError, match="already finished"):
        writer.add("v", values)


@both_versions
def test_a_failed_or_dropped_writer_keeps_the_old_checkpoint(version, tmp_path):
    prefix = write(tmp_path / "ckpt", version)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ZeroDivisionError), CheckpointWriter(prefix, version) as writer:
        writer.add("w", 1.0)
        writer.add("v", 1 / 0)
    CheckpointWriter(prefix, version).add("w", 1.0)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("version", "name", "value", "message"),
    [
        (2, "kept", 2.0, "duplicate"),
        (1, "kept", 2.0, "duplicate"),
        (2, "", 2.0, "not empty"),
        (2, "\0x", 2.0, "begin with NUL"),
        (2, "\ud800", 2.0, "valid Unicode"),
        (1, "\udc80", 2.0, "valid Unicode"),
        (2, "when", np.zeros(1, "datetime64[s]"), "datetime64"),
        (2, "objects", np.array([None]), "NoneType"),
        (2, "ragged", [[1], [1, 2]], "not an array"),
        (1, "wide", np.uint64(1), "cannot hold uint64; write version 2"),
        (1, "big", np.broadcast_to(np.int8(0), 215_000_000), "limit"),
        (1, "big", np.broadcast_to(np.float32(0), 2**29), "limit"),
    ],
    ids=lambda value: ascii(value) if isinstance(value, str | int) else "",
)
def test_a_refused_tensor_leaves_the_writer_usable(version, name, value, message, tmp_path):
    with CheckpointWriter(tmp_path / "ckpt", version) as writer:
        writer.add("kept", 1.0)
        with pytest.raises(FormatError, match=f"ckpt: tensor .*{message}"):
            writer.add(name, value)
    assert read_all(tmp_path) == {"kept": 1.0}


@both_versions
def test_one_name_cannot_hold_both_versions(version, tmp_path):
    with pytest.raises(FormatError, match="other version"):
        CheckpointWriter(write(tmp_path / "ckpt", version), 3 - version)


@both_versions
def test_any_layout_and_kind_of_text_is_written(version, tmp_path):
    grid = np.arange(12, dtype=np.float32).reshape(3, 4)
    given = {
        "transposed": grid.T,
        "reversed": grid[::-1, ::2],
        "swapped": grid.astype(">f4"),
        "swapped ints": grid.astype(">i2"),
        "list": [b"a\0", "\xe9"],
        "unicode": np.array([["\xe9"]]),
        "bytes": b"\0",
    }
    read = read_all(write(tmp_path / "ckpt", version, given))
    for name in ("transposed", "reversed", "swapped", "swapped ints"):
        np.testing.assert_array_equal(read[name], given[name])
    assert read["list"].tolist() == [b"a\0", b"\xc3\xa9"]
    assert read["unicode"].tolist() == [[b"\xc3\xa9"]]
    assert read["bytes"].item() == b"\0"


@both_versions
def test_a_checkpoint_may_be_empty(version, tmp_path):
    assert read_all(write(tmp_path / "ckpt", version, {})) == {}
