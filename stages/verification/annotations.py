"""A DRAGNN model's cases: CoNLL-U files with what the original predicted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ...base.errors import ConfigError
from ...bundle.reader import Bundle
from ...graph.dtypes import Array
from ...runtime.dragnn.annotator import Annotator
from ...runtime.dragnn.conllu import Block, read_file
from ...runtime.function import FunctionRunner
from ...specs.sentences import Token
from .findings import Findings

# What the model predicts, and the field of a token that shows it, packed or not.
_FIELDS = {"word": "word", "tag": "xpos", "morphology": "feats", "head": "head", "label": "label"}


def _columns(tokens: Sequence[Token], fields: Sequence[str]) -> dict[str, Array]:
    return {name: np.array([str(getattr(t, name)) for t in tokens], object) for name in fields}


def annotations_of(
    bundle: Bundle, runners: Mapping[str, FunctionRunner], blocks: Iterable[Block]
) -> Iterator[tuple[dict[str, Array], dict[str, Array]]]:
    """For each sentence: the fields that the model predicts, as they are written and as it does."""
    annotator = Annotator(bundle.master_spec, bundle.folder, runners)
    fields = [name for kind, name in _FIELDS.items() if kind in annotator.predicts]
    for block in blocks:
        given = (block.text if "word" in annotator.predicts else None) or block.tokens
        yield _columns(block.tokens, fields), _columns(annotator.annotate_one(given), fields)


def check_annotations(
    bundle: Bundle,
    runners: Mapping[str, FunctionRunner],
    backend: str,
    paths: Sequence[Path],
    findings: Findings,
) -> None:
    for path in paths:
        if path.suffix.lower() == ".npz":
            raise ConfigError(f"{path}: the cases of a DRAGNN model are CoNLL-U files")
        blocks = [block for block in read_file(path) if block.words]
        if not blocks:
            raise ConfigError(f"{path}: holds no sentences")
        found = annotations_of(bundle, runners, blocks)
        for block, (wanted, actual) in zip(blocks, found, strict=True):
            findings.record("annotation", backend, "verify.cases", block.place, actual, wanted)
