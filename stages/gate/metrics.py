"""Scores a bundle on a user's labelled data."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...base.errors import ConfigError, InputError
from ...base.plugins import resolve
from ...bundle.reader import Bundle
from ...formats.table_files import holds_table
from ...frontends.interface import import_plugins
from ...graph.dtypes import Array
from ...runtime.executables import backend_of
from ...runtime.model import Model, live_version, load
from ...runtime.npz import read_npz, with_prefix
from ..options import MetricOptions
from .formulas import FORMULAS, REGRESSION
from .labels import as_classes, table_labels

if TYPE_CHECKING:
    from ...specs.sentences import Token

# The outputs of a classifier, as scikit-learn's exporter names them.
_CLASSIFIERS = ({"label", "probabilities"}, {"output_label", "output_probability"})
Names = Mapping[str, Sequence[str]]  # the columns of inputs, for a version that has stored none


class Score(NamedTuple):
    """The texts are stored in reports, so they quote none of the data."""

    value: float
    nan: str = ""  # where the model answers NaN
    doubt: str = ""  # why the value may be wrong
    notes: Sequence[str] = ()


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
    metric: MetricOptions, outputs: Mapping[str, Array], labelled: Collection[str]
) -> str:
    names = [metric.output] if metric.output else [*outputs]
    if not metric.output:
        if metric.name in ("auc", "log_loss"):  # which need scores, and not classes
            names = [name for name in names if outputs[name].dtype.kind not in "iubO"] or names
        elif metric.name == "accuracy" and {*names} in _CLASSIFIERS and metric.threshold is None:
            names = [name for name in names if name.endswith("label")]
        names = [name for name in labelled if name in names] or names
    if len(names) != 1 or names[0] not in outputs:
        raise ConfigError(f"the metric {metric.name} needs 'output': one of {', '.join(outputs)}")
    return names[0]


def _from_npz(model: Model, metric: MetricOptions) -> Score:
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
    if wanted.dtype.kind == "f" and np.isnan(wanted).any():
        raise ConfigError(f"{metric.data}: some labels are NaN")
    return _judged(
        metric, outputs[name], wanted, _has_nan(outputs, name), lambda at: f"at index {at}"
    )


def _from_table(model: Model, metric: MetricOptions, names: Names) -> Score:
    from ...runtime.tables.feeding import Tally
    from ...runtime.tables.matching import LABELS, Matcher
    from ...runtime.tables.reading import Reader
    from ...runtime.tables.scoring import Scorer, joined

    def offer(name: str, columns: list[str]) -> str:
        return f"source:\n    columns: {json.dumps({name: columns}, ensure_ascii=False)}"

    version, wanted = live_version(model), [metric.label] if metric.label else LABELS
    matcher = Matcher(version.bundle, metric.signature, names, wanted, offer)
    scorer, tally = Scorer(version, matcher, nan=True), Tally()
    found, is_nan, batches = [], [], []
    for rows in filter(len, Reader(matcher.knows).table(metric.data)):
        label = next(filter(None, map(rows.find, wanted)), wanted[0])
        rows.require(label, "for the labels; name it in the metric's label")
        for _, outputs, _, counts in scorer.score(rows):
            found.append(outputs[name := _scored_output(metric, outputs, [label])])
            is_nan.append(_has_nan(outputs, name))
            tally += counts
        rows.notation.observe(rows.cells(label))
        batches.append(rows.only(label))
    if not batches:
        raise InputError(f"{metric.data}: has no rows to score")

    def where(at: int) -> str:
        return f"row {[number for rows in batches for number in rows.numbers][at]}"

    labels = table_labels(batches, metric, scores := joined(found))
    result = _judged(metric, scores, labels, joined(is_nan), where)
    return result._replace(notes=[f"{metric.data.name}: {line}" for line in tally.lines()])


def _has_nan(outputs: Mapping[str, Array], scored: str) -> Array:
    """For each row of the scored output, whether that or any other output is NaN."""
    arrays = (x for x in outputs.values() if x.shape[:1] == outputs[scored].shape[:1])
    return np.atleast_1d(np.any([(x != x).any(tuple(range(1, x.ndim))) for x in arrays], 0))


def _judged(
    metric: MetricOptions, found: Array, wanted: Array, is_nan: Array, where: Callable[[int], str]
) -> Score:
    if is_nan.any():
        share, first = f"{is_nan.sum():,} of the {is_nan.size:,} rows", where(int(is_nan.argmax()))
        return Score(
            np.nan, f"the model answers NaN for {share} of {metric.data.name}, first {first}"
        )
    try:
        doubt = ""
        if metric.name not in REGRESSION:
            found, wanted, doubt = as_classes(found, wanted, metric)
        return Score(FORMULAS[metric.name](found, wanted, metric), doubt=doubt)
    except ValueError as cause:
        raise InputError(f"{metric.data}: {cause} (the metric {metric.name})") from cause


def score(model: Model, metric: MetricOptions, names: Names) -> Score:
    if metric.name in _TOKEN_METRICS:
        return Score(_token_score(model, metric))
    model.reset()
    if metric.name not in FORMULAS:
        return Score(float(resolve(metric.name, "cellmill.metrics")(model, metric.data)))
    return (
        _from_table(model, metric, names) if holds_table(metric.data) else _from_npz(model, metric)
    )


def needs_own_process(folder: Path) -> bool:
    bundle = Bundle(folder, check=False)
    return any(backend_of(bundle, name).needs_own_process for name in bundle.manifest.components)


def scores(
    bundle: Path, metrics: Sequence[MetricOptions], plugins: Sequence[str], names: Names
) -> list[Score]:
    """Each metric, on the back end that `load` picks: the one that will serve."""
    import_plugins(plugins)
    model = load(bundle)
    return [score(model, metric, names) for metric in metrics]
