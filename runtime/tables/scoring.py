"""Calls a model on a table's rows, in batches of a size that it takes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from ...base.errors import InputError
from ...graph import dtypes
from ...graph.dtypes import Array
from ..model import Version
from .feeding import Feeder
from .rows import Rows

_ROWS_PER_CALL = 1024

Arrays = dict[str, Array]


class Scorer:
    """Gives each row its outputs, whatever batch size the model was exported with."""

    def __init__(
        self, version: Version, signature: str | None, first: Rows, reserved: Collection[str] = ()
    ) -> None:
        name = version.resolve(signature)
        self._feeder, self._caller = (
            Feeder(version.bundle, name, first, reserved),
            version.callers[name],
        )

    def outputs(self, rows: Rows) -> Arrays:
        plan, inputs = self._feeder.plan, self._feeder.inputs(rows)
        if not len(rows):
            return {
                name: np.empty(
                    (0, *(n if isinstance(n, int) else 1 for n in v.shape[1:])),
                    dtypes.to_numpy(v.dtype),
                )
                for name, v in plan.outputs.items()
            }
        leading = [plan.inputs[name].shape[0] if plan.inputs[name].shape else 1 for name in inputs]
        fixed = next((size for size in leading if isinstance(size, int)), None)
        step = fixed or _ROWS_PER_CALL
        parts = [
            self._call(
                rows, start, {name: x[start : start + step] for name, x in inputs.items()}, fixed
            )
            for start in range(0, len(rows), step)
        ]
        try:
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        except ValueError as cause:
            raise InputError(f"{rows.place}: an output's size varies between rows") from cause

    def _call(self, rows: Rows, start: int, inputs: Arrays, fixed: int | None) -> Arrays:
        plan, count = self._feeder.plan, len(next(iter(inputs.values())))
        size = count if plan.states else fixed or count  # padding would change the state
        given = {
            name: x[np.arange(size) % count] if size > count else x for name, x in inputs.items()
        }
        try:
            outputs = self._caller.run(
                {name: x if plan.inputs[name].shape else x[0, ...] for name, x in given.items()}
            )
        except InputError as error:
            for index in range(count if count > 1 and not plan.states else 0):  # which row is it?
                one = {name: x[index : index + 1] for name, x in inputs.items()}
                self._call(rows, start + index, one, fixed)
            first, last = rows.numbers[[start, start + count - 1]]
            where = f"row {first}" if count == 1 else f"rows {first} to {last}"
            raise InputError(f"{rows.place}: {where}: {error}") from error
        for name, array in outputs.items():
            if fixed == 1 and plan.outputs[name].shape[:1] != (1,):
                array = array[None]
            if array.shape[:1] != (size,):
                raise InputError(
                    f"the output {name!r} has the shape {list(array.shape)} for {size} rows, so "
                    "it cannot be a column. Use .npz files, or leave it out with source.outputs"
                )
            outputs[name] = array[:count]
        return outputs


def score_rows(
    version: Version, signature: str | None, batches: Iterable[Rows], reserved: Collection[str] = ()
) -> Iterator[tuple[Rows, Arrays]]:
    """Each batch with its outputs. An empty batch comes only from a table with no rows."""
    scorer, columns = None, None
    for rows in batches:
        if scorer is None or len(rows):
            # In JSON Lines, a column may first appear in a later batch.
            if scorer is None or rows.names != columns:
                names = [rows.require(name, "as asked") for name in reserved]
                scorer, columns = Scorer(version, signature, rows, names), rows.names
            yield rows, scorer.outputs(rows)


def score_frame(version: Version, signature: str | None, frame: Any) -> Arrays:
    rows = Rows.of_frame(frame)
    return Scorer(version, signature, rows).outputs(rows)
