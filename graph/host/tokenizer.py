"""The two ends of the signature `text`: texts to token ids, and token vectors to an embedding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...base.errors import InputError
from ..dtypes import Array
from . import Kernel, host_function
from ._arrays import excerpt, flat

# Truncation makes every combination of the pieces that it cuts from the two texts of a pair. So
# the product of their sizes in bytes may be at most the square of this many times `max_length`.
_PAIR_FACTOR = 64


def _decoded(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError:
        raise InputError(f"the text {excerpt(text)} is not UTF-8") from None


def _encoding(tokenizer: Any, prompt: str, text: bytes, pair: bytes | None) -> Any:
    limit = tokenizer.truncation and (_PAIR_FACTOR * tokenizer.truncation["max_length"]) ** 2
    if pair and limit and len(text) * len(pair) > limit:
        raise InputError(
            f"a pair has texts of {len(text):,} and {len(pair):,} bytes, and the limit for the "
            f"product of these is {limit:,}. Shorten them: the model reads only their first tokens"
        )
    texts = prompt + _decoded(text), None if pair is None else _decoded(pair)
    try:
        # `encode_batch` would start a thread for each core, which a forked worker cannot use.
        encoding = tokenizer.encode(*texts)
    except Exception as error:  # the library raises no narrower kind
        raise InputError(f"the tokenizer refuses {excerpt(text)}: {error}") from error
    if not len(encoding):
        raise InputError(f"the text {excerpt(text)} has no tokens")
    return encoding


@host_function("tokenizer.encode")
def _encode(prompt: str, split_special_tokens: bool) -> Kernel:
    # The tokenizer is a read-only variable: the same array on every call, parsed on the first.
    parsed: list[tuple[Array, Any]] = []

    def encode(tokenizer_json: Array, texts: Array, pairs: Array) -> Sequence[Array]:
        """Gives ids, type ids and a mask, filled up with zeros, and the length of each row."""
        if len(pairs) not in (0, len(texts)):
            raise InputError(f"there are {len(texts)} in text, but {len(pairs)} in text_pair")
        if not parsed or parsed[0][0] is not tokenizer_json:
            from tokenizers import Tokenizer

            tokenizer = Tokenizer.from_buffer(tokenizer_json.tobytes())
            tokenizer.encode_special_tokens = split_special_tokens
            parsed[:] = [(tokenizer_json, tokenizer)]
        rows = []
        for text, pair in zip(flat(texts), flat(pairs) or [None] * len(texts), strict=True):
            each = _encoding(parsed[0][1], prompt, text, pair)
            rows.append(np.array([each.ids, each.type_ids, each.attention_mask], np.int32))
        lengths = np.array([row.shape[1] for row in rows], np.int64)
        tokens = np.zeros((3, len(rows), lengths.max(initial=0)), np.int32)
        for index, row in enumerate(rows):
            tokens[:, index, : row.shape[1]] = row
        return [*tokens, lengths]

    return encode


def _mean(vectors: Array, weights: Array) -> Any:
    return (weights @ vectors) / weights.sum()


# By sentence-transformers' names. Each takes the vectors of a text's tokens, and their positions.
POOLINGS: dict[str, Callable[[Array, Array], Any]] = {
    "cls": lambda vectors, _: vectors[0],
    "max": lambda vectors, _: vectors.max(0),
    "mean": lambda vectors, _: vectors.mean(0),
    "mean_sqrt_len_tokens": lambda vectors, _: vectors.sum(0) / np.sqrt(len(vectors)),
    "weightedmean": lambda vectors, positions: _mean(vectors, positions + 1),
    "lasttoken": lambda vectors, _: vectors[-1],
}


@host_function("tokenizer.pool")
def _pool(modes: Sequence[str], skipped: int) -> Kernel:
    def pool(tokens: Array, mask: Array) -> Sequence[Array]:
        """Joins what each mode gives for the unmasked tokens, without the first `skipped`."""
        rows = []
        for vectors, kept in zip(tokens, mask, strict=True):
            positions = np.flatnonzero(kept)[skipped:]
            if not len(positions):
                raise InputError("a text has no tokens after its prompt")
            chosen = vectors[positions].astype(np.float32, copy=False)
            rows.append(np.concatenate([POOLINGS[mode](chosen, positions) for mode in modes]))
        return [np.array(rows)]

    return pool
