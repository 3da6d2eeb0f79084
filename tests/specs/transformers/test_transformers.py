"""The transformers, against Google's goldens and the rules of its runtime."""

import pytest
from google.protobuf import text_format
from shared_data import DRAGNN_GOLDEN, needs_shared

from cellmill.base.errors import ConfigError
from cellmill.protos.dragnn_pb2 import CompilationSpec, MasterSpec
from cellmill.specs.text import format_master_spec, read_master_spec
from cellmill.specs.transformers import transform

RNN_TAGGER = DRAGNN_GOLDEN / "testdata" / "rnn_tagger" / "assets.extra" / "master_spec"


def resource(name, record_format=""):
    part = f'file_pattern: "{name}" file_format: "text" record_format: "{record_format}"'
    return f'resource {{ name: "{name}" part {{ {part} }} }}'


def fixed(fml="input.token.word(min-freq=2)", size=1, dim=8):
    return f'fixed_feature {{ fml: "{fml}" size: {size} embedding_dim: {dim} }}'


def link(fml="input.focus", translator="identity", source="before", size=1, dim=-1):
    return (
        f'linked_feature {{ fml: "{fml}" size: {size} embedding_dim: {dim} '
        f'source_component: "{source}" source_translator: "{translator}" }}'
    )


WORDS = resource("word-map") + fixed()
HISTORY = link("bias(0)", "history", "it")


def spec_of(
    fields="",
    system="shift-only",
    unit="FeedForwardNetwork",
    builder="DynamicComponentBuilder",
    actions=1,
    parameters=(),
):
    spec = text_format.Parse(f'component {{ name: "it" {fields} }}', MasterSpec())
    (component,) = spec.component
    component.transition_system.registered_name = system
    component.transition_system.parameters.update(parameters)
    component.network_unit.registered_name = unit
    component.backend.registered_name = "SyntaxNetComponent"
    component.component_builder.registered_name = builder
    component.num_actions = actions
    return spec


def outcome(spec, **lists):
    (component,) = transform(spec, **lists).component
    return component.component_builder.registered_name, component.backend.registered_name


def helpers(component):
    parameters = component.component_builder.parameters
    assert len(parameters) == 3
    return [parameters[f"sequence_{key}"] for key in ("extractors", "linkers", "predictor")]


@needs_shared
def test_googles_golden():
    source = read_master_spec(RNN_TAGGER)
    expected = (DRAGNN_GOLDEN / "testdata" / "converter_output" / "MasterSpec").read_text()
    assert format_master_spec(transform(source)) == expected
    assert source == read_master_spec(RNN_TAGGER)


@needs_shared
def test_a_component_compiled_twice_is_named_as_myelins():
    spec = transform(read_master_spec(RNN_TAGGER), ["tagger"], ["rnn", "tagger"], "v1")
    rnn, tagger = spec.component
    assert rnn.component_builder.registered_name == "XlaDynamicComponent"
    assert rnn.Extensions[CompilationSpec.component_spec_extension].model_name == "v1"
    assert tagger.component_builder.registered_name == "SequenceMyelinDynamicComponent"
    assert tagger.backend.registered_name == "SequenceBackend"
    assert helpers(tagger) == [
        "",
        "LeftToRightRecurrentSequenceLinker,ReversedSequenceLinker",
        "SyntaxNetTagSequencePredictor",
    ]


def test_dropout_is_cleared():
    spec = spec_of("fixed_feature { dropout_id: 3 dropout_keep_probability: [0.5, 1] }")
    assert not transform(spec).component[0].fixed_feature[0].ListFields()


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (
            spec_of(WORDS + link("input.last-char-focus", "reverse-char")),
            ["SyntaxNetWordSequenceExtractor", "SyntaxNetLastCharacterReversedSequenceLinker", ""],
        ),
        (
            spec_of(
                resource("char-map", "TermFrequencyMap") + fixed("char-input.text-char"),
                "char-shift-only",
                "units.LSTMNetwork",
            ),
            ["SyntaxNetCharacterSequenceExtractor", "", ""],
        ),
        (
            spec_of(resource("tag-map") + link(), "tagger", actions=5),
            ["", "IdentitySequenceLinker", "SyntaxNetTagSequencePredictor"],
        ),
    ],
)
def test_bulk_sequences(spec, expected):
    assert outcome(spec) == ("SequenceBulkDynamicComponent", "SequenceBackend")
    assert helpers(transform(spec).component[0]) == expected


