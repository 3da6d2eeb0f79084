"""The signature `text` against sentence-transformers and transformers themselves."""

import json
import shutil

import numpy as np
import pytest
from flat_models import convert_model
from text_models import WORDS, modules, tokenizer

from cellmill.frontends.options import SourceOptions
from cellmill.frontends.text.files import text_files
from cellmill.frontends.text.settings import Settings
from cellmill.runtime import load

pytestmark = [pytest.mark.exhaustive, pytest.mark.filterwarnings("ignore")]

TEXTS = [
    "The cat sat",
    "the cat sat on the mat . " * 200,
    "",
    " A dog  ran ",
    "Žluťoučký 猫 🐈 [SEP]",
]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPT = {"prompts": {"query": "query : "}, "default_prompt_name": "query"}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def export(model, field, folder):
    import torch

    class Traced(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *inputs):
            return self.model(**dict(zip(names, inputs, strict=True)))[field]

    names = ["input_ids", "attention_mask", "token_type_ids"]
    torch.onnx.export(
        Traced().eval(),
        tuple(torch.ones(2, 5, dtype=torch.int64) for _ in names),
        folder / "model.onnx",
        input_names=names,
        output_names=[field],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in names},
        dynamo=False,
    )


def tiny(kind, field, folder):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        len(WORDS), **sizes, max_position_embeddings=24, num_labels=1, initializer_range=0.5
    )
    model = getattr(transformers, kind)(config).eval()
    model.save_pretrained(folder)
    transformers.BertTokenizerFast(tokenizer_object=tokenizer()).save_pretrained(folder)
    export(model, field, folder)
    return folder


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny("BertModel", "last_hidden_state", tmp_path_factory.mktemp("encoder"))


def run(folder, out, **inputs):
    convert_model(folder / "model.onnx", out, myelin={"components": "none"})
    return load(out).run(inputs, "text")


@pytest.mark.parametrize(
    ("pooling", "files"),
    [
        ({"pooling_mode": MODES}, {"sentence_bert_config.json": {"max_seq_length": 10}}),
        (
            {"pooling_mode": MODES, "include_prompt": False},
            {"config_sentence_transformers.json": PROMPT},
        ),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True},
            {
                "modules.json": modules("Pooling", "Normalize"),
                "config_sentence_transformers.json": {**PROMPT, "truncate_dim": 20},
                "tokenizer_config.json": {"do_lower_case": False, "truncation_side": "left"},
            },
        ),
        (
            {},
            {
                "sentence_bert_config.json": {"do_lower_case": True},
                "tokenizer_config.json": {"do_lower_case": False, "model_max_length": 7},
            },
        ),
    ],
)
def test_embeddings_equal_those_of_sentence_transformers(encoder, pooling, files, tmp_path, out):
    from sentence_transformers import SentenceTransformer

    folder = shutil.copytree(encoder, tmp_path / "model")
    config = {"1_Pooling/config.json": {"word_embedding_dimension": 16, **pooling}}
    write(folder, {"modules.json": modules("Pooling"), **config, **files})
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(run(folder, out, text=TEXTS)["embedding"], expected, atol=1e-4)


def test_a_model_that_sentence_transformers_saved(encoder, tmp_path, out):
    from sentence_transformers import SentenceTransformer

    model, folder = SentenceTransformer(str(encoder), device="cpu", **PROMPT), tmp_path / "model"
    model.max_seq_length = 9
    model.save(str(folder), create_model_card=False)
    shutil.copy(encoder / "model.onnx", folder)
    actual = run(folder, out, text=TEXTS)["embedding"]
    np.testing.assert_allclose(actual, model.encode(TEXTS), atol=1e-4)


def test_a_reranker_gives_the_scores_of_a_cross_encoder(tmp_path, out):
    import torch
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(str(tiny("BertForSequenceClassification", "logits", tmp_path / "model")))
    model.save(str(tmp_path / "model"), create_model_card=False)
    pairs = list(zip(TEXTS, TEXTS[1:] + TEXTS[:1], strict=True))
    expected = model.predict(pairs, activation_fn=torch.nn.Identity())
    actual = run(tmp_path / "model", out, text=TEXTS, text_pair=[pair for _, pair in pairs])
    np.testing.assert_allclose(actual["logits"][:, 0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("sentence-transformers/all-mpnet-base-v2", {}),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", {}),
        ("FacebookAI/roberta-base", {"add_prefix_space": True}),
        ("intfloat/e5-small-v2", {"split_special_tokens": False, "strip_accents": False}),
        (
            "openai-community/gpt2",
            {
                "tokenizer_class": "GPTNeoXTokenizer",
                "add_eos_token": True,
                "eos_token": "<|endoftext|>",
            },
        ),
    ],
)
def test_published_tokenizers_are_set_up_as_in_transformers(name, changes, tmp_path):
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer

    for file in ("tokenizer.json", "tokenizer_config.json", "config.json"):
        try:
            shutil.copy(hf_hub_download(name, file), tmp_path / file)
        except OSError as error:
            pytest.skip(f"needs {name} from the Hugging Face Hub: {error}")
    config = json.loads((tmp_path / "tokenizer_config.json").read_text())
    write(tmp_path, {"tokenizer_config.json": config | changes})
    ours = Settings(text_files(SourceOptions(tmp_path / "model.onnx"))).tokenizer()
    ours.no_padding()
    ours.no_truncation()
    expected = AutoTokenizer.from_pretrained(tmp_path)(TEXTS)["input_ids"]
    assert [ours.encode(text).ids for text in TEXTS] == expected
