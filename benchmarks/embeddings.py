"""Sentences to embeddings by all-MiniLM-L6-v2, beside `tokenizers` with ONNX Runtime."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from cellmill.pipeline import convert
from cellmill.runtime import load

from .contestants import CELLMILL, ONNX, onnx_session
from .harness import Bench, Failure, figure, print_table
from .onnx_models import onnx_model

_MODEL, _MAX_LENGTH = "sentence-transformers/all-MiniLM-L6-v2", 256
_BATCHES = (8, 32)  # the peer gets the faster
_TARGET, _TOLERANCE = 1.3, 1e-4


def _embed(tokenizer: Any, session: Any, texts: list[str], batch: int) -> Any:
    """In batches sorted by the number of tokens, with mean pooling and unit length."""
    encodings = tokenizer.encode_batch_fast(texts)
    order, parts = np.argsort([len(each) for each in encodings]), []
    for start in range(0, len(texts), batch):
        group = [encodings[row] for row in order[start : start + batch]]
        ids, mask = np.zeros((2, len(group), len(group[-1])), np.int64)
        for row, each in enumerate(group):
            ids[row, : len(each)], mask[row, : len(each)] = each.ids, 1
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        parts.append((mask[:, None].astype(np.float32) @ session.run(None, feeds)[0])[:, 0])
    sums = np.concatenate(parts)[np.argsort(order)]
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def run(bench: Bench) -> None:
    os.environ |= {"TOKENIZERS_PARALLELISM": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}
    from sentence_transformers import SentenceTransformer

    corpus = (bench.shared / "corpora" / "en_ewt-ud-test-300.conllu").read_text().splitlines()
    texts = [line.removeprefix("# text = ") for line in corpus if line.startswith("# text = ")]
    expected = SentenceTransformer(_MODEL, device="cpu").encode(texts)

    model = onnx_model(bench, "minilm")
    source = {"model": str(model.source), "text": {"pooling": "mean", "max_length": _MAX_LENGTH}}
    config = {"source": source, "xla": "none", "output": str(bench.cache / "bundles" / "embedder")}
    loaded = load(convert(config, publish=False)["bundle"], backend="myelin", threads=1)
    tokenizer = Tokenizer.from_file(str(model.folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_LENGTH)
    embed = partial(_embed, tokenizer, onnx_session(model.source), texts)
    calls = {CELLMILL: lambda: loaded.run({"text": texts}, "text")["embedding"]}
    calls |= {f"{ONNX}, batches of {batch}": partial(embed, batch) for batch in _BATCHES}

    errors = {name: float(np.abs(call() - expected).max()) for name, call in calls.items()}
    if max(errors.values()) > _TOLERANCE:
        raise Failure(f"the embeddings differ from those of sentence-transformers: {errors}")
    times = bench.race(calls)
    rows = [[name, figure(len(texts) / times[name]), f"{errors[name]:.1e}"] for name in calls]
    header = ["Contestant", "Sentences/s", "Largest difference from sentence-transformers"]
    print_table(f"{len(texts)} sentences to embeddings, 1 thread", header, rows)
    ours = times.pop(CELLMILL)
    ratio = min(times.values()) / ours
    target = f"{_TARGET} times `tokenizers` with {ONNX}"
    bench.judge("Sentences to embeddings", target, figure(ratio), ratio >= _TARGET)
