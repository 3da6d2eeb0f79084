"""The ranks that inputs have in the user's cases and in the model's warm-up requests."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ....base.names import alias_of
from ....formats.messages import parse_binary
from ....formats.records import read_records
from ...options import SourceOptions

_MAX_REQUESTS = 1000


def _warmup_ranks(path: Path) -> Iterator[tuple[str, str, int]]:
    from ....protos import serving_pb2

    for record in itertools.islice(read_records(path), _MAX_REQUESTS):
        log = parse_binary(serving_pb2.PredictionLog, record, path)
        for request in (log.predict_log.request, *log.predict_streamed_log.request):
            signature = request.model_spec.signature_name or "serving_default"
            for name, tensor in request.inputs.items():
                yield signature, name, len(tensor.tensor_shape.dim)


def seen_ranks(signature: str, options: SourceOptions, warmup: Path | None) -> dict[str, int]:
    """The rank of each input of a signature on which the calls agree."""
    ranks: dict[str, set[int]] = defaultdict(set)
    for owner, name, rank in (*options.case_ranks, *(_warmup_ranks(warmup) if warmup else ())):
        if owner in (signature, ""):
            for key in (name, alias_of(name, options.aliases)):
                ranks[key].add(rank)
    return {name: min(found) for name, found in ranks.items() if len(found) == 1}
