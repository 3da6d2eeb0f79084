"""Scores a bundle on a user's labelled data."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...base.errors import ConfigError
from ...base.plugins import resolve
from ...bundle.reader import Bundle
from ...formats.table_files import holds_table
from ...frontends.interface import import_plugins
from ...graph.dtypes import Array
from ...runtime.executables import backend_of
from ...runtime.model import Model, live_version, load
from ...runtime.npz import read_npz, with_prefix
from ..options import MetricOptions
from .formulas import FORMULAS

if TYPE_CHECKING:
    from ...specs.sentences import Token


def annotated_pairs(model: Model, data: Path) -> Iterator[tuple[Token, Token]]:
    """Each token of a CoNLL-U file, with the model's prediction for it."""
    from ...runtime.dragnn.conllu import read_file

    sentences = [block.tokens for block in read_file(data) if block.tokens]
    for given, found in zip(sentences, model.annotate(sentences), strict=True):
        if len(given) != len(found):
            raise ConfigError(f"{data}: a model that segments text cannot be scored token by token")
        yield from zip(given, found, strict=True)


def _tags_agree(gold: Token, found: Token) -> bool:
    return found.xpos == gold.xpos if gold.xpos else found.upos == gold.upos


_TOKEN_METRICS: dict[str, tuple[str, Callable[[Token, Token], bool]]] = {
    "tag_accuracy": ("tag", _tags_agree),
    "uas": ("head", lambda gold, found: gold.head == found.head),
    "las": ("label", lambda gold, found: (gold.head, gold.label) == (found.head, found.label)),
}


def _token_score(model: Model, metric: MetricOptions) -> float:
    needs, agree = _TOKEN_METRICS[metric.name]
    annotator = live_version(model).annotator
    if annotator is None or needs not in annotator.predicts:
        raise ConfigError(f"the metric {metric.name} needs a DRAGNN model that predicts {needs}s")
    hits = [agree(gold, found) for gold, found in annotated_pairs(model, metric.data)]
    if not hits:
        raise ConfigError(f"{metric.data}: holds no tokens to score")
    return sum(hits) / len(hits)


def _scored_output(
    metric: MetricOptions, outputs: Collection[str], labelled: Collection[str]
) -> str:
    names = (
        [metric.output] if metric.output else [n for n in labelled if n in outputs] or [*outputs]
    )
    if len(names) != 1 or names[0] not in outputs:
        raise ConfigError(f"the metric {metric.name} needs 'output': one of {', '.join(outputs)}")
    return names[0]


def _from_npz(model: Model, metric: MetricOptions) -> tuple[Array, Array]:
    """The model's predictions, and the labels."""
    arrays = read_npz(metric.data)
    inputs = with_prefix(arrays, "in/")
    labels = {key.removeprefix("out/"): x for key, x in arrays.items() if not key.startswith("in/")}
    if not inputs or not labels:
        raise ConfigError(f"{metric.data}: needs the keys in/<input> and out/<output> or labels")
    outputs = model.run(inputs, metric.signature)
    name = _scored_output(metric, outputs, labels)
    wanted = labels.get(metric.label) if metric.label else labels.get(name, labels.get("labels"))
    if wanted is None or not wanted.size:
        raise ConfigError(
            f"{metric.data}: has no labels under {metric.label or f'out/{name} or labels'}"
        )
    return outputs[name], wanted


def _from_table(model: Model, metric: MetricOptions) -> tuple[Array, Array]:
    from ...runtime.tables.reading import read_rows
    from ...runtime.tables.scoring import score_rows

    batches = read_rows(metric.data)
    first = next(batches)
    if not len(first):
        raise ConfigError(f"{metric.data}: has no rows to score")
    label, found, wanted = first.label_column(metric.label), [], []
    every = itertools.chain([first], batches)
    for rows, outputs in score_rows(live_version(model), metric.signature, every, [label]):
        found.append(outputs[_scored_output(metric, outputs, [label])])
        kind = {"O": "string", "i": "int64"}.get(found[-1].dtype.kind, "float64")
        wanted.append(rows.array(label, kind))
    return np.concatenate(found), np.concatenate(wanted)


def score(model: Model, metric: MetricOptions) -> float:
    if metric.name in _TOKEN_METRICS:
        return _token_score(model, metric)
    model.reset()
    if metric.name not in FORMULAS:
        return float(resolve(metric.name, "cellmill.metrics")(model, metric.data))
    found, wanted = (_from_table if holds_table(metric.data) else _from_npz)(model, metric)
    try:
        return FORMULAS[metric.name](found, wanted, metric)
    except ValueError as cause:
        raise ConfigError(f"{metric.data}: {cause} (the metric {metric.name})") from cause


def needs_own_process(folder: Path) -> bool:
    bundle = Bundle(folder, check=False)
    return any(backend_of(bundle, name).needs_own_process for name in bundle.manifest.components)


def scores(bundle: Path, metrics: Sequence[MetricOptions], plugins: Sequence[str]) -> list[float]:
    """Each metric, on the back end that `load` picks: the one that will serve."""
    import_plugins(plugins)
    model = load(bundle)
    return [score(model, metric) for metric in metrics]
