"""`--workers`, and stopping under load."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from commands import invoke
from flat_models import convert_model, dense_formula, dense_model, dense_weights
from servers import eventually, serving

from cellmill.protos import open_inference_pb2, serving_pb2

pytestmark = pytest.mark.exhaustive

X = np.float32([[0.1, 0.2, 0.3, -0.1, -0.2, 0.0]])
EXPECTED = {version: dense_formula(dense_weights(version), X).ravel() for version in (1, 2)}
TENSOR = {"name": "x", "datatype": "FP32", "shape": X.shape}


def _version_of(y):
    (version,) = [n for n, expected in EXPECTED.items() if np.allclose(y, expected, atol=1e-5)]
    return version


def _post(connection, path, document):
    connection.request("POST", path, json.dumps(document))
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return json.load(response)


def _tf_rest(connection):
    return _post(connection, "/v1/models/out:predict", {"instances": X.tolist()})["predictions"]


def _open_rest(connection):
    document = {"inputs": [{**TENSOR, "data": X.tolist()}]}
    return _post(connection, "/v2/models/out/infer", document)["outputs"][0]["data"]


def _tf_grpc(channel):
    x = {"dtype": 1, "tensor_shape": {"dim": [{"size": 1}, {"size": 6}]}, "float_val": X.ravel()}
    request = serving_pb2.PredictRequest(model_spec={"name": "out"}, inputs={"x": x})
    call = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
    return (
        serving_pb2.PredictResponse.FromString(call(request.SerializeToString()))
        .outputs["y"]
        .float_val
    )


def _open_grpc(channel):
    request = open_inference_pb2.InferRequest(
        model_name="out", inputs=[TENSOR], raw_input_contents=[X.tobytes()]
    )
    call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
    answer = open_inference_pb2.InferResponse.FromString(call(request.SerializeToString()))
    return np.frombuffer(answer.raw_output_contents[0], "f")


class Load:
    """Clients of every protocol. Each sends when it has its answer, until the port is closed."""

    def __init__(self, server):
        self.server, self.done = server, threading.Event()
        self.answers, self.failures = [], []  # (sent, answered, version) and (sent, error)
        self.asks = [_tf_rest, _open_rest, _tf_grpc, _open_grpc] * 3

    def client(self, number):
        ask = self.asks[number]
        connect = self.server.channel if "grpc" in ask.__name__ else self.server.connect
        while not self.done.is_set():
            try:
                with connect() as link:
                    while not self.done.is_set():
                        sent = time.monotonic()
                        y = ask(link)
                        self.answers.append((sent, time.monotonic(), _version_of(y)))
            except (OSError, http.client.HTTPException, grpc.RpcError) as error:
                if "Connection refused" in str(error):  # so nothing was sent
                    return
                self.failures.append((sent, error))

    @contextlib.contextmanager
    def running(self):
        with ThreadPoolExecutor(len(self.asks)) as pool:
            self.clients = [pool.submit(self.client, n) for n in range(len(self.asks))]
            try:
                yield
            finally:
                self.done.set()
        for client in self.clients:
            client.result()

    def see(self, version):
        """Waits for many answers by a version."""
        start = len(self.answers)
        eventually(lambda: [v for *_, v in self.answers[start:][-300:]] == [version] * 300)
        assert not any(client.done() for client in self.clients)

    def outlast_the_server(self):
        self.server.process.terminate()
        assert self.server.process.wait(240) == 0
        eventually(lambda: all(client.done() for client in self.clients))


def _publish(out, seed):
    convert_model(dense_model(out.parent / f"model{seed}", dense_weights(seed)), out)


def _is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    return False


def _open_files(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def test_only_requests_inside_a_killed_worker_fail(tmp_path, out):
    _publish(out, 1)
    _publish(out, 2)
    shutil.move(out / "versions" / "2", tmp_path / "next")
    (out / "CURRENT").write_text("1")
    with serving(tmp_path, out, "--workers=2", "--file_system_poll_wait_seconds=0.05") as server:
        load = Load(server)
        with load.running():
            load.see(1)
            shutil.move(tmp_path / "next", out / "versions" / "2")
            (tmp_path / "CURRENT").write_text("2")
            (tmp_path / "CURRENT").replace(out / "CURRENT")
            load.see(2)
            # No request that was sent after an answer by the new version got the old one.
            switched = min(answered for _, answered, version in load.answers if version == 2)
            assert max(sent for sent, _, version in load.answers if version == 1) < switched
            invoke("rollback", out)
            load.see(1)
            assert load.failures == []

            counted = len(load.answers)
            assert server.metric("cellmill_requests_total", status="OK") >= counted
            for pid in server.workers():
                assert "versions/1/ArrayVariableStoreData" in Path(f"/proc/{pid}/maps").read_text()
            for killed in (0, 1):  # after the second, only replacements answer
                os.kill(pid := server.workers()[killed], signal.SIGKILL)
                eventually(lambda pid=pid: not os.path.exists(f"/proc/{pid}"))
                gone = time.monotonic()
                eventually(lambda killed=killed: len(server.workers()) == 3 + killed)
                load.see(1)
                assert [error for sent, error in load.failures if sent > gone] == []
                assert server.metric("cellmill_requests_total", status="OK") >= counted
                load.failures.clear()
            load.outlast_the_server()
        assert load.failures == []
        assert not any(map(_is_running, server.workers()))


def test_sigterm_fails_no_request_of_one_process(tmp_path, out):
    _publish(out, 1)
    with serving(tmp_path, out) as server, server.channel() as channel:
        watched = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        assert next(watched) == b"\x08\x01"  # SERVING
        load = Load(server)
        with load.running():
            load.see(1)
            load.outlast_the_server()
        assert (load.failures, list(watched)) == ([], [b"\x08\x02"])


def test_a_stopping_server_meets_the_deadlines_of_calls_that_keep_coming(tmp_path, encoder):
    """Such a client is never quiet, so the server holds its replies for as long as it may."""
    with serving(tmp_path, encoder) as server, server.channel() as channel:
        call, calls = channel.unary_unary("/inference.GRPCInferenceService/ServerMetadata"), []
        call(b"")
        server.process.terminate()
        while server.process.poll() is None:
            calls.append(call.future(b"", timeout=1.5))
            time.sleep(0.02)
        codes = Counter(each.code().name for each in calls)
        assert codes["OK"] and not codes["DEADLINE_EXCEEDED"]


def test_workers_convert_once_and_count_together_and_end_with_their_supervisor(tmp_path):
    dense_model(tmp_path / "out" / "1", dense_weights(1))
    with serving(tmp_path, tmp_path / "out", "--workers=3") as server:
        before = list(map(_open_files, server.workers()))
        with contextlib.ExitStack() as stack:
            for _ in range(90):
                assert _version_of(_tf_rest(stack.enter_context(server.connect()))) == 1
            assert np.subtract(list(map(_open_files, server.workers())), before).min() > 5
        assert server.log.read_text().count("converting version") == 1
        assert server.metric("cellmill_requests_total", version=1) == 90
        assert server.send("/metrics")[1].count(b"process_cpu_seconds_total{") == 4
        server.process.kill()
        eventually(lambda: not any(map(_is_running, server.workers())))
