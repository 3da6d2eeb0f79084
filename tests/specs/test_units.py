"""What the package of 2017 lacks or cannot run, against formulas in NumPy."""

import math
import runpy

import numpy as np
import pytest
from dragnn_models import (
    ANNOTATOR,
    AVERAGE,
    EXTRACTOR,
    IDS,
    component,
    fixed,
    interpreted,
    link,
    random_weights,
    write_spec,
)
from shared_data import ROOT

from cellmill.base.errors import ModelError
from cellmill.protos.tensorflow_pb2 import GraphDef
from cellmill.specs import network
from cellmill.specs.sentences import Token

WORDS = ["The", "cat", "sat", "on", "a", "mat", "."]
STEPS = len(WORDS)
EMBEDDING = {"x/fixed_embedding_matrix_0": (26, 3)}
INPUT = component("x", "IdentityNetwork", fixed("words", "input.word"))
X = link("x", "x", "input_embeddings")


@pytest.fixture
def run(tmp_path):
    """Gives the component `c`'s layers and weights, its input, and the annotator."""

    def run(spec, shapes, graph=None):
        weights = random_weights(EMBEDDING | {f"c/{name}": s for name, s in shapes.items()})
        annotator = interpreted(write_spec(tmp_path, INPUT + spec), weights, graph)
        trace = annotator.trace(WORDS)
        own = {name.removeprefix("c/"): value.astype(float) for name, value in weights.items()}
        return trace["c"], own, trace["x"]["input_embeddings"], annotator

    return run


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax_shapes(width):
    return {"weights_softmax": (width, 1), "bias_softmax": (1,)}


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("leaky_relu", lambda x: np.where(x > 0, x, 0.2 * x)),
        ("selu", lambda x: 1.050701 * np.where(x > 0, x, 1.6732632 * (np.exp(x) - 1))),
        ("swish", lambda x: x * sigmoid(x)),
        ("silu", lambda x: x * sigmoid(x)),
        ("gelu", lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
    ],
)
def test_later_nonlinearities(run, name, formula):
    spec = component(
        "c", "FeedForwardNetwork", X, hidden_layer_sizes=7, nonlinearity=name, omit_logits="True"
    )
    layers, w, x, _ = run(spec, {"weights_0": (3, 7), "bias_0": (7,)})
    assert list(layers) == ["layer_0", "last_layer"]
    close(layers["layer_0"], formula(x @ w["weights_0"] + w["bias_0"]))


def test_stacked_gru(run):
    shapes = softmax_shapes(2)
    for index, (inputs, size) in enumerate([(3, 5), (5, 2)]):
        scope = f"cell/multi_rnn_cell/cell_{index}/gru_cell"
        for part, width in (("gates", 2 * size), ("candidate", size)):
            shapes[f"{scope}/{part}/kernel"] = (inputs + size, width)
            shapes[f"{scope}/{part}/bias"] = (width,)
    layers, w, x, _ = run(component("c", "GRUNetwork", X, hidden_layer_sizes="5, 2"), shapes)
    for index, size in enumerate([5, 2]):
        scope, h, rows = f"cell/multi_rnn_cell/cell_{index}/gru_cell", np.zeros(size), []
        for row in x:
            gates = sigmoid(np.r_[row, h] @ w[f"{scope}/gates/kernel"] + w[f"{scope}/gates/bias"])
            new = np.r_[row, gates[:size] * h] @ w[f"{scope}/candidate/kernel"]
            h = gates[size:] * h + (1 - gates[size:]) * np.tanh(new + w[f"{scope}/candidate/bias"])
            rows.append(h)
        x = np.array(rows)
        close(layers[f"state_h_{index}"], x)
    close(layers["logits"], x @ w["weights_softmax"] + w["bias_softmax"])


def test_factored_lstm_whose_cell_state_comes_from_two_steps_back(run):
    shapes = {"bi": (4,), "bc": (4,), "bo": (4,)}
    for name in ("x2i", "h2i", "c2i", "x2c", "h2c", "x2o", "h2o", "c2o"):
        shapes |= {f"{name}_in": (3 if name[0] == "x" else 4, 2), f"{name}_out": (2, 4)}
    older = link("lstm_c", "c", "lstm_c", "constant(value=1)", "history")
    parameters = {"hidden_layer_sizes": 4, "factored_hidden_dim": 2, "omit_logits": "true"}
    layers, w, xs, _ = run(component("c", "LSTMNetwork", X, older, **parameters), shapes)
    m = {name[:3]: w[name] @ w[f"{name[:3]}_out"] for name in w if name.endswith("_in")}
    h, cs = np.zeros(4), [np.zeros(4)] * 2
    for step, x in enumerate(xs):
        i = sigmoid(x @ m["x2i"] + h @ m["h2i"] + cs[-2] @ m["c2i"] + w["bi"])
        cs.append((1 - i) * cs[-2] + i * np.tanh(x @ m["x2c"] + h @ m["h2c"] + w["bc"]))
        h = sigmoid(x @ m["x2o"] + h @ m["h2o"] + cs[-1] @ m["c2o"] + w["bo"]) * np.tanh(cs[-1])
        close(layers["layer_0"][step], h)


