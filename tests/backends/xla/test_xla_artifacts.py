"""What is written, and how it is loaded."""

import mmap

import jax
import numpy as np
import pytest
from xla_cells import N, Twins, sample

from cellmill.backends.interface import CannotLoad
from cellmill.backends.xla import compiler, tracing
from cellmill.base.errors import ConfigError
from cellmill.graph.builder import Builder

X = sample("float32", 3, 256)


def mapped(array):
    memory = mmap.mmap(-1, array.nbytes)
    memory.write(array.tobytes())
    return np.frombuffer(memoryview(memory).toreadonly(), array.dtype).reshape(array.shape)


def dense(folder, platforms=("cpu",)):
    b = Builder()
    x, weights = b.input("float32", [N, 256]), b.variable("w", "float32", [256, 256])
    variables = {"w": mapped(sample("float32", 256, 256) / 16)}
    outputs = [b.unary("tanh", b.matmul(x, weights)), b.add(b.iota(N), 2**40)]
    return Twins(b, outputs, folder, variables, platforms)


def test_files_repeat_and_hold_neither_paths_nor_weights(tmp_path):
    twins = dense(tmp_path / "first")
    for name in ("other", "cell"):
        compiler.compile_cell(twins.cell, tmp_path / "again", name, ["cpu"])
    for name in twins.artifact.files:
        content = (tmp_path / "first" / name).read_bytes()
        assert content == (tmp_path / "again" / name).read_bytes()
        assert b".py" not in content
        assert len(content) < 20_000
    assert "precision = [HIGHEST, HIGHEST]" in (tmp_path / "first/cell.mlir").read_text()


def test_weights_are_mapped_without_a_copy(tmp_path):
    twins = dense(tmp_path)
    assert twins.xla.weights[0].unsafe_buffer_pointer() == twins.variables("w").ctypes.data


def test_the_settings_of_jax_are_left_alone(tmp_path):
    before = dict(jax.config.values)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        dense(tmp_path).agree([np.asfortranarray(X)], n=3)
    assert jax.config.values == before
    assert jax.numpy.arange(2).dtype == np.int32


def test_an_instance_overwrites_its_outputs(tmp_path):
    twins = dense(tmp_path)
    instance = twins.xla.bind({"n": 3})
    instance.inputs[0][:] = X
    instance.compute()
    np.testing.assert_allclose(instance.outputs[0], np.tanh(X @ twins.variables("w")), atol=1e-5)


def test_an_export_for_several_platforms_runs_on_the_one_that_is_here(tmp_path):
    dense(tmp_path, ("tpu", "cuda", "cpu")).agree([X], n=3)


def test_an_export_for_an_absent_platform_is_not_loaded(tmp_path):
    with pytest.raises(CannotLoad, match="exported for tpu"):
        dense(tmp_path, ("tpu",))


@pytest.mark.parametrize("platforms", [("gpu",), ("cpu", "cdua"), (), ("cpu", "cpu")])
def test_platforms_are_checked(tmp_path, platforms):
    with pytest.raises(ConfigError, match="cpu, cuda, rocm, tpu"):
        dense(tmp_path, platforms)


@pytest.mark.parametrize("damage", ["container", "module"])
def test_an_export_that_jax_cannot_read_is_refused_on_loading(tmp_path, damage):
    twins = dense(tmp_path)
    path = tmp_path / twins.artifact.files[0]
    content = path.read_bytes()
    # The byte after the bytecode's magic number is its format version.
    version = content.index(b"ML\xefR") + 4
    newer = content[:version] + b"\x7f" + content[version + 1 :]
    path.write_bytes(content[:40] if damage == "container" else newer)
    with pytest.raises(CannotLoad, match="cannot read"):
        twins.load()


def test_a_size_of_zero_needs_leave_to_compile(tmp_path):
    twins = dense(tmp_path)
    twins.agree([X[:0]], n=0)
    stored_only = twins.load(compile=False)
    assert stored_only.run([X], {"n": 3})[0].shape == (3, 256)
    with pytest.raises(CannotLoad, match="compile=True"):
        stored_only.run([X[:0]], {"n": 0})


def test_a_long_chain_is_cut_into_kernels_of_bounded_size(tmp_path):
    b = Builder()
    x = y = b.input("float32", [N, 256])
    for _ in range(tracing.MAX_CHAIN * 2):
        y = b.unary("tanh", b.add(y, x))
    Twins(b, [y], tmp_path).agree([X], n=3)
    assert (tmp_path / "cell.mlir").read_text().count("stablehlo.case") == 3


def test_a_matrix_that_a_batch_shares_is_not_copied_for_each_item(tmp_path):
    b = Builder()
    x, head = b.input("float32", [N, 2, 8]), b.variable("w", "float32", [1, 8, 5])
    outputs = [b.matmul(x, b.broadcast(head, [N, 8, 5]))]
    twins = Twins(b, outputs, tmp_path, {"w": sample("float32", 1, 8, 5)})
    twins.agree([sample("float32", 3, 2, 8)], n=3)
    assert "?x8x5xf32" not in (tmp_path / "cell.mlir").read_text()
