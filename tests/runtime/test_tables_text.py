"""A model with a tokenizer, on a table of texts."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import invoke
from flat_models import bundle_of
from text_models import TABLE, TYPES, text_model, tokenizer

from cellmill.base.errors import GateError
from cellmill.runtime import load

TEXTS = ["the cat sat", "", 'a "good", dog', "NA", "bad", "the dog ran on the mat ."]


def tokens(text, pair=None):
    """What the model gives each token."""
    encoded = tokenizer().encode(text, pair)
    own = TABLE[encoded.ids] + TYPES[encoded.type_ids]
    return own + own.mean(0)


def embedding(*texts):
    mean = tokens(*texts).mean(0)
    return mean / np.linalg.norm(mean)


def test_a_column_of_texts_is_scored_and_gated(tmp_path, out):
    text_model(tmp_path / "model")
    expected = np.array([embedding(text) for text in TEXTS])
    frame = pd.DataFrame({"Text": TEXTS, "label": expected.argmax(1)})
    frame.to_csv(tmp_path / "in.csv", index=False)
    gate = {"metrics": [{"name": "accuracy", "data": str(tmp_path / "in.csv"), "floor": 1}]}
    bundle = bundle_of(tmp_path / "model", out, gate=gate)
    invoke("run", bundle, "--input", tmp_path / "in.csv", "--output", tmp_path / "out.parquet")
    found = np.stack(pd.read_parquet(tmp_path / "out.parquet")["embedding"])
    np.testing.assert_allclose(found, expected, atol=1e-5)

    pairs = pd.DataFrame({"review": TEXTS, "text_pair": "good"})
    found = load(bundle).run(pairs, columns=["review"])["embedding"]
    np.testing.assert_allclose(found, [embedding(text, "good") for text in TEXTS], atol=1e-5)
    frame.assign(label=(frame.label + 1) % 8).to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(GateError, match="below the floor"):
        bundle_of(tmp_path / "model", out, gate=gate)


def test_an_output_for_each_token_is_padded_with_zeros(tmp_path, out):
    text_model(tmp_path / "model", {"tokenizer_config.json": {"model_max_length": 12}})
    texts = ["cat"] * 1024 + TEXTS
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "in.csv", index=False)
    bundle = bundle_of(tmp_path / "model", out)
    invoke("run", bundle, "--input", tmp_path / "in.csv", "--output", tmp_path / "out.jsonl")
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    for text, line in [*zip(texts, lines, strict=True)][1023:]:
        found, wanted = np.array(json.loads(line)["last_hidden_state"]), tokens(text)
        np.testing.assert_allclose(found[: len(wanted)], wanted, atol=1e-5)
        assert not found[len(wanted) :].any()
