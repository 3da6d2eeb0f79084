"""What the importer refuses, its limits, and the ops that users add."""

import importlib
import pickle

import numpy as np
import pytest
from flat_models import FlatModel
from shared_data import ROOT
from uncut import reference_runner

from cellmill.base.errors import ConfigError, InputError, ModelError
from cellmill.formats import CheckpointReader
from cellmill.formats.dtypes import type_of
from cellmill.formats.saved_model.reader import read_saved_model
from cellmill.frontends.dragnn.bridge import import_subgraph
from cellmill.frontends.op_table import UnsupportedModelError
from cellmill.frontends.tensorflow.cells import (
    import_saved_model,
)
from cellmill.frontends.tensorflow.library import MAX_NESTING
from cellmill.graph import register_op
from cellmill.graph.extensions import TENSORFLOW_OPS

X = np.float32([[-1, 0.5, 2]])


@pytest.fixture
def model():
    flat = FlatModel()
    flat.input("x", [None, 3])
    return flat


@pytest.fixture
def imported(tmp_path):
    def run(model, inputs=("x",), outputs=None, **options):
        if outputs is not None:
            model.signature(inputs, outputs)
        saved = read_saved_model(model.save(tmp_path / "model"))
        return import_saved_model(saved, CheckpointReader(saved.checkpoint), **options)

    return run


def call(result, *arrays):
    return reference_runner(result.functions["serving_default"], {}.__getitem__).call(arrays)


def last(model):
    return model.meta.graph_def.node[-1]


def define(model, name, callees):
    """A function that passes its argument through each of `callees` in turn."""
    function = model.meta.graph_def.library.function.add()
    function.signature.name = name
    function.signature.input_arg.add(name="x")
    function.signature.output_arg.add(name="y")
    value = "x"
    for place, callee in enumerate(callees):
        node = function.node_def.add(name=f"call{place}", op="PartitionedCall", input=[value])
        node.attr["f"].func.name = callee
        value = f"{node.name}:output:0"
    function.ret["y"] = value
    return name


def test_lists_every_unsupported_op_and_attribute_with_its_node(model, imported):
    value = model.op("Frobnicate", "x", name="first")
    value = model.op("Tanh", value, name="second", sharpness=3)
    value = model.op("Cast", value, name="third", DstT=np.float16, Truncate=True)
    value = model.op("AddV2", value, model.op("UniformCandidateSampler", name="noise"))
    outputs = {"y": model.op("EagerPyFunc", value, name="python"), "z": model.op("ReadFile", "x")}
    with pytest.raises(UnsupportedModelError) as caught:
        imported(model, outputs=outputs)
    for expected in (
        "Frobnicate at node 'first': this op is not supported",
        "Tanh at node 'second': the attribute sharpness = 3",
        "Cast at node 'third': the attribute Truncate = True",
        "UniformCandidateSampler at node 'noise': it samples classes",
        "EagerPyFunc at node 'python': it calls Python code",
        "ReadFile at node 'ReadFile_7': it uses files",
    ):
        assert expected in str(caught.value)
    assert len(pickle.loads(pickle.dumps(caught.value)).problems) == 6


def test_an_unknown_op_counts_if_it_runs_and_not_otherwise(model, imported):
    effect = model.op("Frobnicate", "x")
    assert call(imported(model, outputs={"y": model.op("Neg", "x")}), X)[0].tolist() == [
        [1, -0.5, -2]
    ]
    with pytest.raises(UnsupportedModelError, match="Frobnicate"):
        imported(model, outputs={"y": model.op("Neg", "x", f"^{effect}")})


def test_names_cannot_drive_a_terminal(model, imported):
    with pytest.raises(ModelError) as caught:
        imported(model, outputs={"y": model.op("Odd\x1b[2J", "x", name="bell\x07")})
    assert str(caught.value).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: m.op("Neg", "nowhere"), "'nowhere', which does not exist"),
        (lambda m: m.op("Neg", "loop", name="loop"), "depends on itself"),
        (lambda m: m.op("Neg", "x:one"), "is not the name of a tensor"),
        (lambda m: m.op("Neg", m.op("Neg", "x") + ":3"), "its output 3 is not supported"),
        (lambda m: m.op("Reshape", "x"), "Reshape at .*do not fit"),
        (lambda m: m.op("Neg", m.input("other", [1])), "not among the inputs"),
        (lambda m: m.op("AddV2", "x", m.constant(np.float32([1, 2]))), "needs 3 == 2"),
        (lambda m: m.op("Merge", "x", "x"), "does not join the two sides"),
        (lambda m: m.op("Switch", "x", m.constant(True)), "lies inside a loop or a branch"),
        (lambda m: m.op("VariableV2", dtype=np.float32, shape=()), "checkpoint has no tensor"),
        (lambda m: m.op("PartitionedCall", "x"), "names no function"),
    ],
)
def test_a_malformed_graph_is_refused(model, imported, build, message):
    with pytest.raises(ModelError, match=message):
        imported(model, outputs={"y": build(model)})


