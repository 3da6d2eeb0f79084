"""`dragnn-converter` beyond the goldens: other components, refusals and the output folder."""

import shutil
from pathlib import Path

import dragnn_models
import numpy as np
import pytest
from converter_models import dense_shapes, lstm_shapes, read_store, run_converter, write_model
from dragnn_models import ANNOTATOR, AVERAGE, EXTRACTOR
from shared_data import DRAGNN_MODELS, TAGGER, needs_shared

from cellmill.compat.flow import translation
from cellmill.compat.flow.file import read_flow
from cellmill.protos.dragnn_pb2 import CompilationSpec
from cellmill.specs.activations import ACTIVATIONS
from cellmill.specs.text import read_master_spec

WORDS = """
  resource { name: "word-map" part { file_pattern: "words" file_format: "text" } }
  fixed_feature { name: "w" fml: "input.token.word" size: 1 embedding_dim: 4 vocabulary_size: 9 }
"""


def component(name, fields, unit="FeedForwardNetwork", **options):
    return dragnn_models.component(name, unit, fields, "num_actions: 1", **options)


def link(name, source, layer="layer_0", dim=-1):
    return dragnn_models.link(name, source, layer, dim=dim, size=1)


def small_model(folder, later="", shapes=None, name="ff", sizes=(32,), **parameters):
    widths = {f"_{index}": size for index, size in enumerate(sizes)}
    hidden = ",".join(map(str, sizes))
    spec = component(name, WORDS, hidden_layer_sizes=hidden, omit_logits="true", **parameters)
    own = {f"{name}/fixed_embedding_matrix_0": (10, 4), **dense_shapes(name, 4, **widths)}
    return write_model(folder, spec + later, own | (shapes or {}), {"words": 7})


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model"


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_sequence_order_averages_and_a_narrow_matrix(model, out):
    weights = small_model(model, shapes={f"ff/weights_0{AVERAGE}": (4, 3)}, sizes=[3])
    assert run_converter(model, out).exit_code == 0
    store = read_store(out)
    matrix = "ff/weights_0/FlexibleMatrixKernel"
    assert list(store) == ["ff/bias_0", matrix, "ff/fixed_embedding_matrix_0/trimmed"]
    np.testing.assert_array_equal(store[matrix], weights[f"ff/weights_0{AVERAGE}"].T)
    np.testing.assert_array_equal(store["ff/bias_0"], weights["ff/bias_0"])


def test_bfloat16_matrices(model, out):
    lstm = component(
        "rnn", link("x", "ff"), "LSTMNetwork", hidden_layer_sizes=24, use_bfloat16_matrices="True"
    )
    weights = small_model(model, lstm, lstm_shapes("rnn", 32, 24))
    assert run_converter(model, out).exit_code == 0
    stored = read_store(out)["rnn/x_to_ico/matrix/blocked48/bfloat16"]
    source = np.hstack([weights[f"rnn/x2{gate}"] for gate in "ico"])
    assert stored.shape == (32, 96)
    np.testing.assert_array_equal(stored[:, :72].view("u4"), source.view("u4") & 0xFFFF0000)


