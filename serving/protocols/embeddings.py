"""OpenAI's `POST /v1/embeddings`, for models whose signature for text gives an `embedding`."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...formats.dtypes import string_array
from ...graph.dtypes import Array
from ..calls.endpoint import TEXT
from ..errors import RequestError, check_count
from ..models.registry import Choice
from ..transport.gateway import coded, coded_size
from ..transport.http import HttpRequest, Route
from . import documents
from .json_tensors import dumps

_OUTPUT = "embedding"
_KEYS = ("model", "input", "encoding_format", "dimensions", "user")
_MODEL = re.compile(r"(.*?)(?:/versions/([0-9]{1,32})|/labels/([^/]+))?\Z", re.DOTALL)


def _read(body: bytes, limit: int) -> tuple[dict[str, Any], list[bytes]]:
    document = documents.parse(body, limit)
    documents.check_keys(document, _KEYS, "The request")
    if type(document.get("model")) is not str:
        raise RequestError("'model' must be the name of a model")
    if document.get("encoding_format") not in (None, "float", "base64"):
        raise RequestError("'encoding_format' must be 'float' or 'base64'")
    given = document.get("input")
    texts = given if type(given) is list else [given]
    check_count(len(texts))
    if not all(type(text) is str for text in texts):
        raise RequestError(
            "'input' must be a string or a list of strings. Token ids are not taken, since they "
            "would be another tokenizer's"
        )
    return document, list(map(documents.bytes_of, texts))


def _write(
    document: dict[str, Any],
    vectors: Array,
    texts: list[bytes],
    count_tokens: Callable[[Sequence[bytes]], list[int]],
) -> bytes:
    rows: Any = np.ascontiguousarray(vectors, "<f4")
    if document.get("encoding_format") == "base64":
        rows = [base64.b64encode(row).decode() for row in rows]
    data = [{"object": "embedding", "index": n, "embedding": row} for n, row in enumerate(rows)]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(count_tokens(texts)))
    return dumps({"object": "list", "data": data, "model": document["model"], "usage": usage})


async def _embed(request: HttpRequest, _choice: Choice) -> bytes:
    body, limit = request.body, request.gateway.settings.max_request_bytes
    document, texts = await coded(len(body), _read, body, limit)
    name, number, label = next(_MODEL.finditer(document["model"])).groups()
    request.label(name)
    endpoint = request.find(Choice(name, int(number) if number else None, label)).text
    if not endpoint or not endpoint.count_tokens or _OUTPUT not in endpoint.signature.outputs:
        raise RequestError(
            f"The model {name!r} gives no embeddings of text. Convert it with a tokenizer.json, "
            "and with source.text.pooling"
        )
    size = endpoint.signature.outputs[_OUTPUT].shape[-1]
    if document.get("dimensions") not in (None, size):
        raise RequestError(f"'dimensions' must be {size} for this model, or be left out")
    outputs = await endpoint.tensors({TEXT: string_array(texts)}, [_OUTPUT])
    work = coded_size(outputs) + 64 * len(body)  # counting tokens is slow, for the texts' size
    return await coded(work, _write, document, outputs[_OUTPUT], texts, endpoint.count_tokens)


def _error(refusal: RequestError) -> dict[str, Any]:
    kind = "server_error" if refusal.http_status >= 500 else "invalid_request_error"
    code = refusal.code.lower()
    return {"error": {"message": str(refusal), "type": kind, "param": None, "code": code}}


ROUTE = Route("POST", "/v1/embeddings", _embed, "embeddings", error=_error)
