"""A version's signatures, each ready to take calls."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ...backends.table import BACKENDS, XLA
from ...base.errors import InputError
from ...graph.sizes import Shape, is_static
from ...runtime.callers import Caller
from ...runtime.function import FunctionRunner
from ...runtime.model import Version
from ...runtime.signature import Signature, signature_of
from ..metrics import Histogram
from . import analysis
from .lane import Arrays, Batching, Lane, ModelCall
from .sentences import Sentences

DEFAULT_SIGNATURE = "serving_default"
_MAX_SINGLE_CALLS = 100_000


@dataclass(frozen=True, slots=True)
class Endpoint:
    name: str
    signature: Signature
    lane: Lane
    defaults: Arrays = field(default_factory=dict)  # of the inputs that may be left out
    takes_sentences: bool = False
    # If not 0, the lane takes the rows of several requests as one call, up to this many.
    max_joined_rows: int = 0


def _on_any_shape(function: ModelCall, name: str, shape: Shape, inputs: Arrays) -> Arrays:
    """Applies a function of one number to each element, whatever shape its signature declares.

    TensorFlow Serving does not check shapes, and its own first example relies on that.
    """
    if name not in inputs or not inputs[name].size:
        return function(inputs)
    given, ones = inputs[name], [1] * len(shape)
    if not is_static(shape):
        outputs = function({name: given.reshape(-1, *ones[1:])})
        return {key: x.reshape(given.shape) for key, x in outputs.items()}
    if given.size > _MAX_SINGLE_CALLS:
        raise InputError(
            f"the input {name!r} has {given.size:,} values. The model takes one at a time, and the "
            f"limit for that is {_MAX_SINGLE_CALLS:,}"
        )
    singles = given.reshape(-1, *ones)
    each = [function({name: singles[index, ...]}) for index in range(given.size)]
    return {key: np.stack([one[key] for one in each]).reshape(given.shape) for key in each[0]}


def _endpoint(version: Version, name: str, max_rows: int, batches: Histogram) -> Endpoint:
    runner = version.runners[name]
    plan, backend = runner.plan, BACKENDS[runner.backend]
    cells = [version.bundle.whole_cell(each) for each in (plan, *plan.variants)]
    function: ModelCall = version.callers[name].run
    is_pure, batching = not plan.states and not plan.draws, None
    # XLA would compile again for each size of batch.
    if max_rows > 1 and is_pure and backend is not XLA and analysis.has_independent_rows(cells[0]):
        # The variants may mix rows. A batch that needs one fails, and its calls then run alone.
        main = FunctionRunner(plan, [executable for _, executable in runner.steps], runner.backend)
        batching = Batching(Caller(name, main, version.state).run, len(plan.inputs), max_rows)
    if is_pure and not plan.variants and analysis.is_pointwise(cells[0]):
        ((key, value),) = plan.inputs.items()
        function = partial(_on_any_shape, function, key, value.shape)
        batching = batching and batching._replace(function=function)
    steady = backend.is_native and not plan.draws and all(map(analysis.has_steady_cost, cells))
    lane = Lane(function, batches, batching, steady=steady, ordered=bool(plan.states))
    is_uniform = all(is_static(value.shape[1:]) for value in plan.inputs.values())
    is_joined = batching and is_uniform and not plan.defaults
    joined_rows = max_rows if is_joined else 0
    return Endpoint(name, signature_of(plan), lane, plan.defaults, max_joined_rows=joined_rows)


def endpoints_of(version: Version, max_rows: int, batches: Histogram) -> dict[str, Endpoint]:
    if version.annotator is None:
        return {name: _endpoint(version, name, max_rows, batches) for name in version.runners}
    sentences = Sentences(version.annotator)
    lane = Lane(sentences, batches, Batching(sentences, 1, max_rows))
    only = Endpoint(DEFAULT_SIGNATURE, sentences.signature, lane, takes_sentences=True)
    return {only.name: only}
