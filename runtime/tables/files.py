"""Scores a table's files into another file, in this process or in several."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...base.errors import ConfigError, InputError
from ...formats.table_files import takes_table
from ..model import Version, open_version
from ..places import Part, Place, lies_in, parts_of, writable
from .feeding import Tally
from .matching import Columns, Matcher
from .reading import Reader
from .rows import as_text
from .scoring import Scored, Scorer
from .workers import side_by_side
from .writing import Batch, writer


@dataclass(frozen=True)
class Request:
    """The flags of `cellmill run`."""

    source: Place
    target: Place
    signature: str | None
    backend: str | None
    keep: tuple[str, ...]
    columns: Columns
    rejects: Place | None
    encoding: str | None
    separator: str | None
    workers: int


class _Result(NamedTuple):
    scores: Batch
    rejects: dict[str, list[Any]]
    tally: Tally
    share: float  # of the table, that ends with this batch


def _rejected(scored: Scored) -> dict[str, list[Any]]:
    """The rows at fault as text, each with its place and, last, the reason."""
    rows, places = scored.rows, sorted(scored.faults)
    columns: dict[str, list[Any]] = {
        name: [*map(as_text, rows.cells(name).take(places).to_pylist())] if places else []
        for name in rows.names
    }
    for name, cells in (
        ("file", [rows.place] * len(places)),
        ("row", [str(rows.numbers[at]) for at in places]),
        ("reason", [scored.faults[at] for at in places]),
    ):
        while name in columns:
            name = f"_{name}"
        columns[name] = cells
    return columns


class _Job:
    """Scores parts. It pickles as the version's folder, which each worker loads once."""

    def __init__(self, version: Version, request: Request) -> None:
        self._version, self._request, rejects = version, request, bool(request.rejects)
        matcher = Matcher(version.bundle, request.signature, request.columns, request.keep)
        self._reader = Reader(matcher.knows, request.encoding, request.separator, rejects)
        self._scorer = Scorer(version, matcher, rejects=rejects)

    def __reduce__(self) -> tuple[object, ...]:
        return _job_of_worker, (self._version.bundle.folder, pickle.dumps(self._request))

    def __call__(self, item: tuple[Part, int, int]) -> Iterator[_Result]:
        part, index, count = item
        for batch, share in self._reader.part(part):
            for scored in self._scorer.score(batch):
                rows, outputs, faults, tally = scored
                names = [rows.require(name, "to keep") for name in self._request.keep]
                # A slice would take its whole batch along to another process.
                kept = {name: pa.concat_arrays([rows.cells(name)]) for name in names}
                is_scored = ~np.isin(np.arange(len(rows)), [*faults]) if faults else None
                rejects = _rejected(scored) if self._request.rejects else {}
                yield _Result(
                    Batch(kept, outputs, is_scored), rejects, tally, (index + share) / count
                )


@cache
def _job_of_worker(folder: Path, pickled: bytes) -> _Job:
    request = pickle.loads(pickled)
    request.source.exists()  # connects now, and not during its first part
    return _Job(open_version(folder, request.backend), request)


def _results(version: Version, request: Request) -> Generator[_Result]:
    def items() -> list[tuple[Part, int, int]]:
        parts = parts_of(request.source)
        return [(part, index, len(parts)) for index, part in enumerate(parts)]

    if request.workers == 1:
        yield from chain.from_iterable(map(_Job(version, request), items()))
    elif any(plan.states for plan in version.bundle.functions.values()):
        raise ConfigError("--workers: the model keeps state, so it needs its rows in order")
    else:
        yield from side_by_side(_Job(version, request), items, request.workers)


def score_table(version: Version, request: Request, progress: Callable[[float], None]) -> Tally:
    """Writes the kept columns and the outputs of each row, in the order of the input."""
    target, rejects = request.target, request.rejects
    for place in filter(None, (target, rejects)):
        if lies_in(place, request.source):
            raise ConfigError(f"{place}: is the input or lies in it. Write somewhere else")
        if not takes_table(place.name, from_table=True) and rejects:
            raise ConfigError(f"{place}: with --rejects, write .csv, .parquet or .jsonl")
    if rejects and lies_in(rejects, target):
        raise ConfigError(f"{rejects}: is the output. Give --rejects another file")
    tally, first = Tally(), ""
    with contextlib.ExitStack() as stack:
        write, *write_rejects = (
            stack.enter_context(writer(stack.enter_context(writable(place))))
            for place in filter(None, (target, rejects))
        )
        kept, names = list[str](), list[str]()  # as the first part has them: a file has one header
        for result in stack.enter_context(contextlib.closing(_results(version, request))):
            kept = kept or [*result.scores.kept]
            renamed = dict(zip(kept, result.scores.kept.values(), strict=True))
            write(result.scores._replace(kept=renamed))
            if rejects:
                *_, reasons = result.rejects.values()
                names, first = names or [*result.rejects], first or "".join(reasons[:1])
                cells = {name: result.rejects.get(name, [None] * len(reasons)) for name in names}
                write_rejects[0](Batch({n: pa.array(x, pa.string()) for n, x in cells.items()}, {}))
            tally += result.tally
            progress(min(result.share, 1))
        if tally.rows and tally.rejected == tally.rows:
            raise InputError(f"{request.source}: no row can be scored. The first: {first}")
    return tally
