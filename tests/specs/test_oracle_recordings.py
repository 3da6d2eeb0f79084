"""Tiny models with nearly every unit, feature and system, against what the original computed."""

import numpy as np
import pytest
from dragnn_models import (
    RECORDED,
    interpreted,
    recorded,
    recorded_results,
    recorded_sentences,
    types_of,
    write_source,
    write_spec,
)
from flat_models import bundle_of

from cellmill.frontends.dragnn.loading import load_dragnn
from cellmill.runtime.model import open_version

MODELS = ["features", "bulk", "segmenter"]


def assert_like_the_original(annotator, name):
    sentences = recorded_sentences()
    traces = [annotator.trace(sentence) for sentence in sentences]
    for key, expected in np.load(RECORDED / name / "layers.npz").items():
        component, layer = key.split("/")
        actual = np.concatenate([trace[component][layer].ravel() for trace in traces])
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, err_msg=key)
    tokens = [
        [[t.word, t.tag, t.category, t.morphology, t.head or 0, t.label] for t in sentence]
        for sentence in annotator.annotate(sentences)
    ]
    assert tokens == recorded_results(name)["tokens"]


@pytest.mark.parametrize("name", MODELS)
def test_layers_and_predictions(name, tmp_path):
    spec, weights = recorded(name)
    assert_like_the_original(interpreted(write_spec(tmp_path, spec), weights), name)


@pytest.mark.parametrize("name", MODELS)
def test_the_spec_is_completed_with_the_originals_sizes(name, tmp_path):
    text, weights = recorded(name)
    spec, _ = load_dragnn(write_spec(tmp_path, text), types_of(weights), None, [])
    sizes = [[c.num_actions, *(f.vocabulary_size for f in c.fixed_feature)] for c in spec.component]
    assert sizes == recorded_results(name)["sizes"]


@pytest.mark.parametrize(("name", "version"), [("features", 1), ("bulk", 2)])
@pytest.mark.exhaustive
def test_native_code_from_a_bare_checkpoint(name, version, tmp_path):
    source = write_source(tmp_path / "model", *recorded(name), version=version)
    bundle = bundle_of(source, tmp_path / "out")
    assert_like_the_original(open_version(bundle, "myelin").annotator, name)
