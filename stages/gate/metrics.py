"""Scores a bundle on a user's labelled data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...base.errors import ConfigError
from ...base.plugins import resolve
from ...bundle.reader import Bundle
from ...frontends.interface import import_plugins
from ...graph.dtypes import Array
from ...runtime.cases import read_npz, with_prefix
from ...runtime.executables import backend_of
from ...runtime.model import Model, annotator_of, load
from ...runtime.signature import as_array
from ..options import MetricOptions

if TYPE_CHECKING:
    from ...specs.sentences import Token

LOWER_IS_BETTER = frozenset({"mean_error"})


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
    annotator = annotator_of(model)
    if annotator is None or needs not in annotator.predicts:
        raise ConfigError(f"the metric {metric.name} needs a DRAGNN model that predicts {needs}s")
    hits = [agree(gold, found) for gold, found in annotated_pairs(model, metric.data)]
    if not hits:
        raise ConfigError(f"{metric.data}: holds no tokens to score")
    return sum(hits) / len(hits)


def _predictions_and_labels(model: Model, metric: MetricOptions) -> tuple[Array, Array]:
    arrays = read_npz(metric.data)
    inputs = with_prefix(arrays, "in/")
    labels = {key.removeprefix("out/"): x for key, x in arrays.items() if not key.startswith("in/")}
    if not inputs or not labels:
        raise ConfigError(f"{metric.data}: needs the keys in/<input> and out/<output> or labels")
    model.reset()
    outputs = model.run(inputs, metric.signature)
    names = [metric.output] if metric.output else [n for n in labels if n in outputs] or [*outputs]
    if len(names) != 1 or names[0] not in outputs:
        raise ConfigError(f"the metric {metric.name} needs 'output': one of {', '.join(outputs)}")
    wanted = labels.get(names[0], labels.get("labels"))
    if wanted is None or not wanted.size:
        raise ConfigError(f"{metric.data}: has no labels under out/{names[0]} or labels")
    return outputs[names[0]], wanted


def _paired(found: Array, wanted: Array, data: Path) -> tuple[Array, Array]:
    if found.squeeze().shape != wanted.squeeze().shape:
        raise ConfigError(
            f"{data}: labels of shape {list(wanted.shape)} do not fit predictions of shape "
            f"{list(found.shape)}"
        )
    return found.squeeze(), wanted.squeeze()


def _accuracy(found: Array, wanted: Array, data: Path) -> float:
    """Scores are read as a class per row, or, if there is one per label, as a probability."""
    if found.dtype == object:
        wanted = as_array(wanted, "string")
    elif found.dtype.kind not in "iub":
        scores = found.astype(np.float64)
        if scores.ndim > 1 and scores.shape[-1] > 1:
            wanted = wanted.argmax(-1) if wanted.shape == scores.shape else wanted
            found = np.where(np.isnan(scores).any(-1), -1, scores.argmax(-1))
        else:
            found = np.where(np.isnan(scores), -1, scores > 0.5)
    found, wanted = _paired(found, wanted, data)
    return float(np.mean(found == wanted))


def score(model: Model, metric: MetricOptions) -> float:
    if metric.name in _TOKEN_METRICS:
        return _token_score(model, metric)
    if metric.name == "accuracy":
        return _accuracy(*_predictions_and_labels(model, metric), metric.data)
    if metric.name == "mean_error":
        found, wanted = _paired(*_predictions_and_labels(model, metric), metric.data)
        return float(np.mean(np.abs(found.astype(np.float64) - wanted.astype(np.float64))))
    model.reset()
    return float(resolve(metric.name, "cellmill.metrics")(model, metric.data))


def needs_own_process(folder: Path) -> bool:
    bundle = Bundle(folder, check=False)
    return any(backend_of(bundle, name).needs_own_process for name in bundle.manifest.components)


def scores(bundle: Path, metrics: Sequence[MetricOptions], plugins: Sequence[str]) -> list[float]:
    """Each metric, on the back end that `load` picks: the one that will serve."""
    import_plugins(plugins)
    model = load(bundle)
    return [score(model, metric) for metric in metrics]