@pytest.mark.parametrize(
    ("stored", "message"),
    [(np.zeros(4, np.float32), r"shape \[4\], but .* \[3\]"), (np.zeros(3), "as float64, but")],
)
def test_a_checkpoint_that_does_not_fit_is_refused(model, imported, stored, message):
    output = model.op("AddV2", "x", model.variable("w", np.zeros(3, np.float32)))
    model.weights["w"] = stored
    with pytest.raises(ModelError, match=message):
        imported(model, outputs={"y": output})


def test_a_chain_is_longer_than_the_recursion_limit(model, imported):
    value = "x"
    for _ in range(5001):
        value = model.op("Neg", value)
    np.testing.assert_array_equal(call(imported(model, outputs={"y": value}), X)[0], -X)


def nest(model, depth, width):
    name = define(model, "f0", [])
    for level in range(1, depth):
        name = define(model, f"f{level}", [name] * width)
    return name


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: define(m, "a", [define(m, "b", ["a"])]), "calls itself"),
        (lambda m: nest(m, 2000, 1), "nested deeper than the limit"),
        (lambda m: nest(m, 40, 2), "more than 1,000,000 nodes"),
    ],
)
def test_functions_without_bounds_are_refused(model, imported, build, message):
    with pytest.raises(ModelError, match=message):
        imported(model, outputs={"y": model.op(build(model), "x")})


def test_functions_nest_up_to_the_limit(model, imported):
    result = imported(model, outputs={"y": model.op(nest(model, MAX_NESTING, 1), "x")})
    np.testing.assert_array_equal(call(result, X)[0], X)


def repeated(model, values, size):
    name = model.constant(np.float32(0))
    tensor = last(model).attr["value"].tensor
    tensor.ClearField("tensor_content")
    tensor.float_val[:] = values
    tensor.tensor_shape.dim.add(size=size)
    return name


@pytest.mark.parametrize(("values", "size"), [([1], 2**40), ([], 2**29), ([1, 2], 2**23)])
def test_a_constant_may_not_declare_far_more_than_it_stores(model, imported, values, size):
    with pytest.raises(ModelError, match=f"declares {size:,} elements but stores {len(values)}"):
        imported(model, outputs={"y": repeated(model, values, size)})


def test_nor_may_many_constants_together(model, imported):
    outputs = {f"y{index}": repeated(model, [index, -1], 2**22) for index in range(20)}
    with pytest.raises(ModelError, match="by over 256 MiB in all"):
        imported(model, outputs=outputs)


def test_nor_may_a_long_string_that_repeats(model, imported):
    name = repeated(model, [], 2**20)
    attributes = last(model).attr
    attributes["dtype"].type = attributes["value"].tensor.dtype = type_of(np.dtype(object)).number
    attributes["value"].tensor.string_val.append(b"x" * 10_000)
    with pytest.raises(ModelError, match="by over 256 MiB in all"):
        imported(model, outputs={"y": name})


def test_a_repeated_constant_takes_no_room(model, imported):
    result = imported(model, outputs={"y": repeated(model, [7], 10_000)})
    nodes = result.functions["serving_default"].cell.graph.nodes
    assert max(node.attrs["value"].size for node in nodes if node.op == "constant") == 1
    assert call(result, X)[0].tolist() == [7] * 10_000


def lookup(model, filename, *, is_asset):
    """A model that looks words up in a vocabulary file."""
    table = model.op("HashTableV2", key_dtype=np.object_, value_dtype=np.int64)
    path = model.constant(np.array(filename.encode(), object))
    fill = model.op("InitializeTableFromTextFileV2", table, path, key_index=-2, value_index=-1)
    model.meta.collection_def["saved_model_main_op"].node_list.value.append(fill)
    if is_asset:
        model.meta.asset_file_def.add(filename=filename).tensor_info.name = f"{path}:0"
    words = model.input("words", [None], np.object_)
    return model.op("LookupTableFindV2", table, words, model.constant(np.int64(-1)))


