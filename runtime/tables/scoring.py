"""Calls a model on a table's rows, in batches of a size that it takes."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ...base.errors import InputError
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.ir import Value
from ..model import Version
from .cells import Faults, any_in_row
from .feeding import Feed, Tally
from .matching import Columns, Match, Matcher
from .program import traits_of
from .rows import Rows

_ROWS_PER_CALL = 1024
_VALUES_PER_BATCH = 1 << 23  # of the outputs
_USUAL_SIZE = 128  # of an output's free axis
_PROBED_ROWS = 4  # of each kind in each batch: evenly spaced, with gaps, and with extreme scores
_MIXES = (
    "the model's rows affect each other{}, so its scores would depend on how the table is cut "
    "into calls. Give all rows as the arrays of one call: an .npz file, or a dict"
)

Arrays = dict[str, Array]


class Scored(NamedTuple):
    rows: Rows
    outputs: Arrays  # of the rows that have no fault
    faults: Faults
    tally: Tally


def joined(parts: list[Array]) -> Array:
    """Rows from several calls. An axis as long as a call's longest text is padded with zeros."""
    shape = np.max([part.shape for part in parts], 0)[1:]
    if all(part.shape[1:] == tuple(shape) for part in parts):
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
    blank = b"" if parts[0].dtype == object else 0
    whole, start = np.full((sum(map(len, parts)), *shape), blank, parts[0].dtype), 0
    for part in parts:
        whole[start:][tuple(map(slice, part.shape))] = part
        start += len(part)
    return whole


def _no_rows(value: Value) -> Array:
    shape = [size if isinstance(size, int) else 1 for size in value.shape[1:]]
    return np.empty((0, *shape), dtypes.to_numpy(value.dtype))