def test_bias_with_history_is_the_last_step(run):
    last = link("last", "c", "layer_0", "bias(0)", "history")
    spec = component("c", "FeedForwardNetwork", X, last, hidden_layer_sizes=2, omit_logits="true")
    layers, w, xs, _ = run(spec, {"weights_0": (5, 2), "bias_0": (2,)})
    h = np.zeros(2)
    for step, x in enumerate(xs):
        h = np.maximum(np.r_[x, h] @ w["weights_0"] + w["bias_0"], 0)
        close(layers["layer_0"][step], h)


def test_the_example_of_a_users_unit(run, monkeypatch):
    monkeypatch.setitem(network.UNITS, "ElmanNetwork", None)  # so that it is removed afterwards
    del network.UNITS["ElmanNetwork"]
    runpy.run_path(ROOT / "examples" / "custom_unit" / "my_units.py")
    shapes = {"input_weights": (3, 4), "state_weights": (4, 4), "bias": (4,), **softmax_shapes(4)}
    layers, w, xs, _ = run(component("c", "my.ElmanNetwork", X, hidden_size=4), shapes)
    h = np.zeros(4)
    for step, x in enumerate(xs):
        h = np.tanh(x @ w["input_weights"] + h @ w["state_weights"] + w["bias"])
        close(layers["hidden"][step], h)


@pytest.mark.parametrize("trained", [False, True])
def test_gather_takes_each_tokens_head(run, trained):
    heads = fixed("heads", "input.gold-head", -1)
    spec = component("ids", "ExportFixedFeaturesNetwork", heads, builder=IDS)
    indices = link("indices", "ids", "heads")
    spec += component(
        "c", "GatherNetwork", indices, X, builder=EXTRACTOR, trainable_padding=trained
    )
    _, w, x, annotator = run(spec, {"pre_padding": (1, 1, 3)})
    given = [2, 3, 0, 6, 6, 3, 3]
    tokens = [Token(word, head=head) for word, head in zip(WORDS, given, strict=True)]
    padded = np.r_[w["pre_padding"][0] * trained, x]
    close(annotator.trace(tokens)["c"]["outputs"], padded[given])


def test_reverse_char_finds_a_words_last_character(tmp_path):
    backward = 'transition_system { registered_name: "char-shift-only" '
    chars = component(
        "x", "IdentityNetwork", fixed("c", "char-input.text-char"), system="char-shift-only"
    ).replace(backward, backward + 'parameters { key: "left-to-right" value: "false" } ')
    last = link("last", "x", "input_embeddings", "input.last-char-focus", "reverse-char")
    spec = write_spec(tmp_path, chars + component("c", "IdentityNetwork", last))
    terms = [line.split()[0] for line in (tmp_path / "char-map").read_text().splitlines()[1:]]
    weights = random_weights({"x/fixed_embedding_matrix_0": (len(terms) + 3, 3)})
    expected = weights["x/fixed_embedding_matrix_0"][[terms.index(word[-1]) for word in WORDS]]
    close(interpreted(spec, weights).trace(WORDS)["c"]["input_embeddings"], expected)


