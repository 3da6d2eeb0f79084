"""`dragnn-converter` on a model with the shapes of Google's test model, against its goldens."""

import numpy as np
import pytest
from converter_models import dense_shapes, lstm_shapes, read_store, run_converter, write_model
from shared_data import DRAGNN_GOLDEN, needs_shared

from cellmill.compat.flow.file import read_flow
from cellmill.compat.flow.translation import run_flow
from cellmill.specs.text import format_master_spec, read_master_spec
from cellmill.specs.transformers import selection
from cellmill.specs.transformers.compilation import compilation_spec

pytestmark = needs_shared

SHAPES = {
    "rnn/fixed_embedding_matrix_0": (25789, 32),
    "rnn/fixed_embedding_matrix_1": (23770, 64),
    **lstm_shapes("rnn", 160, 128),
    "tagger/linked_embedding_matrix_0": (65, 32),
    **dense_shapes("tagger", 160, _0=64, _1=64, _softmax=45),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rnn_tagger")
    spec = (DRAGNN_GOLDEN / "testdata/rnn_tagger/assets.extra/master_spec").read_text()
    maps = {"resources/component_1_tagger/resource_0_tag-map/part_0": 45}
    return folder, write_model(folder, spec, SHAPES, maps)


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def without_paths(spec):
    for component in spec.component:
        for resource in component.resource:
            resource.part[0].ClearField("file_pattern")
    return spec


def test_default_output(model, tmp_path):
    folder, weights = model
    assert run_converter(folder, tmp_path).exit_code == 0
    assert files_in(tmp_path) == ["ArrayVariableStoreData", "ArrayVariableStoreSpec", "MasterSpec"]
    for name in ("MasterSpec", "ArrayVariableStoreSpec"):
        expected = (DRAGNN_GOLDEN / "testdata/converter_output" / name).read_bytes()
        assert (tmp_path / name).read_bytes() == expected
    assert (tmp_path / "ArrayVariableStoreData").stat().st_size == 10_055_744

    def gates(prefix):
        return np.hstack([weights[f"rnn/{prefix}{gate}"] for gate in "ico"])

    link = weights["tagger/linked_embedding_matrix_0"]
    sources = {
        **weights,
        **{f"{key}/trimmed": weights[key][:-1] for key in weights if "fixed" in key},
        "rnn/x_to_ico": gates("x2"),
        "rnn/h_to_ico": gates("h2"),
        "rnn/ico_bias": gates("b"),
        "tagger/linked_embedding_matrix_0/weights": link[:-1],
        "tagger/linked_embedding_matrix_0/out_of_bounds": link[-1],
    }
    for name, stored in read_store(tmp_path).items():
        source = sources[
            name.removesuffix("/matrix/blocked48").removesuffix("/FlexibleMatrixKernel")
        ]
        np.testing.assert_array_equal(stored[..., : source.shape[-1]], source)
        assert not stored[..., source.shape[-1] :].any()


def test_store_spec_of_a_runtime_without_bulk_components(model, tmp_path, monkeypatch):
    # Google's test that wrote this golden links DynamicComponent alone, unlike its converter.
    monkeypatch.setattr(selection, "best_component", lambda component: "DynamicComponent")
    assert run_converter(model[0], tmp_path).exit_code == 0
    expected = (DRAGNN_GOLDEN / "testdata/conversion_output_variables_spec").read_bytes()
    assert (tmp_path / "ArrayVariableStoreSpec").read_bytes() == expected


def test_myelin_step(model, tmp_path):
    folder, weights = model
    result = run_converter(folder, tmp_path, "--myelin_components=tagger,rnn")
    assert result.exit_code == 0, result.output
    assert "warning: component 'rnn', fixed_feature 'char_ngrams'" in result.output
    spec = read_master_spec(tmp_path / "myelin/master-spec")
    assert spec.component[0].resource[-1].part[0].file_pattern == f"{tmp_path}/myelin/rnn.flow"
    expected = (DRAGNN_GOLDEN / "myelin/testdata/myelination_output/master-spec").read_text()
    assert format_master_spec(without_paths(spec)) == expected
    final = read_master_spec(tmp_path / "MasterSpec").component
    builders = [component.component_builder.registered_name for component in final]
    assert builders == ["MyelinDynamicComponent", "SequenceMyelinDynamicComponent"]
    assert read_store(tmp_path) == {}

    random = np.random.default_rng(1)
    last, rnn = (random.uniform(-1, 1, (1, width)).astype(np.float32) for width in (64, 128))
    inputs = {
        "linked_channel_0_activations": last,
        "linked_channel_0_out_of_bounds": np.ones((1, 1), np.float32),
        "linked_channel_1_activations": rnn,
    }
    layers = run_flow(read_flow(tmp_path / "myelin/tagger.flow"), inputs)
    x = np.hstack([np.hstack([last, [[1]]]) @ weights["tagger/linked_embedding_matrix_0"], rnn])
    for index in range(2):
        x = np.maximum(x @ weights[f"tagger/weights_{index}"] + weights[f"tagger/bias_{index}"], 0)
        np.testing.assert_allclose(layers[f"layer_{index}"], x, atol=1e-4)
    logits = x @ weights["tagger/weights_softmax"] + weights["tagger/bias_softmax"]
    np.testing.assert_allclose(layers["logits"], logits, atol=1e-4)
    assert sorted(layers) == ["last_layer", "layer_0", "layer_1", "logits"]


@pytest.mark.parametrize(("name", "golden"), [("", "master-spec"), ("model_v1", "master-spec-aot")])
def test_xla_step(model, tmp_path, name, golden):
    """Equal but for the differences that docs/dragnn-converter.md explains, which are pinned."""
    flags = "--xla_components=rnn,tagger", f"--xla_model_name={name}"
    result = run_converter(model[0], tmp_path, *flags)
    assert result.exit_code == 0, result.output
    path = DRAGNN_GOLDEN / "xla/testdata/xla_compilation_output" / golden
    expected = read_master_spec(path)
    assert format_master_spec(expected) == path.read_text()
    for component in expected.component:
        resource = component.resource[-1]
        resource.name = "stablehlo"
        resource.part[0].file_format, resource.part[0].record_format = "text", "mlir.stablehlo"
        for output in compilation_spec(component).cell_subgraph_spec.output:
            output.tensor = f"{component.name}/OUTPUT/{output.name}:0"
    if name:
        rnn = expected.component[0]
        assert rnn.network_unit.parameters["omit_logits"] == "true"
        assert compilation_spec(rnn).cell_subgraph_spec.output.pop().name == "logits"
    actual = without_paths(read_master_spec(tmp_path / "xla/master-spec"))
    assert format_master_spec(actual) == format_master_spec(expected)
    assert "stablehlo.dot_general" in (tmp_path / "xla/tagger.mlir").read_text()
