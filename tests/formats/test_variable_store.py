import json

import ml_dtypes
import numpy as np
import pytest
from assertions import assert_identical
from commands import modules_after
from format_targets import ARRAYS
from shared_data import DRAGNN_GOLDEN, needs_shared

from cellmill.base.errors import FormatError
from cellmill.formats import ArrayVariableStore
from cellmill.formats.bundles import sealed
from cellmill.formats.variables.mapped import MappedVariables
from cellmill.formats.variables.store import (
    COLUMN_BLOCKED_ROW_MAJOR_MATRIX,
    DATA_FILE,
    FLAT,
    ROW_MAJOR_MATRIX,
    SPEC_FILE,
    ArrayVariableStoreWriter,
    _describe,
    type_named,
)

FOO = np.arange(12, dtype=np.float32).reshape(4, 3) / 2
BAZ = np.float64([[1, 2, 2, 2], [3, 4, 4, 4], [5, 6, 6, 6], [7, 8, 8, 8]]).reshape(2, 2, 4)
VARIABLES = ARRAYS | {
    "empty": np.zeros((0, 3), np.int32),
    "no text": np.empty((0,), object),
    "narrow": np.ones((3, 3), ml_dtypes.bfloat16),
    "flag": np.array(True),
}


@pytest.fixture
def upstream(tmp_path):
    """The store of upstream's builder test."""
    with ArrayVariableStoreWriter(tmp_path, align=None) as writer:
        chunks = np.split(FOO.reshape(-1), [1, 5, 5])
        writer.add("foo", chunks, "float32", FOO.shape, ROW_MAJOR_MATRIX)
        writer.add("baz", [BAZ], BAZ.dtype, BAZ.shape, COLUMN_BLOCKED_ROW_MAJOR_MATRIX)
    return tmp_path


@needs_shared
def test_the_spec_is_upstreams(upstream):
    golden = DRAGNN_GOLDEN / "testdata" / "array_variable_store_spec"
    assert (upstream / SPEC_FILE).read_bytes() == golden.read_bytes()


def test_rows_are_padded_and_read_back_without_a_manifest(upstream):
    rows = b"".join(row.tobytes() + bytes(20) for row in FOO)
    assert (upstream / DATA_FILE).read_bytes() == rows + BAZ.tobytes()
    store = ArrayVariableStore(upstream)
    assert list(store) == ["foo", "baz"]
    assert_identical(store["foo"], FOO)
    assert_identical(store.lookup("baz", COLUMN_BLOCKED_ROW_MAJOR_MATRIX), BAZ)
    with pytest.raises(KeyError):
        store.lookup("baz", FLAT)


def test_every_type_is_mapped_on_a_64_byte_boundary(tmp_path):
    folder = tmp_path / "versions" / "3"
    with ArrayVariableStoreWriter(folder) as writer:
        for name, array in VARIABLES.items():
            writer.add(name, [array], array.dtype, array.shape)
            assert_identical(writer.written()[name], array)
    manifest = sealed({"format_version": 1, "variables": writer.table})
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (tmp_path / "CURRENT").write_text("3\n")
    for store in (MappedVariables(folder / DATA_FILE, writer.table), ArrayVariableStore(tmp_path)):
        assert list(store) == list(VARIABLES)
        for name, array in VARIABLES.items():
            assert_identical(store[name], array)
            assert not store[name].flags.writeable
            assert array.dtype == object or not array.size or store[name].ctypes.data % 64 == 0


def test_a_count_beyond_32_bits_is_left_out_of_the_spec():
    variable = _describe("w", type_named("float32"), (2**16, 2**17), FLAT)
    assert (variable.view_size, list(variable.dimension)) == (2**35, [])


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (("first", [FOO], "float32", (4, 3)), "already added"),
        (("w", [FOO], "float32", (4, 4)), "given 12 values"),
        (("w", [FOO], "float64", (4, 3)), "holds float32"),
        (("w", [FOO], "float32", (12,), ROW_MAJOR_MATRIX), "cannot be stored"),
        (("w", [FOO], "float32", (1, 4, 3), COLUMN_BLOCKED_ROW_MAJOR_MATRIX), "cannot be stored"),
    ],
)
def test_a_bad_variable_leaves_no_store(arguments, problem, tmp_path):
    with pytest.raises(FormatError, match=problem), ArrayVariableStoreWriter(tmp_path) as writer:
        writer.add("first", [FOO], "float32", FOO.shape)
        writer.add(*arguments)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("version: 0", "", "version must be 0"),
        ("alignment_bytes: 32", "alignment_bytes: 16", "must be 32"),
        ("true", "false", "must be true"),
        ("FORMAT_ROW_MAJOR_MATRIX", "FORMAT_UNKNOWN", "has no format"),
        ("FORMAT_ROW_MAJOR_MATRIX", "FORMAT_FLAT", "has 4 views"),
        ("view_size: 32", "view_size: 31", "not a multiple"),
        ("num_views: 4", "num_views: 5", "describes 320 bytes"),
        ("num_views: 4", "num_views: 3", "describes 192 bytes"),
        ("dimension: 3", "dimension: 5", "'foo'.*do not fit"),
        ("dimension: 8", "dimension: 9", "'baz'.*do not fit"),
    ],
)
def test_what_upstream_rejects(upstream, old, new, problem):
    spec = upstream / SPEC_FILE
    spec.write_text(spec.read_text().replace(old, new))
    with pytest.raises(FormatError, match=problem):
        dict(ArrayVariableStore(upstream))


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("formats.variables.mapped", "google.protobuf"), ("formats.checkpoint", "numpy")],
)
def test_light_modules_stay_light(module, unwanted):
    assert unwanted not in modules_after(f"import cellmill.{module}")
