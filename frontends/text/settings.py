"""Reads what a model's files say about its texts, with the meaning that their libraries give it."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers, processors

from ...base.errors import FormatError, ModelError, printable
from ...base.files import read_json
from ...graph.host.tokenizer import POOLINGS
from .files import ROLE, TOKENIZER

# Before version 5, sentence-transformers had a flag for each mode, and joined them in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_POOLING_KEYS = {
    "pooling_mode",
    "include_prompt",
    "embedding_dimension",
    "word_embedding_dimension",
}
# The keys of sentence_bert_config.json that are read here, or that the export has dealt with.
_MODULE_KEYS = {"max_seq_length", "do_lower_case", "modality_config", "module_output_name"}
_MODULE_KEYS |= {"transformer_task", "unpad_inputs", "model_args", "model_kwargs", "config_args"}
# The tokenizer classes that set up their normalizer, or their template, by tokenizer_config.json.
_BERT_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_TEMPLATE_CLASSES = re.compile("(Llama|Gemma|GPTNeoX|Cohere)Tokenizer(Fast)?")
# The model types whose positions count from just after the id of the padding token.
_SHIFTED_POSITIONS = re.compile("roberta|camembert|mpnet|longformer|^(ibert|luke|xmod|data2vec)")
_NO_LIMIT = 10**9  # transformers writes 1e30 where there is none


class Pooling(NamedTuple):
    modes: tuple[str, ...]
    include_prompt: bool = True


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


class Settings:
    """The files that `text_files` found. One that is absent says nothing."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = {name.removeprefix(f"{ROLE}/"): path for name, path in files.items()}
        self.tokenizer_config = self._read("tokenizer_config.json")
        self._model = self._read("config.json")
        self._library = self._read("config_sentence_transformers.json")
        self._module_file = min(fnmatch.filter(self._files, "sentence_*_config.json"), default="")
        self._module = self._read(self._module_file)
        self._modules = self._read("modules.json", list)
        self.truncate_dim: int | None = self._library.get("truncate_dim")

    def _read(self, name: str, kind: type = dict) -> Any:
        found = read_json(self._files[name]) if name in self._files else kind()
        if not isinstance(found, kind):
            raise FormatError(f"{self._files[name]}: must hold a JSON {kind.__name__}")
        return found

    def _refusal(self, name: str, what: str, way_out: str = "source.text") -> ModelError:
        return ModelError(
            f"{self._files[name]}: the signature `text` does not support {printable(what)}. "
            f"To do without, set {way_out} to none"
        )

    @property
    def prompt(self) -> str:
        """What comes before every text."""
        name, prompts = self._library.get("default_prompt_name"), self._library.get("prompts") or {}
        if name is not None and name not in prompts:
            raise FormatError(f"config_sentence_transformers.json: has no prompt {name!r}")
        return "" if name is None else prompts[name] or ""

    @property
    def first_position(self) -> int:
        is_shifted = _SHIFTED_POSITIONS.search(str(self._model.get("model_type")))
        return int(self._model.get("pad_token_id", 1)) + 1 if is_shifted else 0

    @property
    def max_length(self) -> int | None:
        if length := self._module.get("max_seq_length"):
            return int(length)
        positions = self._model.get("max_position_embeddings") or self._model.get("n_positions")
        limits = [
            self.tokenizer_config.get("model_max_length"),
            self.tokenizer_config.get("max_len"),
        ]
        limits = [limits[0] or limits[1], positions and positions - self.first_position]
        return min((int(n) for n in limits if n and 0 < n < _NO_LIMIT), default=None)

    @property
    def modules(self) -> list[str]:
        """The class of each module. One from another library keeps its whole name."""
        types = (module["type"] for module in self._modules)
        return [re.sub(r"^sentence_transformers\.(.*\.)?", "", name) for name in types]

    def pooling(self) -> Pooling | None:
        """Raises if the modules do anything else than pool and normalise."""
        usual = ["Transformer", "Pooling", "Normalize"]
        if self.modules != usual[: len(self.modules)]:
            what = f"the modules {', '.join(self.modules)}, but only {', '.join(usual)}. An export "
            what += "of them all, with the output sentence_embedding, works"
            raise self._refusal("modules.json", what, "source.text.pooling")
        if "Pooling" not in self.modules:
            return None
        name = str(PurePosixPath(self._modules[1]["path"], "config.json"))
        if name not in self._files:
            raise FormatError(f"{self._files['modules.json']}: needs {name!r}, which is missing")
        config = self._read(name)
        flagged = [mode for flag, mode in _POOLING_FLAGS.items() if config.get(flag)]
        modes = config.get("pooling_mode") or flagged or "mean"
        modes = (modes,) if isinstance(modes, str) else tuple(modes)
        others = [
            key for key, x in config.items() if x and key not in (*_POOLING_KEYS, *_POOLING_FLAGS)
        ]
        if others := [*others, *(mode for mode in modes if mode not in POOLINGS)]:
            raise self._refusal(name, ", ".join(others), "source.text.pooling")
        return Pooling(modes, config.get("include_prompt", True))

    def tokenizer(self) -> Any:
        """The tokenizer as transformers and sentence-transformers would set it up."""
        others = [key for key, x in self._module.items() if x and key not in _MODULE_KEYS]
        if "message" in self._module.get("modality_config", ()):
            others.append("chat templates")
        if others:
            raise self._refusal(self._module_file, ", ".join(others))
        try:
            tokenizer = Tokenizer.from_file(str(self._files[TOKENIZER]))
        except Exception as error:  # the library raises no narrower kind
            raise FormatError(f"{self._files[TOKENIZER]}: is no tokenizer: {error}") from error
        config, normalizer = self.tokenizer_config, tokenizer.normalizer
        kind = config.get("tokenizer_class") or ""
        if getattr(tokenizer.model, "dropout", None):  # it is for training, and draws at random
            tokenizer.model.dropout = None
        if isinstance(normalizer, normalizers.BertNormalizer) and kind not in _GENERIC_CLASSES:
            for key in _BERT_KEYS.keys() & config.keys():
                setattr(normalizer, _BERT_KEYS[key], config[key])
        if self._module.get("do_lower_case"):
            rest = [] if normalizer is None else [normalizer]
            tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *rest])
        is_byte_level = isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel)
        if is_byte_level and config.get("add_prefix_space") is not None:
            tokenizer.pre_tokenizer.add_prefix_space = config["add_prefix_space"]
        added = config.get("added_tokens_decoder", {})
        tokenizer.add_tokens([AddedToken(**added[key]) for key in sorted(added, key=int)])
        if _TEMPLATE_CLASSES.fullmatch(kind) and {"add_bos_token", "add_eos_token"} & config.keys():
            tokenizer.post_processor = self._template(tokenizer, "NeoX" not in kind)
        return tokenizer

    def _template(self, tokenizer: Any, usually_begins: bool) -> Any:
        config = self.tokenizer_config
        begin, end = (
            [_content(config[f"{side}_token"])] if config.get(f"add_{side}_token", usual) else []
            for side, usual in (("bos", usually_begins), ("eos", False))
        )
        first = [f"{piece}:0" for piece in (*begin, "$A", *end)]
        second = [f"{piece}:1" for piece in (*begin, "$B", *end)]
        special = [(token, tokenizer.token_to_id(token)) for token in (*begin, *end)]
        return processors.TemplateProcessing(first, [*first, *second], special)

    def padding(self, tokenizer: Any) -> dict[str, Any]:
        """With what, and on which side, texts are padded for a model that needs one length."""
        stored = tokenizer.padding or {}
        token = _content(self.tokenizer_config.get("pad_token")) or stored.get("pad_token")
        usual = (tokenizer.token_to_id(name) for name in (token or "[PAD]", "<pad>"))
        ids = (*usual, stored.get("pad_id"), self._model.get("pad_token_id"), 0)
        return {
            "pad_id": next(each for each in ids if each is not None),
            "direction": self.tokenizer_config.get("padding_side")
            or stored.get("direction", "right"),
        }
