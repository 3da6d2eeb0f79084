"""Scores a table's files into another file, in this process or in several."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...base.errors import CellmillError, ConfigError, InputError
from ...formats.table_files import takes_table
from ..model import Version, open_version
from ..places import Part, Place, lies_in, parts_of, writable
from .feeding import Tally
from .matching import Columns, Matcher
from .reading import Reader
from .rows import as_text
from .scoring import Scored, Scorer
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
    rejects: dict[str, list[str | None]]
    tally: Tally
    share: float  # of its part, that ends with this batch


def _rejected(scored: Scored) -> dict[str, list[str | None]]:
    """The rows at fault as text, each with its place and the reason."""
    rows, places = scored.rows, sorted(scored.faults)
    columns: dict[str, list[str | None]] = {
        name: [*map(as_text, rows.cells(name).take(places).to_pylist())] if places else []
        for name in rows.names
    }
    own = {
        "file": [rows.place] * len(places),
        "row": [str(rows.numbers[at]) for at in places],
        "reason": [scored.faults[at] for at in places],
    }
    for name, cells in own.items():
        columns[
            next(n for i in range(len(columns) + 1) if (n := "_" * i + name) not in columns)
        ] = [*cells]
    return columns


def _score_parts(version: Version, request: Request, parts: list[Part]) -> Iterator[_Result]:
    matcher = Matcher(version.bundle, request.signature, request.columns, request.keep)
    reader = Reader(matcher.knows, request.encoding, request.separator, bool(request.rejects))
    scorer = Scorer(version, matcher, rejects=bool(request.rejects))
    for index, part in enumerate(parts):
        for batch, share in reader.part(part):
            for scored in scorer.score([batch]):
                rows, outputs, faults = scored
                # A slice would take its whole batch along to another process.
                kept = {
                    name: pa.concat_arrays([rows.cells(name)])
                    for name in (rows.require(each, "to keep") for each in request.keep)
                }
                is_scored = ~np.isin(np.arange(len(rows)), [*faults]) if faults else None
                rejects = _rejected(scored) if request.rejects else {}
                tally, scorer.tally = scorer.tally, Tally()
                yield _Result(
                    Batch(kept, outputs, is_scored), rejects, tally, (index + share) / len(parts)
                )


@cache
def _worker_version(folder: Path, backend: str | None) -> Version:
    """Loads the model in a worker, and has the worker end if the command is killed."""

    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    return open_version(folder, backend)


def _spool(folder: Path, request: Request, part: Part, spool: Path) -> Path:
    with spool.open("wb") as file:
        for result in _score_parts(_worker_version(folder, request.backend), request, [part]):
            pickle.dump(result, file, protocol=5)
    return spool


def _side_by_side(version: Version, request: Request, parts: list[Part]) -> Iterator[_Result]:
    """Workers leave each part's results in a scratch file, and are at most a few parts ahead."""
    if any(plan.states for plan in version.bundle.functions.values()):
        raise ConfigError("--workers: the model keeps state, so it needs its rows in order")
    folder, count = version.bundle.folder, min(request.workers, len(parts))
    context = multiprocessing.get_context("spawn")  # Arrow and fsspec have threads, so no fork
    with tempfile.TemporaryDirectory(prefix="cellmill-") as scratch:
        pool = ProcessPoolExecutor(count, context, _worker_version, (folder, request.backend))
        tasks = (
            pool.submit(_spool, folder, request, part, Path(scratch, str(at)))
            for at, part in enumerate(parts)
        )
        try:
            ahead = deque(islice(tasks, 2 * count))
            for index in range(len(parts)):
                spool = ahead.popleft().result()
                ahead.extend(islice(tasks, 1))
                with spool.open("rb") as file:
                    while file.peek(1):
                        result = pickle.load(file)
                        yield result._replace(share=(index + result.share) / len(parts))
                spool.unlink()
        except BrokenExecutor as cause:
            raise CellmillError("a worker was killed. If memory ran out, use fewer") from cause
        finally:
            pool.shutdown(cancel_futures=True)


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
    parts, tally, first = parts_of(request.source), Tally(), ""
    score = _side_by_side if min(request.workers, len(parts)) > 1 else _score_parts
    with contextlib.ExitStack() as stack:
        write, *write_rejects = (
            stack.enter_context(writer(stack.enter_context(writable(place))))
            for place in filter(None, (target, rejects))
        )
        kept, names = list[str](), list[str]()  # as the first part has them: a file has one header
        for result in stack.enter_context(contextlib.closing(score(version, request, parts))):
            kept = kept or [*result.scores.kept]
            write(
                result.scores._replace(
                    kept=dict(zip(kept, result.scores.kept.values(), strict=True))
                )
            )
            if rejects:
                *_, reasons = result.rejects.values()
                names, first = names or [*result.rejects], first or "".join(reasons[:1])
                cells = [result.rejects.get(name, [None] * len(reasons)) for name in names]
                write_rejects[0](
                    Batch(
                        {n: pa.array(x, pa.string()) for n, x in zip(names, cells, strict=True)}, {}
                    )
                )
            tally.add(result.tally)
            progress(min(result.share, 1))
        if tally.rows and tally.rejected == tally.rows:
            raise InputError(f"{request.source}: no row can be scored. The first: {first}")
    return tally
