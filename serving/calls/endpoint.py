"""A version's signatures, each ready to take calls."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from ...backends.table import BACKENDS
from ...base.errors import InputError
from ...graph.ir import Cell
from ...graph.sizes import is_static
from ...runtime import analysis
from ...runtime.callers import Caller
from ...runtime.model import Version
from ...runtime.signature import Signature, signature_of
from ...runtime.text import token_counts
from ..config import Settings
from ..histogram import Histogram
from . import shapes
from .lane import Arrays, Batching, Lane, ModelCall
from .replies import LimitedRunner
from .sentences import Sentences

DEFAULT_SIGNATURE = "serving_default"
TEXT = "text"  # the input of the signature that takes text


@dataclass(frozen=True, slots=True)
class Endpoint:
    name: str
    signature: Signature
    lane: Lane
    defaults: Arrays = field(default_factory=dict)  # of the inputs that may be left out
    # If not 0, the lane takes the rows of several requests as one call, up to this many.
    max_joined_rows: int = 0
    count_tokens: Callable[[Sequence[bytes]], list[int]] | None = None  # if it takes text
    # If rows are lists of any length, as sentences are: pads the lane's outputs to tensors.
    pad: Callable[[Arrays], Arrays] | None = None

    async def tensors(self, inputs: Arrays, wanted: Collection[str] = ()) -> Arrays:
        """The wanted outputs of a call, or all of them, for a protocol that has only tensors."""
        outputs = await self.lane.run(inputs)
        if self.pad:
            outputs = await asyncio.to_thread(self.pad, outputs)
        return {name: outputs[name] for name in wanted} if wanted else outputs


def _lenient(version: Version, name: str, cell: Cell, function: ModelCall) -> ModelCall:
    """The function, taking also the shapes on which its answer is known to be TensorFlow's."""
    plan = version.runners[name].plan
    columns = shapes.column_inputs(plan)
    if not plan.states and not plan.draws and not plan.variants and analysis.is_pointwise(cell):
        ((key, value),) = plan.inputs.items()
        # The cell cannot tell: for one column, `x[:, :1] * 2` and `x * 2` give the same cell.
        is_elementwise = name in version.bundle.manifest.source.get("elementwise", ())
        if is_elementwise or columns:
            max_rank = math.inf if is_elementwise else 1
            return partial(shapes.on_each_element, function, key, value.shape, max_rank)
    return partial(shapes.on_columns, function, frozenset(columns)) if columns else function


def _endpoint(version: Version, name: str, settings: Settings, batches: Histogram) -> Endpoint:
    runner, limit = version.runners[name], settings.max_reply_bytes
    function = Caller(name, LimitedRunner(runner, limit), version.state).run
    plan, backend = runner.plan, BACKENDS[runner.backend]
    signature, is_pure = signature_of(plan), not plan.states and not plan.draws
    may_batch = settings.max_batch_size > 1 and is_pure and not backend.compiles_each_shape
    new_lane = partial(Lane, settings=settings, batches=batches, ordered=bool(plan.states))
    if plan.grouping is not None:
        # No text's result depends on the others, but outputs for each token are padded together.
        may_batch &= all(is_static(value.shape[1:]) for value in plan.outputs.values())
        lane = new_lane(function, batching=Batching(function, 1) if may_batch else None)
        counts = partial(token_counts, runner)
        with contextlib.suppress(InputError):
            counts([b"a"])  # a tokenizer that cannot be loaded fails the version, and no request
        return Endpoint(name, signature, lane, plan.defaults, count_tokens=counts)
    cells, batching = [version.bundle.whole_cell(each) for each in (plan, *plan.variants)], None
    if may_batch and analysis.has_independent_rows(cells[0]):
        # The variants may mix rows. A batch that needs one fails, and its calls then run alone.
        main = LimitedRunner(runner, limit, with_variants=False)
        joined = _lenient(version, name, cells[0], Caller(name, main, version.state).run)
        batching = Batching(joined, len(plan.inputs))
    steady = backend.has_steady_time and is_pure and all(map(analysis.has_steady_cost, cells))
    lane = new_lane(_lenient(version, name, cells[0], function), batching=batching, steady=steady)
    is_uniform = all(is_static(value.shape[1:]) for value in plan.inputs.values())
    joined_rows = settings.max_batch_size if batching and is_uniform and not plan.defaults else 0
    return Endpoint(name, signature, lane, plan.defaults, joined_rows)


def endpoints_of(version: Version, settings: Settings, batches: Histogram) -> dict[str, Endpoint]:
    if version.annotator is None:
        return {name: _endpoint(version, name, settings, batches) for name in version.runners}
    sentences = Sentences(version.annotator, settings.max_reply_bytes)
    lane = Lane(sentences, settings, batches, Batching(sentences, 1))
    only = Endpoint(DEFAULT_SIGNATURE, sentences.signature, lane, pad=sentences.padded)
    return {only.name: only}