@pytest.mark.parametrize(
    ("filename", "is_asset", "message"),
    [
        ("../../secret.txt", True, "lies outside the model's folder"),
        ("link.txt", True, "lies outside the model's folder"),
        ("absent.txt", True, "is absent from the model's folder"),
        ("{folder}/secret.txt", True, "is absent from the model's folder"),
        ("{folder}/secret.txt", False, "is not among the model's assets"),
    ],
)
def test_a_table_reads_only_the_models_own_files(
    model, imported, tmp_path, filename, is_asset, message
):
    (tmp_path / "secret.txt").write_text("password\n")
    (tmp_path / "model" / "assets").mkdir(parents=True)
    (tmp_path / "model" / "assets" / "link.txt").symlink_to(tmp_path / "secret.txt")
    found = lookup(model, filename.format(folder=tmp_path), is_asset=is_asset)
    with pytest.raises(ModelError, match=message):
        imported(model, ["words"], {"y": found})
    # A table that no signature reads may be broken.
    del model.meta.signature_def["serving_default"]
    assert not imported(model, ["x"], {"y": "x"}).variables


def test_aliases_and_shapes_apply(model, imported):
    outputs = {"dense_7": model.op("Neg", "x")}
    options = {"aliases": {"x": "features", "dense*": "score"}, "shapes": {"features": [1, None]}}
    function = imported(model, outputs=outputs, **options).functions["serving_default"]
    assert (function.inputs, function.outputs) == (("features",), ("score",))
    assert function.cell.graph.outputs[0].shape == (1, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signatures": ["predict"]}, r"has \['serving_default'\], but not \['predict'\]"),
        ({"shapes": {"z": [1]}}, "shapes: 'z' matches none of"),
        ({"shapes": {"x": [1, 4]}}, r"'x' is \[None, 3\], not \[1, 4\]"),
        ({"aliases": {"z*": "a"}}, r"aliases: 'z\*' matches none of"),
        ({"aliases": {"y?": "y"}}, "'y1' and 'y2' both become 'y'"),
    ],
)
def test_options_that_do_not_fit_are_refused(model, imported, options, message):
    with pytest.raises(ConfigError, match=message):
        imported(model, outputs={"y1": "x", "y2": "x"}, **options)


def test_an_input_of_unknown_rank_needs_a_shape(model, imported):
    last(model).ClearField("attr")
    model.signature(["x"], {"y": "x"})
    model.meta.signature_def["serving_default"].inputs["x"].tensor_shape.unknown_rank = True
    with pytest.raises(ModelError, match=r"source\.shapes"):
        imported(model)
    np.testing.assert_array_equal(call(imported(model, shapes={"x": [None, 3]}), X)[0], X)


def test_a_subgraph_is_cut_between_any_tensors(model):
    hidden = model.op("Frobnicate", "x")
    output = model.op("Mul", hidden, model.variable("layer/w", np.float32([1, 2, 3])))
    feeds, stored = {f"{hidden}:0": ("float32", [1, 3])}, {"layer/w": ("float32", (3,))}
    cell, variables = import_subgraph(model.meta.graph_def, feeds, [output], stored)
    assert list(cell.variables) == ["layer/w"] == [variables["layer/w"].key]
    assert [value.shape for value in (*cell.graph.inputs, *cell.graph.outputs)] == [(1, 3)] * 2


def test_sizes_that_must_agree_are_checked_on_each_call(model, imported):
    output = model.op("AddV2", "x", model.input("z", [None, 3]))
    with pytest.raises(InputError, match="broadcasting"):
        call(imported(model, ["x", "z"], {"y": output}), X.repeat(2, 0), X.repeat(3, 0))


def test_the_example_adds_ops(model, imported, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "custom_op")
    importlib.import_module("my_ops")
    counts = model.op("CountLetter", model.input("words", [None], np.object_))
    last(model).attr["letter"].s = b"a"
    result = imported(model, ["words", "x"], {"counts": counts, "y": model.op("Snake", "x")})
    counted, waved = call(result, np.array([b"banana", b"fig"], object), X)
    assert counted.tolist() == [3, 0]
    np.testing.assert_allclose(waved, X + np.sin(X) ** 2, rtol=1e-6)


def test_a_plug_in_replaces_a_built_in_op_but_not_another_plug_in(model, imported, monkeypatch):
    monkeypatch.setattr(TENSORFLOW_OPS, "entries", {})
    register_op("Neg", "T")(lambda op: op.b.add(op.value(0), 1))
    np.testing.assert_array_equal(
        call(imported(model, ["x"], {"y": model.op("Neg", "x")}), X)[0], X + 1
    )
    with pytest.raises(ValueError, match="'Neg' is already registered"):
        register_op("Neg")(lambda op: None)
