"""Finding, reading, completing and checking a MasterSpec."""

import shutil

import pytest
from dragnn_models import AVERAGE, component, fixed, link, random_weights, types_of, write_spec
from shared_data import SHARED, TAGGER, needs_shared

from cellmill.base.errors import ConfigError, FormatError, ModelError
from cellmill.formats import CheckpointReader
from cellmill.formats.saved_model.reader import read_saved_model
from cellmill.frontends.dragnn import discovery
from cellmill.frontends.dragnn.loading import load_dragnn
from cellmill.specs import fml
from cellmill.specs.text import format_master_spec, read_master_spec

TAGGER_SPEC = TAGGER / "assets.extra" / "master_spec"
WORD_MAP = "resources/component_0_rnn/resource_0_word-map/part_0"


def tagger_types():
    reader = CheckpointReader(TAGGER)
    return {name: (reader.type_names[name], shape) for name, shape in reader.shapes.items()}


@pytest.fixture
def edited(tmp_path):
    """Loads a copy of the tagger whose spec has these replacements."""
    path = shutil.copytree(TAGGER_SPEC.parent, tmp_path / "model" / "assets.extra") / "master_spec"

    def load(*replacements, types=None, allowed=()):
        text = TAGGER_SPEC.read_text()
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new, 1)
        path.write_text(text)
        return load_dragnn(path, types or tagger_types(), None, allowed)

    return load


def test_all_faults_come_at_once_with_component_and_field(edited, tmp_path):
    (tmp_path / "model" / "assets.extra" / WORD_MAP).unlink()
    types = tagger_types() | {f"rnn/h2i{AVERAGE}": ("float32", (128, 127))}
    types = {key: value for key, value in types.items() if not key.startswith("tagger/bias_1")}
    later = link("ahead", "tagger", "layer_0", dim=4)
    types["rnn/linked_embedding_matrix_0"] = ("float32", (65, 4))
    with pytest.raises(ModelError) as caught:
        edited(
            ("offset(0).char-ngram", "offset(0).char-gram"),
            ("  network_unit {", f"{later} network_unit {{"),
            ('"reverse-token"', '"reverse-tokens"'),
            ("num_actions: 49", "num_actions: 50"),
            types=types,
        )
    for fault in (
        "'rnn', fixed_feature 'char_ngrams': unknown feature function 'char-gram'; did you mean",
        "'rnn', fixed_feature 'words': 'word': the resource 'word-map' is missing",
        "'rnn', linked_feature 'ahead': source_component 'tagger' comes later",
        f"'rnn', network_unit: the spec needs the variable 'rnn/h2i{AVERAGE}' to have the shape",
        "'tagger', linked_feature 'rnn': unknown source_translator 'reverse-tokens'",
        "'tagger': num_actions is 50, but its transition system and lexicon give 49",
        "'tagger', network_unit: the checkpoint lacks the variable 'tagger/bias_1'",
    ):
        assert f"\n  - component {fault}" in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "vocabulary_size: 2145",
            "vocabulary_size: 2146",
            "2146, but its fml and lexicon give 2145",
        ),
        ("size: 3\n", "size: 2\n", "size is 2, but its fml has 3 features"),
        ('name: "tagger"', 'name: "rnn"', "2 of the components are named 'rnn'"),
        ('"shift-only"', '"shift_only"', "did you mean 'shift-only'"),
        ('"left_to_right"', '"right_to_left"', "unknown parameter 'right_to_left'"),
        ('"DynamicComponentBuilder"', '"MyBuilder"', "unknown builder"),
        ('"SyntaxNetComponent"', '"SemparComponent"', "unknown back end"),
        ('source_layer: "layer_0"', 'source_layer: "layer_7"', "unknown source_layer"),
        ('source_component: "rnn"', 'source_component: "rn"', "did you mean 'rnn'"),
        ("embedding_dim: 16", "embedding_dim: -1", "embedding_dim must be positive"),
        (
            "embedding_dim: 16",
            "embeding_dim: 16",
            r"master_spec:\d+: .*did you mean 'embedding_dim'",
        ),
        ("embedding_dim: 16", "embedding_dim: 16 embedding_dim: 8", "multiple"),
        ('"parser_skip_deterministic"', '"left_to_right"', r"master_spec:\d+: .* twice"),
        ('name: "rnn"', 'name: "\\033[2J"', r"component '\\x1b\[2J'"),
    ],
)
def test_one_fault(edited, old, new, message):
    with pytest.raises(ModelError, match=message):
        edited((old, new))


def test_a_beam_gets_a_warning(edited):
    _, model = edited(("num_actions: 49", "num_actions: 49 inference_beam_size: 8"))
    (warning,) = model.warnings
    assert "component 'tagger': inference_beam_size is 8, but cellmill decodes greedily" in warning


@pytest.mark.parametrize("stale", ["/home/trainer/export/assets.extra/", "C:\\\\models\\\\"])
def test_stale_paths_are_looked_up_by_their_ends(edited, stale):
    assert edited((WORD_MAP, stale + WORD_MAP))[0] == edited()[0]


