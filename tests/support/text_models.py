"""A tiny text model with its tokenizer and sentence-transformers' files, made without downloads."""

import json

from onnx_models import floats, model, save
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

WORDS = "[UNK] [PAD] [CLS] [SEP] the a cat dog sat ran on mat good bad query : .".split()  # noqa: SIM905
WIDTH = 8
TABLE, TYPES = floats(len(WORDS), WIDTH), floats(2, WIDTH)

# Each token also gets the mean of all positions, masked or not, so any padding would show.
ENCODER = """encoder (int64[n, l] input_ids, int64[n, l] attention_mask, int64[n, l] token_type_ids)
    => (float[n, l, 8] last_hidden_state) {
    words = Gather(table, input_ids)
    kinds = Gather(types, token_type_ids)
    own = Add(words, kinds)
    axes = Constant<value_ints = [1]>()
    context = ReduceMean(own, axes)
    last_hidden_state = Add(own, context)
}"""


def tokenizer():
    vocabulary = {word: place for place, word in enumerate(WORDS)}
    made = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    made.normalizer = normalizers.BertNormalizer()
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    made.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return made


def modules(*names):
    return [
        {
            "name": str(place),
            "path": f"{place}_{name}" if place else "",
            "type": f"sentence_transformers.models.{name}",
        }
        for place, name in enumerate(("Transformer", *names))
    ]


POOLED = {
    "modules.json": modules("Pooling", "Normalize"),
    "1_Pooling/config.json": {"word_embedding_dimension": WIDTH, "pooling_mode_mean_tokens": True},
    "sentence_bert_config.json": {"max_seq_length": 12, "do_lower_case": False},
}


def text_model(folder, files=POOLED, graph=ENCODER, words=None):
    """Writes onnx/model.onnx, tokenizer.json and the JSON `files`. Gives the model's path."""
    path = save(model(graph, table=TABLE, types=TYPES), folder / "onnx" / "model.onnx")
    (words or tokenizer()).save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return path
