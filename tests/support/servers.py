"""Runs `cellmill serve` on loopback, and talks to it."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path


def free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def eventually(condition):
    """Waits for a true result. The limit only ends a test that would hang."""
    deadline = time.monotonic() + 240
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, process, port, grpc_port, log):
        self.process, self.port, self.log = process, port, log
        self.target = f"127.0.0.1:{grpc_port}"

    def channel(self, credentials=None):
        """A gRPC channel with a connection of its own."""
        import grpc

        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        if credentials is None:
            return grpc.insecure_channel(self.target, options)
        return grpc.secure_channel(self.target, credentials, options)

    def workers(self):
        """The process ids that the log has announced, oldest first."""
        return list(map(int, re.findall(r"worker \d+ is process (\d+)", self.log.read_text())))

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=240))

    def send(self, path, body=None, headers=()):
        """The status and the bytes of the answer. With a body it is a POST."""
        with self.connect() as connection:
            connection.request("GET" if body is None else "POST", path, body, dict(headers))
            response = connection.getresponse()
            return response.status, response.read()

    def ask(self, path, document=None, status=200):
        body = json.dumps(document) if isinstance(document, dict) else document
        actual, answer = self.send(f"/v1/models/{path}", body)
        assert actual == status, answer
        return json.loads(answer)

    def states(self, model):
        return {int(v["version"]): v["state"] for v in self.ask(model)["model_version_status"]}

    def metric(self, name, **labels):
        """The sum of the series that start in this way, and have these labels."""
        lines = self.send("/monitoring/prometheus/metrics")[1].decode().splitlines()
        parts = [f'{key}="{value}"' for key, value in labels.items()]
        lines = [line for line in lines if line.startswith(name) and all(p in line for p in parts)]
        return sum(float(line.split()[-1]) for line in lines)

    def listens(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0


@contextlib.contextmanager
def serving(folder, *arguments, python=()):
    """A server with its log and its cache in `folder`. `python` holds the interpreter's flags."""
    (port, grpc_port), log = free_ports(2), folder / "server.log"
    environment = {**os.environ, "CELLMILL_CACHE": str(folder / "cache")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, *python, "-P", "-m", "cellmill.cli.main", "serve", *arguments]
    command += [f"--rest_api_port={port}", f"--port={grpc_port}"]
    with log.open("w") as file:
        process = subprocess.Popen(
            list(map(str, command)), stderr=file, env=environment, process_group=0
        )
    server = Server(process, port, grpc_port, log)
    try:
        eventually(lambda: process.poll() is not None or server.listens())
        assert process.poll() is None, log.read_text()
        yield server
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with its workers
        process.wait()
    assert "Traceback" not in log.read_text(), log.read_text()