@pytest.mark.parametrize(
    "fields",
    [
        "",
        fixed(),
        resource("word-map", "Other") + fixed(),
        resource("word-map") + fixed("input(1).token.word"),
        resource("word-map") + fixed("input.token { word word }"),
        resource("word-map") + fixed("input.token.word(lowercase=true)"),
        resource("word-map") + fixed("input.token.word(min-freq=few)"),
        resource("word-map") + fixed("input.token.word("),
        link("input.focus", "reverse-char"),
        # Google's converter upgrades these, and then finds nothing to run them.
        link(dim=8),
        link(size=2),
        resource("word-map") + fixed(dim=-1),
    ],
)
def test_what_a_sequence_cannot_run_stays_bulk(fields):
    assert outcome(spec_of(fields)) == ("BulkDynamicComponent", "SyntaxNetComponent")


@pytest.mark.parametrize(
    "spec",
    [
        spec_of(WORDS + HISTORY),
        spec_of(WORDS, "arc-standard", actions=5),
        # Google's loses the attention of the first, and has no bulk unit for the second.
        spec_of(WORDS + 'attention_component: "before"'),
        spec_of(WORDS, unit="wrapped_units.LayerNormBasicLSTMNetwork"),
    ],
)
def test_what_bulk_cannot_run_stays_dynamic(spec):
    assert outcome(spec) == ("DynamicComponent", "SyntaxNetComponent")


def test_compiled_sequences_need_myelin_and_a_length():
    assert outcome(spec_of(WORDS), xla=["it"])[0] == "XlaDynamicComponent"
    assert outcome(spec_of(HISTORY), myelin=["it"])[0] == "MyelinDynamicComponent"


@pytest.mark.parametrize(
    ("parameters", "direction"),
    [
        ({}, "LeftToRight"),
        ({"left_to_right": "FALSE"}, "RightToLeft"),
        ({"left-to-right": "false"}, "RightToLeft"),
        ({"left-to-right": "true", "left_to_right": "false"}, "LeftToRight"),
    ],
)
def test_direction_follows_either_key(parameters, direction):
    spec = transform(spec_of(WORDS + HISTORY, parameters=parameters), myelin=["it"])
    assert helpers(spec.component[0])[1] == f"{direction}RecurrentSequenceLinker"


@pytest.mark.parametrize(
    ("unit", "builder", "expected"),
    [
        ("IdentityNetwork", "Annotator", ("SyntaxNetHeadSelection", "Stateless")),
        ("mst_units.MstSolverNetwork", "Annotator", ("SyntaxNetMstSolver", "Stateless")),
        ("units.BiaffineDigraphNetwork", "FeatureExtractor", ("BiaffineDigraph", "SyntaxNet")),
    ],
)
def test_graph_parser_components(unit, builder, expected):
    spec = spec_of(link(), "heads", unit, f"bulk_component.Bulk{builder}ComponentBuilder")
    assert outcome(spec) == tuple(f"{name}Component" for name in expected)


@pytest.mark.parametrize("builder", ["SavedModelComponent", "BulkAnnotatorComponentBuilder", ""])
def test_types_that_googles_runtime_lacks_pass_through(builder):
    spec = spec_of(WORDS, builder=builder)
    assert transform(spec, ["it"], ["it"], "v1") == spec


def test_users_transformers_take_part_in_the_rounds():
    def unembed(component):
        component.linked_feature[0].embedding_dim = -1

    def narrow(component):
        component.linked_feature[0].size = 1

    spec = spec_of(link(size=2, dim=8))
    assert outcome(spec, extra=[unembed])[0] == "BulkDynamicComponent"
    assert outcome(spec, extra=[unembed, narrow])[0] == "SequenceBulkDynamicComponent"


def test_a_transformer_that_never_settles_is_an_error():
    def grow(component):
        component.num_actions += 1

    with pytest.raises(ConfigError, match="'it' after 1000 rounds"):
        transform(spec_of(), extra=[grow])
