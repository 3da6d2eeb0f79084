"""`cellmill serve` under load from another process: its request rate, and its memory."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from ..contestants import bundle_of
from ..harness import (
    ROOT,
    Bench,
    Command,
    Failure,
    check_outputs,
    figure,
    mebibytes,
    micros,
    print_table,
    progress,
)

CLIENTS = 64
REQUESTS, VERSIONS = 1_000_000, 300
_ROUND_SECONDS = 0.7
_WAIT_SECONDS = 300
_PATH = "/v1/models/m"
_MLP = "k3_mlp_v1"
_CELLMILL: Command = [sys.executable, "-P", "-m", "cellmill.cli.main"]
# So many products of two 256 by 256 matrices take about 10 ms, and fit in a core's cache.
_PRODUCTS, _SIDE = 28, 256


class Question(NamedTuple):
    """A request for one row, with TensorFlow's answer."""

    body: str
    expected: Any


class Server(NamedTuple):
    process: subprocess.Popen[bytes]
    port: int

    def ask(self, path: str, body: str | None = None) -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=_WAIT_SECONDS)
        with contextlib.closing(connection):
            connection.request("POST" if body else "GET", path, body)
            return json.load(connection.getresponse())

    def check(self, what: str, question: Question) -> None:
        answer = self.ask(f"{_PATH}:predict", question.body)
        if "predictions" not in answer:
            raise Failure(f"{what}: {answer}")
        check_outputs(what, answer, {"predictions": question.expected})

    def cpu_seconds(self) -> float:
        """With its workers'."""
        ticks, ours = 0, str(self.process.pid)
        for file in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                fields = file.read_text().rpartition(")")[2].split()
                if ours in (file.parent.name, fields[1]):
                    ticks += int(fields[11]) + int(fields[12])
        return ticks / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGESIZE")

    def start_load(
        self, body: str, count: int, seconds: float, clients: int = CLIENTS
    ) -> subprocess.Popen[bytes]:
        numbers = map(str, (self.port, clients, count, seconds))
        script = Path(__file__).with_name("load.py")
        command = [sys.executable, str(script), *numbers, f"{_PATH}:predict", body]
        return subprocess.Popen(command, stdout=subprocess.PIPE)


def _answered(load: subprocess.Popen[bytes]) -> tuple[int, float]:
    """The number of answers, and the seconds that they took."""
    out = load.communicate()[0]
    if load.returncode:
        raise Failure("a request under load failed")
    count, seconds = json.loads(out)
    return count, seconds


def _question(folder: Path) -> Question:
    with np.load(min((folder / "cases").glob("serving_default.*.npz"))) as case:
        row = {key[3:]: x[0].tolist() for key, x in case.items() if key.startswith("in/")}
        (expected,) = (x[:1] for key, x in case.items() if key.startswith("out/"))
    instance = row if len(row) > 1 else next(iter(row.values()))
    return Question(json.dumps({"instances": [instance]}), expected)


@contextlib.contextmanager
def _running(bench: Bench, command: Command) -> Iterator[Server]:
    """Runs a server that takes its port as the last argument."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log, deadline = bench.scratch / f"server-{port}.log", time.monotonic() + _WAIT_SECONDS
    with log.open("w") as file:
        process = subprocess.Popen([*command, str(port)], stdout=file, stderr=file, cwd=ROOT)
    try:
        while True:
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if process.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"a server did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)
        yield Server(process, port)
    finally:
        process.kill()  # its workers then stop too
        process.wait()


def _ours(location: str | Path, *flags: str, program: Command = _CELLMILL) -> Command:
    return [*program, "serve", location, "--model_name=m", "--port=0", *flags, "--rest_api_port"]


def _peer(*arguments: str | Path) -> Command:
    return [sys.executable, "-P", Path(__file__).with_name("peers.py"), *arguments]


def _race(
    bench: Bench,
    title: str,
    commands: Mapping[str, Command],
    question: Question,
    clients: int = CLIENTS,
    seconds: float = _ROUND_SECONDS,
) -> list[float]:
    """Median requests a second; with `cpu_time`, a second of the server's CPU time."""
    walls: dict[str, list[float]] = {name: [] for name in commands}
    cpus: dict[str, list[float]] = {name: [] for name in commands}
    with contextlib.ExitStack() as stack:
        servers = {name: stack.enter_context(_running(bench, c)) for name, c in commands.items()}
        for name, server in servers.items():
            if "empty" not in commands[name]:
                server.check(name, question)
            _answered(server.start_load(question.body, 10 * clients, seconds, clients))
        for _ in range(bench.rounds):
            for name, server in servers.items():
                before = server.cpu_seconds()
                count, wall = _answered(
                    server.start_load(question.body, REQUESTS, seconds, clients)
                )
                walls[name].append(wall / count)
                cpus[name].append((server.cpu_seconds() - before) / count)
    rows = [
        [name, figure(1 / median(walls[name])), micros(median(cpus[name]))] for name in commands
    ]
    header = ["Server", "Requests a second", "CPU time for each, µs"]
    print_table(f"Serving {title} to {clients} clients", header, rows)
    return [1 / median(times) for times in (cpus if bench.cpu_time else walls).values()]


