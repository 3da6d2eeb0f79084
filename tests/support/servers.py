"""Runs `cellmill serve` on loopback, and talks to it."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time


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

    def metric(self, name):
        """The sum of the series that start in this way."""
        lines = self.send("/monitoring/prometheus/metrics")[1].decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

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
        process = subprocess.Popen(list(map(str, command)), stderr=file, env=environment)
    server = Server(process, port, grpc_port, log)
    try:
        eventually(lambda: process.poll() is not None or server.listens())
        assert process.poll() is None, log.read_text()
        yield server
    finally:
        process.kill()
        process.wait()
    assert "Traceback" not in log.read_text(), log.read_text()