def convolved(image, kernel, biases):
    """SAME, on [height, width, channels]."""
    rows, columns = kernel.shape[:2]
    padding = [((rows - 1) // 2, rows // 2), ((columns - 1) // 2, columns // 2), (0, 0)]
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(image, padding), (rows, columns), (0, 1)
    )
    return np.einsum("hwcij,ijco->hwo", windows, kernel) + biases


def conv_shapes(**kernels):
    return {f"{name}/weights": shape for name, shape in kernels.items()} | {
        f"{name}/biases": shape[-1:] for name, shape in kernels.items()
    }


def test_convolution_with_a_side_tower(run):
    main = {"widths": "3,2", "depths": 4, "output_embedding_dim": 2}
    side = {"side_tower_index": 1, "side_tower_widths": 4, "side_tower_depths": 5}
    shapes = conv_shapes(conv0=(1, 3, 3, 4), conv1=(1, 2, 4, 2), side_conv0=(1, 4, 4, 5))
    spec = component("c", "ConvMultiNetwork", X, builder=EXTRACTOR, **main, **side)
    layers, w, x, _ = run(spec, shapes)
    hidden = np.maximum(convolved(x[None], w["conv0/weights"], w["conv0/biases"]), 0)
    close(layers["conv_output"], convolved(hidden, w["conv1/weights"], w["conv1/biases"])[0])
    tower = convolved(hidden, w["side_conv0/weights"], w["side_conv0/biases"])[0]
    close(layers["conv_side_output"], np.maximum(tower, 0))


SOURCES = link("sources", "x", "input_embeddings")
TARGETS = link("targets", "x", "input_embeddings")


def test_pairwise_convolution_of_sources_and_targets(run):
    spec = component(
        "c", "PairwiseConvNetwork", SOURCES, TARGETS, builder=EXTRACTOR, widths=3, depths=2
    )
    layers, w, x, _ = run(spec, conv_shapes(conv0=(3, 3, 6, 2)))
    pairs = np.array([[np.r_[source, target] for target in x] for source in x])
    expected = convolved(pairs, w["conv0/weights"], w["conv0/biases"])
    close(layers["conv_output"], expected.reshape(STEPS, -1))


UNDATED = component("c", "BiaffineDigraphNetwork", SOURCES, TARGETS, builder=EXTRACTOR)
DIGRAPH = component(
    "c", "BiaffineDigraphNetwork", SOURCES, TARGETS, builder=EXTRACTOR, edition=2018
)
DIGRAPH_SHAPES = {"weights_arc": (3, 3), "weights_source": (3,), "root": (3,)}


def adjacency(x, w):
    def score(source, target):
        return source @ w["weights_arc"] @ target + source @ w["weights_source"]

    return np.array(
        [[score(w["root"] if s == t else x[s], x[t]) for s in range(STEPS)] for t in range(STEPS)]
    )


def test_an_lstms_logits_need_the_edition_if_no_graph_tells(run, tmp_path):
    def spec(**edition):
        return component("c", "LSTMNetwork", X, system="tagger", hidden_layer_sizes=2, **edition)

    write_spec(tmp_path, "")
    tags = int((tmp_path / "tag-map").read_text().split()[0])
    shapes = {f"x2{gate}": (3, 2) for gate in "ico"} | {f"b{gate}": (2,) for gate in "ico"}
    shapes |= dict.fromkeys(["h2i", "h2c", "h2o", "c2i", "c2o"], (2, 2))
    for suffix in ("", AVERAGE):
        shapes |= {f"weights_softmax{suffix}": (2, tags), f"bias_softmax{suffix}": (tags,)}
    with pytest.raises(ModelError, match="whether its logits come from averaged weights"):
        run(spec(), shapes)
    for edition, suffix in ((2017, ""), (2018, AVERAGE)):
        layers, w, *_ = run(spec(edition=edition), shapes)
        logits = layers["lstm_h"] @ w[f"weights_softmax{suffix}"] + w[f"bias_softmax{suffix}"]
        close(layers["logits"], logits)


def heads_by(unit, **parameters):
    scores = link("scores", "c", "adjacency")
    return component("heads", unit, scores, system="heads", builder=ANNOTATOR, **parameters)


def test_biaffine_scores_and_head_selection(run):
    layers, w, x, annotator = run(DIGRAPH + heads_by("IdentityNetwork"), DIGRAPH_SHAPES)
    close(layers["adjacency"], adjacency(x, w))
    best = adjacency(x, w).argmax(axis=1)
    expected = np.where(best == np.arange(STEPS), 0, best + 1).tolist()
    assert [token.head for token in annotator.annotate([WORDS])[0]] == expected


def test_spanning_trees_have_one_root_and_no_cycle(run):
    *_, annotator = run(DIGRAPH + heads_by("mst_units.MstSolverNetwork"), DIGRAPH_SHAPES)
    heads = [0, *(token.head for token in annotator.annotate([WORDS])[0])]
    assert heads[1:].count(0) == 1
    places = list(range(STEPS + 1))
    for _ in WORDS:
        places = [heads[place] for place in places]
    assert not any(places)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_graph_tells_which_biaffine_formula_was_trained(run, transposed):
    graph = GraphDef()
    graph.node.add(name="diagonal", op="MatrixSetDiag")
    graph.node.add(name="after", op="Transpose" if transposed else "Reshape", input=["diagonal:0"])
    layers, w, x, _ = run(UNDATED, DIGRAPH_SHAPES, graph)
    older = adjacency(x, w).T - np.eye(STEPS) * (w["root"] @ w["weights_source"])
    close(layers["adjacency"], adjacency(x, w) if transposed else older)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (component("c", "ConvNetwork", X, widths=1, depths=2), "needs a bulk component_builder"),
        (component("c", "GRUNetwork", X, builder=EXTRACTOR), "needs DynamicComponentBuilder"),
        (component("c", "LSTMNetwork", X), "needs the parameter 'hidden_layer_sizes'"),
        (component("c", "SplitNetwork", X, num_slices=2), "3 inputs do not divide into 2"),
        (component("c", "FeedForwardNetwork", X, nonlinearity="rulu"), "did you mean 'relu'"),
        (component("c", "FeedForwardNetwork", X, omit_logit="true"), "did you mean 'omit_logits'"),
        (component("c", "FeedForwardNetwork", X, omit_logits="yes"), "true or false"),
        (component("c", "IdentityNetwork", X, system="tagger"), "width 3 cannot choose among"),
        (component("c", "IdentityNetwork"), "has no input"),
        (component("c", "Mystery", X), "register_unit"),
        (UNDATED, 'no graph to tell which formula.*"edition"'),
        (DIGRAPH + component("d", "IdentityNetwork", link("a", "c", "adjacency")), "only a bulk"),
    ],
)
def test_units_that_cannot_be_built(run, spec, message):
    with pytest.raises(ModelError, match=message):
        run(spec, DIGRAPH_SHAPES)
