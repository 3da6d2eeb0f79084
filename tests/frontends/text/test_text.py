"""The signature `text` on a tiny model, against NumPy."""

import numpy as np
import pytest
from flat_models import convert_model
from text_models import ENCODER, POOLED, TABLE, TYPES, WORDS, modules, text_model, tokenizer

from cellmill.base.errors import ConfigError, FormatError, InputError, ModelError
from cellmill.runtime import load
from cellmill.runtime.model import live_version
from cellmill.runtime.text import token_counts

LONG = "the cat sat on the mat . a dog ran on a mat ."
TEXTS = ["The cat sat", LONG, "", "a dog ran", "good zebra"]
POOLING = "1_Pooling/config.json"
LIBRARY = "config_sentence_transformers.json"


def ids(text, most=12):
    words = ["[CLS]", *text.lower().split()[: most - 2], "[SEP]"]
    return [WORDS.index(word) if word in WORDS else 0 for word in words]


def vectors(ids, types=0):
    own = TABLE[ids] + TYPES[types]
    return own + own.mean(0)


def unit(x):
    return x / np.linalg.norm(x)


@pytest.fixture
def converted(tmp_path):
    def convert(files=POOLED, graph=ENCODER, words=None, **text):
        path = text_model(tmp_path / "model", files, graph, words)
        quick = {"myelin": {"components": "none"}, "verify": {"tensorflow": False}}
        convert.result = convert_model(
            path, tmp_path / "out", {"text": text} if text else {}, **quick
        )
        model = load(tmp_path / "out")
        convert.signatures = model.signatures
        return lambda texts=TEXTS, **others: model.run({"text": texts, **others}, "text")

    return convert


def assert_rows(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_texts_are_embedded_by_the_models_own_compiled_code(tmp_path, out):
    result = convert_model(text_model(tmp_path / "model"), out)
    assert result["verified"]["original"].startswith("matches ONNX Runtime")
    model = load(out)
    actual = model.run({"text": TEXTS}, "text")["embedding"]
    assert_rows(actual, [unit(vectors(ids(text)).mean(0)) for text in TEXTS])
    assert model.run({"text": []}, "text")["embedding"].shape == (0, 8)
    own, text = live_version(model).runners.values()
    assert (text.backend, text.plan.compiled_cells) == ("myelin", own.plan.compiled_cells)
    assert not text.plan.grouping.alone
    assert token_counts(text, TEXTS) == [5, 12, 2, 5, 4]


def test_texts_run_alone_where_the_model_mixes_its_rows(converted):
    graph = ENCODER.replace("value_ints = [1]", "value_ints = [0, 1]")
    assert_rows(
        converted(graph=graph)()["embedding"], [unit(vectors(ids(t)).mean(0)) for t in TEXTS]
    )


@pytest.mark.parametrize(
    ("options", "pool"),
    [
        ({"pooling": "cls"}, lambda x: unit(x[0])),
        ({"pooling": "last", "normalize": False}, lambda x: x[-1]),
    ],
)
def test_the_config_overrides_the_files(converted, options, pool):
    run = converted(max_length=6, **options)
    assert_rows(run()["embedding"], [pool(vectors(ids(text, 6))) for text in TEXTS])


def test_without_pooling_it_gives_the_models_outputs_and_takes_pairs(converted):
    run = converted({})
    actual = run(["good", "a cat"], text_pair=["bad", "a dog ran"])["last_hidden_state"]
    assert actual.shape == (2, 8, 8)
    assert_rows(actual[0, :5], vectors(ids("good") + ids("bad")[1:], [0, 0, 0, 1, 1]))
    assert not actual[0, 5:].any()
    with pytest.raises(InputError, match="2 in text, but 1 in text_pair"):
        run(["a", "a"], text_pair=["a"])
    with pytest.raises(InputError, match="is not UTF-8"):
        run([b"caf\xe9"])


def test_a_huge_pair_is_refused(converted):
    with pytest.raises(InputError, match="the limit for the product"):
        converted()([LONG * 1000], text_pair=[LONG * 1000])


@pytest.mark.parametrize(
    ("files", "most"), [({"tokenizer_config.json": {"model_max_length": 9}}, 9), ({}, 4)]
)
def test_what_the_tokenizer_stores_counts_only_where_nothing_else_speaks(converted, files, most):
    words = tokenizer()
    words.enable_truncation(4)
    words.enable_padding(length=20, pad_id=1)
    run = converted(files, words=words, pooling="mean", normalize=False)
    assert_rows(run()["embedding"], [vectors(ids(text, most)).mean(0) for text in TEXTS])


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_model_of_one_shape_gets_padding(converted, side):
    files = {**POOLED, "tokenizer_config.json": {"padding_side": side}}
    expected = []
    for text in TEXTS:
        own = ids(text, 7)
        padded = [1] * (7 - len(own)) + own if side == "left" else own + [1] * (7 - len(own))
        expected.append(unit(vectors(padded)[np.array(padded) != 1].mean(0)))
    assert_rows(converted(files, ENCODER.replace("n, l", "1, 7"))()["embedding"], expected)


def test_an_export_of_all_modules_gives_its_own_embedding(converted):
    graph = ENCODER.replace("(float[", "(float[n, 8] sentence_embedding, float[").replace(
        "    context =",
        "    sentence_embedding = ReduceMax<keepdims = 0>(own, axes)\n    context =",
    )
    run = converted({**POOLED, "modules.json": modules("Pooling", "Dense")}, graph)
    assert_rows(run()["embedding"], [(TABLE[ids(text)] + TYPES[0]).max(0) for text in TEXTS])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"modules.json": modules("Pooling", "Dense")}, "the modules Transformer, Pooling, Dense"),
        ({"modules.json": [{"type": "custom_st.Transformer"}]}, "custom_st.Transformer"),
        ({POOLING: {"pooling_mode": "attention"}}, "does not support attention"),
        ({POOLING: {"pooling_mode_median_tokens": True}}, "pooling_mode_median_tokens"),
        ({"sentence_bert_config.json": {"tokenizer_args": {"a": 1}}}, "tokenizer_args"),
        ({"sentence_bert_config.json": {"modality_config": {"message": {}}}}, "chat templates"),
        ({LIBRARY: {"default_prompt_name": "query"}}, "has no prompt 'query'"),
        ({"modules.json": [7]}, "of the wrong type"),
        ({"tokenizer.json": {}}, "is no tokenizer"),
    ],
)
def test_files_that_it_cannot_follow_are_refused(converted, files, message):
    with pytest.raises((ModelError, FormatError), match=message):
        converted(POOLED | files)


def test_a_model_that_takes_no_tokens_has_no_text_unless_that_was_asked_for(converted):
    graph = ENCODER.replace("attention_mask", "audio")
    converted(graph=graph)
    assert list(converted.signatures) == ["serving_default"]
    assert "not used for a signature `text`" in str(converted.result)
    with pytest.raises(ConfigError, match="the model takes input_ids, audio"):
        converted(graph=graph, pooling="mean")


def test_none_leaves_it_out(tmp_path, out):
    path = text_model(tmp_path / "model", {"modules.json": modules("Router")})
    convert_model(path, out, {"text": "none"}, myelin={"components": "none"})
    assert list(load(out).signatures) == ["serving_default"]


def test_new_settings_make_a_new_version(converted):
    converted()
    run = converted({**POOLED, POOLING: {"pooling_mode": "max"}})
    assert_rows(run()["embedding"], [unit(vectors(ids(text)).max(0)) for text in TEXTS])