def test_graph_based_parser(model, out):
    links = link("sources", "ff") + link("targets", "ff", "last_layer")
    arcs = component("arcs", links, "units.BiaffineDigraphNetwork", builder=EXTRACTOR)
    scores = link("scores", "arcs", "adjacency")
    heads = component(
        "heads", scores, "units.MstSolverNetwork", system="heads", builder=ANNOTATOR, forest="true"
    )
    shapes = {"arcs/weights_arc": (32, 32), "arcs/weights_source": (32,), "arcs/root": (32,)}
    arc, source, root = map(small_model(model, arcs + heads, shapes).get, shapes)
    assert run_converter(model, out).exit_code == 0
    expected = {
        "arcs/weights_arc": arc,
        "arcs/weights_source": source,
        "arcs/root_weights": np.einsum("s,st", root, arc),
        "arcs/root_bias": [np.sum(root * source)],
    }
    store = read_store(out)
    assert list(store)[3:] == list(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(store[name], value, atol=1e-6)


def test_both_compilers_and_a_model_name(out, monkeypatch):
    monkeypatch.chdir(out.parent)
    flags = ["--myelin_components", "rnn", "--xla_components=tagger", "--xla_model_name=v1"]
    assert run_converter(TAGGER, "out/", *flags).exit_code == 0
    rnn, tagger = read_master_spec(out / "xla" / "master-spec").component
    assert rnn.resource[-1].part[0].file_pattern == "out/myelin/rnn.flow"
    assert Path(tagger.resource[-1].part[0].file_pattern).is_file()
    compilation = tagger.Extensions[CompilationSpec.component_spec_extension]
    assert compilation.model_name == "v1"
    assert compilation.cell_subgraph_spec.input[0].tensor == (
        "tagger/INPUT/linked_channel_0_activations:0"
    )
    flow = read_flow(out / "myelin" / "rnn.flow")
    aliases = {alias for each in flow.variables if each.is_reference for alias in each.aliases}
    assert {"INPUT/fixed_channel_0_index_0_ids", "INPUT/lstm_c", "OUTPUT/lstm_c"} <= aliases
    assert run_converter(TAGGER, out).exit_code == 0
    assert not (out / "xla").exists()


@pytest.mark.parametrize("nonlinearity", sorted(ACTIVATIONS))
def test_a_flow_takes_what_googles_own_units_do_not(model, out, nonlinearity):
    norms = {"ff/gamma_layer_0": (20,), "ff/beta_layer_0": (20,)}
    small_model(
        model, "", norms, sizes=[20, 5], nonlinearity=nonlinearity, layer_norm_hidden="true"
    )
    assert run_converter(model, out).exit_code == 3
    result = run_converter(model, out, "--myelin_components=ff")
    assert result.exit_code == 0, result.output
    assert list(read_flow(out / "myelin" / "ff.flow").functions) == ["ff"]


def test_a_wrong_flow_is_not_written(model, out, monkeypatch):
    small_model(model)
    monkeypatch.setitem(translation._OPERATIONS, "add", "Sub")
    result = run_converter(model, out, "--myelin_components=ff")
    assert (result.exit_code, out.exists()) == (5, False)
    assert "'layer_0'" in result.output


def test_a_components_name_stays_in_the_folder(model, out):
    small_model(model, name="../../ff")
    for _ in range(2):
        assert run_converter(model, out, "--myelin_components=../../ff").exit_code == 0
    assert list(out.parent.rglob("*.flow")) == [out / "myelin" / "..%2F..%2Fff.flow"]


def test_all_faults_are_listed_at_once(model, out):
    later = [
        component("gru", link("x", "ff"), "GRUNetwork"),
        component("early", link("x", "last") + link("y", "ff", "lstm_h") + link("z", "gru")),
        component("last", link("x", "ff", dim=8), "LSTMNetwork", hidden_layer_sizes=12),
    ]
    small_model(model, "".join(later), {"ff/bias_1": (7,)}, sizes=[100, 8])
    (model / "assets.extra" / "words").write_text("1\nthe 3\n")
    result = run_converter(model, out)
    assert (result.exit_code, out.exists()) == (3, False)
    heading, *faults = result.output.splitlines()
    assert f"cellmill convert {model}" in heading
    expected = [
        "'ff': hidden_layer_sizes has 100",
        "'ff/bias_1' to be float32[8], but the checkpoint has float32[7]",
        "no network unit 'GRUNetwork'",
        "linked_feature 'x': unknown earlier component 'last'",
        "linked_feature 'y': unknown layer of Google's runtime 'lstm_h'",
        "no variable 'last/linked_embedding_matrix_0'",
        "needs one multiple of 8",
        "fixed_feature 'w': vocabulary_size is 9, but its map gives 3",
    ]
    for fault, text in zip(faults, expected, strict=True):
        assert text in fault


@needs_shared
@pytest.mark.parametrize(
    ("name", "flags", "reason"),
    [
        ("parser", [], "no network unit 'LayerNormBasicLSTMNetwork'"),
        ("parser", ["--myelin_components=tagger"], "cannot compile a LayerNormBasicLSTMNetwork"),
        ("parser", ["--myelin_components=parser"], "only links of size 1"),
        ("parser-checkpoint", [], "has no saved_model.pb"),
    ],
)
def test_published_parsers_are_sent_to_cellmill_convert(out, name, flags, reason):
    result = run_converter(DRAGNN_MODELS / name, out, *flags)
    assert (result.exit_code, out.exists()) == (3, False)
    assert reason in result.output
    assert "`cellmill convert " in result.output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--myelin_components=rnn, tagger"], "unknown component ' tagger'"),
        (["--myelin_components=rnn", "--xla_components=rnn"], "in both lists"),
        (["--output_dir="], "is empty"),
    ],
)
def test_bad_flags(out, flags, message):
    result = run_converter(TAGGER, out, *flags)
    assert (result.exit_code, out.exists()) == (2, False)
    assert message in result.output


def test_a_failure_leaves_the_last_output(model, out):
    shutil.copytree(TAGGER, model)
    assert run_converter(model, out, "--myelin_components=tagger").exit_code == 0
    (data,) = model.glob("variables/*.data*")
    data.write_bytes(bytes(data.stat().st_size))
    before = snapshot(out.parent)
    result = run_converter(model, out)
    assert result.exit_code == 3
    assert "checksum" in result.output
    assert snapshot(out.parent) == before


@pytest.mark.parametrize("stranger", ["notes.txt", "myelin/mine.flow", "xla", ".git/HEAD"])
def test_a_folder_with_other_files_is_refused(model, out, stranger):
    small_model(model)
    assert run_converter(model, out).exit_code == 0
    (out / stranger).parent.mkdir(exist_ok=True)
    (out / stranger).write_text("mine")
    before = snapshot(out.parent)
    result = run_converter(model, out)
    assert result.exit_code == 2
    assert f"- {stranger.removesuffix('/HEAD')}\n" in result.output
    assert snapshot(out.parent) == before


def test_a_folder_with_the_inputs_is_refused(model, out, tmp_path):
    small_model(model)
    assert run_converter(model, out).exit_code == 0
    (tmp_path / "link").symlink_to(model)
    before = snapshot(tmp_path)
    results = [run_converter(model, folder) for folder in (model, tmp_path, tmp_path / "link")]
    results.append(run_converter(model, out, f"--master_spec_file={out}/MasterSpec"))
    for result in results:
        assert result.exit_code == 2
        assert "holds the input" in result.output
    assert snapshot(tmp_path) == before