def run_rates(bench: Bench) -> None:
    mlp = bench.shared / "models" / "zoo" / _MLP
    bundle = bundle_of(bench, _MLP, mlp / "model")
    commands = {
        "cellmill": _ours(bundle),
        "An empty handler on uvicorn": _peer("empty"),
        "cellmill, reading each request alone": _ours(bundle, program=_peer("ungathered")),
    }
    if bench.tensorflow:
        commands["FastAPI and TensorFlow"] = _peer("tensorflow", mlp / "model")
    ours, empty, _, *theirs = _race(bench, f"`{_MLP}`", commands, _question(mlp))
    share = ours / empty
    bench.judge(
        "Serving a small MLP", "60% of an empty handler's rate", f"{share:.0%}", share >= 0.6
    )
    for ratio in (ours / rate for rate in theirs):
        goal = "5 times FastAPI and TensorFlow's rate"
        bench.judge("Serving a small MLP", goal, figure(ratio), ratio >= 5)

    dlrm = bench.cache / "large" / "dlrm"
    if not any(dlrm.glob("cases/*.npz")):
        progress("generating dlrm")
        maker = bench.shared / "models" / "make_large.py"
        bench.cost([sys.executable, maker, dlrm.parent, dlrm.name], installed=False)
    bundle = bundle_of(bench, "dlrm", dlrm / "model")
    commands = {"Batching": _ours(bundle), "No batching": _ours(bundle, "--enable_batching=false")}
    batched, single = _race(bench, "`dlrm`", commands, _question(dlrm))
    ratio = batched / single
    bench.judge("Serving `dlrm`", "batching doubles the rate", figure(ratio), ratio >= 2)


def _slow_model(folder: Path) -> Path:
    """The mean of x times a power of a matrix whose rows sum to 1, which is x / `_SIDE`."""
    import onnx.parser

    steps = "".join(f"h{n + 1} = MatMul(h{n}, w)\n" for n in range(_PRODUCTS))
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        slow (float[n, 1, 1] x) => (float[n] y) {{
            h0 = Mul(x, w)
            {steps}
            y = ReduceMean<axes = [1, 2], keepdims = 0>(h{_PRODUCTS})
        }}""")
    matrix = np.random.default_rng(0).dirichlet(np.ones(_SIDE), _SIDE).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(matrix, "w"))
    onnx.save(model, folder / "slow.onnx")
    return folder / "slow.onnx"


def run_workers(bench: Bench) -> None:
    """The ratio needs two idle cores, and means nothing with `cpu_time`."""
    bundle = bundle_of(bench, "slow", _slow_model(bench.scratch))
    commands = {
        "`--workers 1`": _ours(bundle, "--workers=1"),
        "`--workers 2`": _ours(bundle, "--workers=2"),
        "One process, with a thread for each core": _ours(bundle),
    }
    question = Question(json.dumps({"instances": [[[_SIDE]]]}), np.float32([1]))
    one, two, _ = _race(bench, "a model of about 10 ms", commands, question, 16, 2)
    bench.judge("Two workers", "1.7 times one's rate", figure(two / one), two / one >= 1.7)


def _publish_copy(bundle: str, output: Path, number: int) -> None:
    """The server loads a copy as it would any version, and no conversion takes its cores."""
    shutil.copytree(bundle, output / "versions" / str(number))
    (output / "next").write_text(str(number))
    (output / "next").replace(output / "CURRENT")


def _await_version(server: Server, number: int) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while server.ask(f"{_PATH}/metadata")["model_spec"]["version"] != str(number):
        if time.monotonic() > deadline:
            raise Failure(f"version {number} was not served")
        time.sleep(0.02)


def run_memory(bench: Bench, requests: int = REQUESTS, versions: int = VERSIONS) -> None:
    """Versions change while the requests come. The first tenth is the warm-up."""
    mlp, output = bench.shared / "models" / "zoo" / _MLP, bench.scratch / "versions"
    bundle, question = bundle_of(bench, _MLP, mlp / "model"), _question(mlp)
    rows, sizes, number, answered = [], [], 1, 0
    _publish_copy(bundle, output, number)
    with _running(bench, _ours(output, "--file_system_poll_wait_seconds=0.02")) as server:
        for _ in range(10):
            with server.start_load(question.body, requests // 10, _WAIT_SECONDS) as load:
                for _ in range(versions // 10):
                    _publish_copy(bundle, output, number := number + 1)
                    _await_version(server, number)
                    shutil.rmtree(output / "versions" / str(number - 1))
                answered += _answered(load)[0]
            server.check("cellmill", question)
            sizes.append(server.resident_bytes())
            rows.append([f"{answered:,}", str(number - 1), mebibytes(sizes[-1])])
    print_table("The server's memory", ["Requests", "New versions", "Resident, MiB"], rows)
    growth = sizes[-1] / sizes[0] - 1
    work = f"Memory over {answered:,} requests and {number - 1} versions"
    bench.judge(work, "grows by under 5%", f"{growth:.1%}", growth < 0.05)
