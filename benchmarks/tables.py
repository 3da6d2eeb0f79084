"""`cellmill run` from a folder of Parquet parts on S3 back to S3, with one worker and with two.

It needs SeaweedFS's `weed` on the path. `CELLMILL_BENCH_ROWS` replaces the ten million rows.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from .contestants import cellmill_command
from .harness import Bench, Cost, Failure, figure, mebibytes, median_cost, print_table, progress
from .models import generated, mlp_weights

_PARTS = 40
_COLUMNS = 16
_MODELS = ((_COLUMNS, 32, 1), (_COLUMNS, 512, 256, 1))  # the widths of their layers
_SERVICES = ("master", "volume", "filer", "s3")


@contextlib.contextmanager
def _seaweed(folder: Path) -> Iterator[Any]:
    """An S3 server on loopback with the bucket `tables`, which the environment then points to."""
    import s3fs

    if not (weed := shutil.which("weed")):
        raise Failure("this part needs SeaweedFS: conda install -c conda-forge seaweedfs")
    flags = [f"-{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in flags]
        ports = {flag: probe.getsockname()[1] for flag, probe in zip(flags, probes, strict=True)}
    folder.mkdir()
    command = [weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-volume.max=100"]
    command += ["-master.volumeSizeLimitMB=1000", *(f"{f}={port}" for f, port in ports.items())]
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['-s3.port']}",
        "AWS_ACCESS_KEY_ID": "benchmark",
        "AWS_SECRET_ACCESS_KEY": "benchmark",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with mock.patch.dict(os.environ, settings), (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 120
            while not _listens(ports["-s3.port"]):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise Failure(f"SeaweedFS did not start:\n{(folder / 'log').read_text()}")
                time.sleep(0.5)
            store = s3fs.S3FileSystem(use_listings_cache=False)
            store.mkdir("tables")
            yield store
        finally:
            server.kill()
            server.wait()


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def _features(part: int, rows: int) -> Any:
    return np.random.default_rng(part).standard_normal((rows, _COLUMNS), np.float32)


def _upload(store: Any, rows: int) -> None:
    """`all` has every part, and `tenth` the first tenth of them."""
    for part in range(_PARTS):
        columns = {f"x_{at}": values for at, values in enumerate(_features(part, rows).T)}
        table, sink = (
            pa.table({"id": np.arange(rows) + part * rows, **columns}),
            pa.BufferOutputStream(),
        )
        parquet.write_table(table, sink)
        data = sink.getvalue().to_pybytes()
        for folder in ("all", "tenth") if part < _PARTS // 10 else ("all",):
            store.pipe_file(f"tables/{folder}/part-{part:05}.snappy.parquet", data)


def _check(store: Any, widths: tuple[int, ...], parts: int, rows: int) -> None:
    """All ids are there in order, and the first rows of each part have NumPy's scores."""
    table = parquet.read_table(pa.BufferReader(store.cat_file("tables/scores.parquet")))
    store.rm_file("tables/scores.parquet")
    x = np.concatenate([_features(part, 100) for part in range(parts)])
    *hidden, last = mlp_weights(*widths)
    for kernel in hidden:
        x = np.maximum(x @ kernel, 0)
    if not np.array_equal(table["id"].to_numpy(), np.arange(parts * rows)):
        raise Failure("rows are missing or out of order")
    found = table["y"].to_numpy().reshape(parts, rows)[:, :100]
    if not np.allclose(found.reshape(-1, 1), 1 / (1 + np.exp(-x @ last)), atol=1e-5):
        raise Failure("the scores differ from NumPy's")


def run(bench: Bench) -> None:
    rows = int(os.environ.get("CELLMILL_BENCH_ROWS", 10_000_000)) // _PARTS
    names = ["-".join(map(str, ("mlp", *widths))) for widths in _MODELS]
    sources, table = generated(bench, *names), []
    cases = {("tenth", 1): _PARTS // 10, ("all", 1): _PARTS, ("all", 2): _PARTS}
    with _seaweed(bench.scratch / "seaweed") as store:
        progress(f"uploading {rows * _PARTS:,} rows")
        _upload(store, rows)
        for name, source, widths in zip(names, sources, _MODELS, strict=True):
            bundle = bench.scratch / name
            options = ["--xla", "none", "--set", "verify.tensorflow=false"]
            bench.cost(cellmill_command(source, bundle, *options), installed=False)
            command = [sys.executable, "-m", "cellmill.cli.main", "run", str(bundle), "--keep=id"]
            command += ["--output=s3://tables/scores.parquet"]
            costs: dict[tuple[str, int], list[Cost]] = {case: [] for case in cases}
            for _ in range(min(bench.rounds, 3)):
                for (folder, workers), parts in cases.items():
                    flags = [f"--input=s3://tables/{folder}", f"--workers={workers}"]
                    cost = bench.cost([*command, *flags], installed=False, private=True)
                    costs[folder, workers].append(cost)
                    _check(store, widths, parts, rows)
            tenth, one, two = map(median_cost, costs.values())
            table += [
                [
                    f"`{name}`",
                    f"{parts * rows:,}",
                    str(workers),
                    figure(c.wall),
                    figure(c.cpu),
                    mebibytes(c.private),
                ]
                for ((_, workers), parts), c in zip(cases.items(), (tenth, one, two), strict=True)
            ]
            gain, growth = one.wall / two.wall, one.private / tenth.private
            bench.judge(f"Two workers, `{name}`", "1.6 times one", figure(gain), gain >= 1.6)
            bench.judge(f"Memory, `{name}`", "1.25 times a tenth's", figure(growth), growth <= 1.25)
    header = ["Model", "Rows", "Workers", "Seconds", "CPU seconds", "Peak of all processes, MiB"]
    print_table("Parquet parts on S3 to a Parquet file on S3", header, table)