def test_a_resource_is_found_under_its_own_name(edited, tmp_path):
    folder = tmp_path / "model" / "assets.extra"
    (folder / WORD_MAP).rename(folder / "word-map")
    assert folder / "word-map" in edited()[1].resources.values()


@pytest.mark.parametrize("route", ["dots", "absolute", "link"])
def test_files_outside_the_model_need_the_configs_leave(edited, tmp_path, route):
    inside, outside = tmp_path / "model" / "assets.extra" / WORD_MAP, tmp_path / "other" / "words"
    outside.parent.mkdir()
    inside.rename(outside)
    pattern = {"dots": "../../other/words", "absolute": str(outside), "link": WORD_MAP}[route]
    if route == "link":
        inside.symlink_to(outside)
    with pytest.raises(ModelError, match=r"outside the model's folders.*source\.resource_dirs"):
        edited((WORD_MAP, pattern))
    spec_path = tmp_path / "model" / "assets.extra" / "master_spec"
    assert outside not in discovery.resource_files(spec_path, []).values()
    assert outside in discovery.resource_files(spec_path, [outside.parent]).values()
    assert outside in edited((WORD_MAP, pattern), allowed=[outside.parent])[1].resources.values()


def test_a_missing_resource_that_nothing_reads_is_left_out(edited):
    unused = 'resource { name: "vectors" part { file_pattern: "/gone/vectors" } } resource {'
    spec, model = edited(("resource {", unused))
    assert spec == edited()[0]
    assert "'vectors' is missing" in model.warnings[0]


def test_weights_are_raw_or_averaged_as_the_graph_reads_them():
    def raw(types, graph):
        variables = load_dragnn(TAGGER_SPEC, types, graph, [])[1].variables
        return {name for name, variable in variables.items() if variable.key == name}

    graph = read_saved_model(TAGGER).meta_graph().graph_def
    assert raw(tagger_types(), graph) == {"rnn/weights_softmax", "rnn/bias_softmax"}
    assert raw(tagger_types(), None) == set()
    types = tagger_types()
    del types[f"rnn/x2i{AVERAGE}"]
    assert raw(types, None) == {"rnn/x2i"}


@pytest.mark.parametrize(("producer", "forward"), [(21, "true"), (26, "false")])
def test_the_package_of_2017_ignores_the_direction_of_characters(tmp_path, producer, forward):
    system = '"char-shift-only" '
    text = component("c", "IdentityNetwork", fixed("w", "input.word"), system="char-shift-only")
    text = text.replace(system, system + 'parameters { key: "left_to_right" value: "false" } ')
    graph = read_saved_model(TAGGER).meta_graph().graph_def
    graph.versions.producer = producer
    types = types_of(random_weights({"c/fixed_embedding_matrix_0": (26, 3)}))
    spec, _ = load_dragnn(write_spec(tmp_path, text), types, graph, [])
    assert spec.component[0].transition_system.parameters["left_to_right"] == forward
    with pytest.raises(ModelError, match="no graph to tell whether training read left_to_right"):
        load_dragnn(write_spec(tmp_path, text), types, None, [])


def test_ordinary_variants_of_a_spec_read_alike(tmp_path):
    text, spec = TAGGER_SPEC.read_text(), read_master_spec(TAGGER_SPEC)
    for data in (
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        ("\n# a comment\n" + text.replace("  ", "\t").replace("\n", " \r\n\r\n")).encode(),
        spec.SerializeToString(),
        format_master_spec(spec).encode(),
    ):
        (tmp_path / "spec").write_bytes(data)
        assert read_master_spec(tmp_path / "spec") == spec
    (tmp_path / "spec").write_bytes(spec.SerializeToString()[:-9])
    with pytest.raises(FormatError, match="cut short"):
        read_master_spec(tmp_path / "spec")


def test_discovery(tmp_path):
    assert discovery.find_master_spec(TAGGER) == TAGGER_SPEC
    assert discovery.find_master_spec(tmp_path) is None
    assert discovery.find_dragnn_checkpoint(tmp_path) is None
    (tmp_path / "parser_spec.textproto").touch()
    assert discovery.find_master_spec(tmp_path) == tmp_path / "parser_spec.textproto"
    (tmp_path / "checkpoint.master_spec").touch()
    with pytest.raises(ConfigError, match="several MasterSpecs"):
        discovery.find_master_spec(tmp_path)


@needs_shared
@pytest.mark.parametrize(
    "name", ["google-en-parser", "google-en-segmenter", "google-rnn-tagger", "jhowliu-zh-parser"]
)
def test_published_specs_lack_only_their_files(name):
    path = SHARED / "golden" / "specs-in-the-wild" / f"{name}.textproto"
    assert all(fml.parse(f.fml) for c in read_master_spec(path).component for f in c.linked_feature)
    with pytest.raises(ModelError) as caught:
        load_dragnn(path, {}, None, [])
    faults = str(caught.value).split("\n  - ")[1:]
    assert faults
    assert all("is missing" in fault or "the checkpoint lacks" in fault for fault in faults)
