"""A serialized `jax.export` as a source: its names, its retraining, and its faults."""

import json
import os
from collections import namedtuple

import jax
import numpy as np
import pytest
from commands import invoke
from conversions import ran
from jax_cases import weight
from jax_compare import Imported, specs, write

from cellmill.base.errors import ConfigError, FormatError, ModelError
from cellmill.base.isolation import call_isolated
from cellmill.frontends.stablehlo import parsing
from cellmill.frontends.stablehlo.bytecode import without_large_constants
from cellmill.frontends.stablehlo.export_file import read_artifact, read_export
from cellmill.frontends.stablehlo.source import JaxExportSource
from cellmill.runtime import load

Pair = namedtuple("Pair", "left right")
jax.export.register_namedtuple_serialization(Pair, serialized_name="tests.Pair")


def dense(path, seed):
    def predict(x):
        return {
            "scores": jax.nn.relu(x @ weight(4, 3, seed=seed) + weight(3) * seed) / (np.e + seed)
        }

    return write(path, predict, *specs("batch,4"))


@pytest.mark.exhaustive
def test_a_retrained_export_converts_and_compiles_nothing(tmp_path, isolated):
    config, x = tmp_path / "model.yaml", weight(5, 4)
    config.write_text("source: model.bin\nxla: none\noutput: out\n")
    for seed in (0, 1):  # the first bias is all zeros
        dense(tmp_path / "model.bin", seed)
        result = json.loads(invoke("convert", config, "--json").stdout)
        expected = np.maximum(x @ weight(4, 3, seed=seed) + weight(3) * seed, 0) / (np.e + seed)
        np.testing.assert_allclose(load(tmp_path / "out").run({"x": x})["scores"], expected, 1e-5)
        assert ("myelin" in ran(result)) == (seed == 0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "uint32"])
def test_large_constants_never_reach_the_parser(dtype, tmp_path):
    tables = np.random.default_rng(0).integers(100, size=(3, 64, 64)).astype(dtype)
    # This one repeats the element that would otherwise be the first to stand for a table.
    first = (bytes(tables.itemsize - 1) + b"\x04") * tables[0].size
    tables[2] = np.frombuffer(first, tables.dtype).reshape(64, 64)
    path = write(tmp_path / "f.jax", lambda: [jax.numpy.asarray(each) for each in tables])
    smaller, constants = without_large_constants(read_artifact(path, read_export(path)))
    assert len(smaller) < tables[0].size  # the rest is mostly the stack of the call that exported
    assert len(constants) == 2
    results = Imported(path).runner().call([])
    assert [y.tobytes() for y in results] == [each.tobytes() for each in tables]


def test_inspect_shows_the_sizes_as_they_were_exported(tmp_path):
    lines = invoke("inspect", dense(tmp_path / "model.jaxexport", 1)).stdout.splitlines()
    assert {"    input  x: float32[batch, 4]", "    output scores: float32[batch, 3]"} < set(lines)
    assert "Converts" in lines


def test_names_come_from_parameters_keys_and_places(tmp_path):
    def function(tree, unused, *rest, scale):
        return [tree["a"].right * scale, {"sum": rest[0] + rest[1]}]

    x, y = specs("n", "m")
    arguments = {"a": Pair(x, x)}, x, y, y
    model = Imported(write(tmp_path / "f.jax", function, *arguments, keywords={"scale": x}))
    names = ["tree.a.0", "tree.a.1", "unused", "rest_2", "rest_3", "scale"]
    assert (list(model.plan.inputs), list(model.plan.outputs)) == (
        names,
        ["output_0", "output_1.sum"],
    )
    inputs = [np.full(size, n, "float32") for n, size in enumerate([1, 1, 1, 2, 2, 1])]
    assert [x.tolist() for x in model.runner().call(inputs)] == [[5], [7, 7]]


def test_an_input_that_the_module_leaves_out_stays_in_the_signature(tmp_path):
    x, y = weight(2), weight(3)
    model = Imported(write(tmp_path / "f.jax", lambda unused, y: -y, x, y)).agrees([([x, y], [-y])])
    assert list(model.plan.inputs) == ["args_0", "y"]


def test_a_crash_of_the_parser_is_a_damaged_file(isolated, monkeypatch):
    monkeypatch.setattr(parsing, "call_isolated", lambda *_: call_isolated(os.abort))
    with pytest.raises(FormatError, match="crashed the parser"):
        parsing.parse(b"")


def test_options_rename_and_fix_the_tensors_of_a_dict(tmp_path):
    x, y = specs("n,2", "n,1")
    path = write(tmp_path / "f.jax", lambda batch: batch["x"] + batch["y"], {"x": x, "y": y})
    plan = Imported(path, aliases={"output_*": "sum"}, shapes={"x": (3, None)}).plan
    found = {name: value.shape for name, value in (*plan.inputs.items(), *plan.outputs.items())}
    assert found == {"x": (3, 2), "y": (3, 1), "sum": (3, 2)}
    with pytest.raises(
        ConfigError, match=r"(?s)'z' matches none.*'y' is \[None, 1\], not \[3, 2\]"
    ):
        Imported(path, aliases={"z": "w"}, shapes={"y": (3, 2)})
    with pytest.raises(ConfigError, match=r"source\.tags does not apply"):
        Imported(path, tags=("serve",))


def test_a_file_that_is_cut_anywhere_is_noticed(tmp_path):
    path = dense(tmp_path / "model.jaxexport", 1)
    whole = path.read_bytes().rstrip(b"\0")  # without the padding
    for size in [*range(0, len(whole), 13), len(whole)]:
        path.write_bytes(whole[:size])
        with pytest.raises(FormatError, match=r"is truncated|it has only"):
            JaxExportSource.check_complete(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[: len(data) // 2], "is truncated"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (lambda data: b"some notes\n" * 50, "is no serialized jax.export"),
        (lambda data: data.replace(b"dot_general_v", b"dot_generXl_v"), "module is damaged"),
        (
            lambda data: data.replace(b"HLO_v1.", b"HLO_v9.").replace(b"add_v1", b"add_v9"),
            "which may need a newer Python",
        ),
    ],
)
def test_a_bad_file_gets_exit_3_and_its_cause(tmp_path, change, message):
    path = dense(tmp_path / "model.jaxexport", 1)
    path.write_bytes(change(path.read_bytes()))
    assert message in invoke("convert", path, "--output", tmp_path / "out", code=3).output


def test_a_typed_random_key_is_refused_with_advice(tmp_path):
    path = write(tmp_path / "f.jax", lambda key: jax.random.key_data(key), jax.random.key(0))
    with pytest.raises(ModelError, match=r"\['key'\] must be arrays.*key_data"):
        Imported(path)