class Scorer:
    """Gives each row its outputs, whatever batch size the model was exported with.

    A row that cannot be scored is an error, unless `rejects` is set. With `nan`, NaN is a score.
    """

    def __init__(
        self, version: Version, matcher: Matcher, *, rejects: bool = False, nan: bool = False
    ) -> None:
        self._version, self._matcher, self._rejects, self._nan = version, matcher, rejects, nan
        self._names: list[str] | None = None
        self._calls = 0

    def _use(self, match: Match) -> None:
        self._match, self._plan = match, self._version.bundle.functions[match.signature]
        shapes = [self._plan.inputs[name].shape for name in (*match.columns, *match.features)]
        leading = [shape[0] if shape else 1 for shape in shapes]
        self._fixed = next((size for size in leading if isinstance(size, int)), None)
        if self._plan.states and self._rejects:
            raise InputError("the model keeps state from row to row, so no row can be left out")

    def score(self, rows: Rows) -> Iterator[Scored]:
        """In one piece or more, so that wide outputs take little memory."""
        if rows.names != self._names:  # parts may differ, and so may lines of JSON
            self._use(self._matcher.match(rows))
            self._names = rows.names
        shapes = [value.shape[1:] for value in self._plan.outputs.values()]
        width = sum(math.prod(n if isinstance(n, int) else _USUAL_SIZE for n in s) for s in shapes)
        step = self._fixed or 8
        count = step * max(1, _VALUES_PER_BATCH // max(1, width * step))
        for start in range(0, max(1, len(rows)), count):
            yield self._scored(rows.slice(start, count))

    def _scored(self, rows: Rows) -> Scored:
        feed = Feed(self._version.bundle, self._match, rows)
        self._feed, self._rows, step = feed, rows, self._fixed or _ROWS_PER_CALL
        self._check_faults()
        good = np.delete(np.arange(len(rows)), [*feed.faults])
        parts = [
            x for at in range(0, len(good), step) for x in self._calls_on(good[at : at + step])
        ]
        good = np.delete(np.arange(len(rows)), [*feed.faults])
        outputs = {
            name: joined([part[name] for part in parts] or [_no_rows(value)])
            for name, value in self._plan.outputs.items()
        }
        self._refuse_mixing(good, outputs)
        is_nan = {} if self._nan else {name: any_in_row(x != x) for name, x in outputs.items()}
        lost = {int(at): name for name, flags in is_nan.items() for at in np.flatnonzero(flags)}
        for at, name in lost.items():
            empty = [repr(column) for column, gaps in feed.gaps.items() if gaps[good[at]]]
            cause = f", and has no value for {', '.join(empty[:10])}" if empty else ""
            feed.faults[int(good[at])] = f"scores NaN in {name!r}{cause}"
        self._check_faults()
        feed.tally.rejected = len(feed.faults)
        if lost:
            outputs = {name: np.delete(x, [*lost], 0) for name, x in outputs.items()}
        return Scored(rows, outputs, feed.faults, feed.tally)

    def _check_faults(self) -> None:
        if self._feed.faults and not self._rejects:
            raise self._rows.error(self._feed.faults)

    def _calls_on(self, places: Array) -> Iterator[Arrays]:
        """The outputs of these rows. If the model refuses them, halving finds those at fault."""
        self._calls += 1
        if self._plan.states and not self._fixed and self._calls > 1:
            raise InputError(_MIXES.format(" through its state"))
        try:
            outputs = self._call(places)
        except InputError as error:
            if len(places) > 1 and not self._plan.states:
                for half in np.array_split(places, 2):
                    yield from self._calls_on(half)
            else:
                more = f" (or one of the next {len(places) - 1})" if len(places) > 1 else ""
                self._feed.faults[int(places[0])] = f"the model refuses it{more}: {error}"
                self._check_faults()
            return
        yield self._as_rows(outputs, len(places))

    def _size(self, count: int) -> int:
        return count if self._plan.states else self._fixed or count  # padding would change a state

    def _call(self, places: Array) -> Arrays:
        index: Any = np.resize(places, self._size(len(places)))
        if len(index) == len(places) == places[-1] - places[0] + 1:
            index = slice(places[0], places[-1] + 1)  # which copies nothing
        inputs = {
            name: x[index] if self._plan.inputs[name].shape else x[places[0], ...]
            for name, x in self._feed.inputs.items()
        }
        return self._version.callers[self._match.signature].run(inputs)

    def _as_rows(self, outputs: Arrays, count: int) -> Arrays:
        for name, array in outputs.items():
            if self._fixed == 1 and self._plan.outputs[name].shape[:1] != (1,):
                array = array[None]
            if array.shape[:1] != (size := self._size(count),):
                raise InputError(
                    f"the output {name!r} has the shape {list(array.shape)} for {size} rows, so "
                    "it cannot be a column. Use .npz files, or leave it out with source.outputs"
                )
            outputs[name] = array[:count]
        return outputs

    def _refuse_mixing(self, good: Array, outputs: Arrays) -> None:
        """Unless the program proves the rows independent, some are scored again in other company.

        The proof fails for many sound models, such as those that split text into words.
        """
        bundle, plan = self._version.bundle, self._plan
        is_proved = self._fixed == 1 or traits_of(bundle, self._match.signature).is_row_wise
        if is_proved or len(good) < 2 or plan.states or plan.draws:
            return
        gaps = np.flatnonzero(np.any([x[good] for x in self._feed.gaps.values()], 0))
        ends = [
            f(x) // x[0].size for x in outputs.values() if x.size for f in (np.argmin, np.argmax)
        ]
        spaced = np.linspace(0, len(good) - 1, _PROBED_ROWS, dtype=int)
        chosen = np.unique([*spaced, *gaps[:_PROBED_ROWS], *ends[:_PROBED_ROWS]])
        together = chosen[: self._fixed]  # in a sorted table, each call's rows may be all alike
        try:  # each row twice, since some models squeeze a batch of one
            alone = [self._as_rows(self._call(good[[at, at]]), 2) for at in chosen]
            mixed = self._as_rows(self._call(good[together]), len(together))
        except InputError as error:
            raise InputError(_MIXES.format("")) from error
        rtol = max(1e-4, bundle.manifest.verification["rtol"])
        for name, array in outputs.items():
            parts = [array[[*together, *chosen]], mixed[name], *(x[name][:1] for x in alone)]
            first, again = np.split(joined(parts), 2)
            if array.dtype.kind in "iubO":
                differs = not np.array_equal(first, again)
            else:
                first, again = first.astype(complex), again.astype(complex)
                bound = rtol * (abs(first[np.isfinite(first)]).max(initial=0) + 0.01)
                differs = not np.allclose(first, again, 0, bound, equal_nan=True)
            if differs:
                raise InputError(_MIXES.format(f" in {name!r}"))


_WARNED: WeakKeyDictionary[Version, Counter[str]] = WeakKeyDictionary()


def score_frame(version: Version, signature: str | None, frame: Any, columns: Columns) -> Arrays:
    """It warns when a column has more gaps or unknown categories than in any frame before."""
    matcher = Matcher(version.bundle, signature, columns, offer=lambda _, x: f"columns={x!r}")
    _, parts, _, tallies = zip(*Scorer(version, matcher).score(Rows.of_frame(frame)), strict=True)
    tally, warned = sum(tallies, Tally()), _WARNED.setdefault(version, Counter())
    if (found := tally.unknown + tally.gaps + tally.unbroken) - warned:
        warned |= found
        logging.getLogger("cellmill").warning("the DataFrame: %s", "; ".join(tally.lines()))
    return {name: joined([part[name] for part in parts]) for name in parts[0]}
