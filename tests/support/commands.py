"""Ways to run cellmill's commands and other programs, in this process or in their own."""

import contextlib
import importlib
import json
import multiprocessing
import os
import pkgutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from click.testing import CliRunner

from cellmill.cli.main import main


def invoke(*arguments, code=0):
    """Runs `cellmill` in this process."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def run(*command, **options):
    """The standard output of a program that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def modules_after(script, **options):
    """The modules that a new interpreter holds once it has run a script."""
    listing = f"{script}\nimport sys\nprint(*sys.modules)"
    return set(run(sys.executable, "-c", listing, **options).split())


def start(module, *arguments, cwd=None, path=(), **variables):
    """Starts `python -m module`, with `path` in front of PYTHONPATH."""
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # compiling would triple each start-up
    folders = [*map(str, path), os.environ.get("PYTHONPATH", "")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        cwd=cwd,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def finish(process, code=0, given=b""):
    """Gives a process its input, waits for it, and checks its exit code unless `code` is None."""
    try:
        out, errors = (data.decode() for data in process.communicate(given, timeout=300))
    finally:
        process.kill()
    assert code in (None, process.returncode), out + errors
    return subprocess.CompletedProcess(process.args, process.returncode, out, errors)


def start_cellmill(*arguments, **options):
    return start("cellmill.cli.main", *arguments, **options)


def cellmill(*arguments, code=0, given=b"", **options):
    return finish(start_cellmill(*arguments, **options), code, given)


def luigi(*arguments, code=0, **options):
    return finish(start("luigi", *arguments, "--local-scheduler", **options), code)


def results(finished):
    return [json.loads(line) for line in finished.stdout.splitlines()]


def warm_processes():
    """A multiprocessing context whose processes start with the whole pipeline imported."""
    context = multiprocessing.get_context("forkserver")
    modules = ["pytest", "cellmill.pipeline.api", "cellmill.pipeline.report"]
    for name in ("formats", "graph", "backends.myelin", "runtime", "stages", "specs.transformers"):
        package = importlib.import_module(f"cellmill.{name}")
        found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        modules += [module.name for module in found if "tensorflow" not in module.name]
    context.set_forkserver_preload(modules)
    return context


@contextlib.contextmanager
def server(command, log: Path):
    """Runs `command(port)` as a server on loopback, and gives its URL once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with log.open("w") as file:
        process = subprocess.Popen(command(str(port)), stdout=file, stderr=file, cwd=log.parent)
    try:
        _wait_until(lambda: process.poll() is not None or _listens(port))
        assert process.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def _wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
