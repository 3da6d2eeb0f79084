"""The command: its flags, overload, and stopping."""

import contextlib
import itertools
import json
import shutil
import socket
import struct
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from commands import cellmill, invoke
from servers import eventually, free_ports, serving
from shared_data import DENSE

from cellmill.protos.serving_pb2 import PredictRequest, PredictResponse
from cellmill.serving.config import Settings
from cellmill.serving.errors import RequestError
from cellmill.serving.transport.admission import Admission

PREDICT = "/tensorflow.serving.PredictionService/Predict"
ENDLESS = {"signature_name": "slow", "inputs": 2**31 - 1}
# The flags of `tensorflow_model_server`, less the ports, --version, and three that need a path.
TF_FLAGS = """
    --rest_api_num_threads=4 --rest_api_timeout_in_ms=60000 --rest_api_enable_cors_support
    --enable_batching=true --allow_version_labels_for_unavailable_models=true
    --batching_parameters_file=b.txt --enable_per_model_batching_parameters --num_load_threads=2
    --model_config_file_poll_wait_seconds=0 --num_unload_threads=2 --max_num_load_retries=5
    --load_retry_interval_micros=-1 --file_system_poll_wait_seconds=1
    --flush_filesystem_caches=false --tensorflow_session_parallelism=0
    --tensorflow_session_config_file=s.txt --tensorflow_intra_op_parallelism=4
    --tensorflow_inter_op_parallelism=4 --use_alts_credentials=false --ssl_config_file=
    --platform_config_file=p.txt --per_process_gpu_memory_fraction=0.5 --saved_model_tags=serve
    --grpc_max_threads=8
    --grpc_channel_arguments=grpc.max_connection_age_ms=200000,grpc.primary_user_agent=a
    --enable_model_warmup=false --num_request_iterations_for_warmup=1
    --remove_unused_fields_from_bundle_metagraph --prefer_tflite_model=false
    --num_tflite_pools=1 --num_tflite_interpreters_per_pool=1
    --enable_signature_method_name_check=0 --xla_cpu_compilation_enabled=true
    --xla_gpu_compilation_enabled=false --enable_profiler=False
    --thread_pool_factory_config_file=t.txt --mixed_precision=bfloat16 --skip_initialize_tpu
    --enable_grpc_healthcheck_service --enable_serialization_as_tensor_content
    --model_name=unused --model_base_path=/models/unused
"""


def _grpc_request(signature, name, **tensor):
    spec = {"name": "kinds", "signature_name": signature}
    return PredictRequest(model_spec=spec, inputs={name: tensor}).SerializeToString()


@pytest.mark.exhaustive
def test_tensorflow_servings_flags_are_taken(kinds, tmp_path):
    (tmp_path / "models").write_text(
        f"model_config_list {{ config {{ name: 'kinds' base_path: '{kinds}' }} }}"
    )
    (tmp_path / "monitoring").write_text("prometheus_config { enable: true path: '/figures' }")
    with tempfile.TemporaryDirectory() as short:  # a socket's path has about 100 bytes
        flags = [f"--model_config_file={tmp_path}/models", f"--grpc_socket_path={short}/s"]
        flags += [f"--monitoring_config_file={tmp_path}/monitoring", *TF_FLAGS.split()]
        assert len({flag.partition("=")[0] for flag in flags}) + 3 == 48
        with serving(tmp_path, *flags, "--log_format=json") as server:
            with grpc.insecure_channel(f"unix:{short}/s") as channel:
                request = _grpc_request("", "x", dtype=1, float_val=[2])
                answer = PredictResponse.FromString(channel.unary_unary(PREDICT)(request))
            assert answer.outputs["y"].tensor_content == struct.pack("<f", 3)
            assert b"cellmill_model_version" in server.send("/figures")[1]
            with server.connect() as connection:
                connection.request("OPTIONS", "/v1/models/kinds:predict")
                response = connection.getresponse()
                assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (
                    200,
                    "*",
                )
            server.ask("kinds:predict", {}, 400)
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert sum("has no effect" in line["message"] for line in lines) == 31
    assert lines[-1].keys() >= {"time", "level", "id"}
    assert (lines[-1]["version"], lines[-1]["status"]) == ("1", "INVALID_ARGUMENT")
    assert "version" in invoke("serve", "--version").output


def _wait_until_idle(server):
    def is_idle():
        before = server.cpu_seconds()
        time.sleep(0.5)
        return server.cpu_seconds() - before < 0.03

    start = server.cpu_seconds()
    eventually(is_idle)
    assert server.cpu_seconds() - start < 1  # the call that was left running would take far more


@pytest.mark.exhaustive
def test_a_call_that_does_not_end_is_stopped(kinds, tmp_path):
    with serving(tmp_path, kinds, "--rest_api_timeout_in_ms=1000") as server:
        with ThreadPoolExecutor() as pool:
            errors = pool.map(
                lambda _: server.ask("kinds:predict", ENDLESS, 504)["error"], range(3)
            )
            assert all("--rest_api_timeout_in_ms" in error for error in errors)
        _wait_until_idle(server)
        assert server.ask("kinds:predict", {**ENDLESS, "inputs": 50})["outputs"] == pytest.approx(2)
        with server.connect() as client:
            client.request("POST", "/v1/models/kinds:predict", json.dumps(ENDLESS))
            server.process.terminate()
            assert (client.getresponse().status, server.process.wait(240)) == (504, 0)


@pytest.mark.exhaustive
def test_a_grpc_deadline_frees_the_core(kinds, tmp_path):
    with serving(tmp_path, kinds) as server, server.channel() as channel:
        request = _grpc_request("slow", "trips", dtype=3, int_val=[2**31 - 1])
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            channel.unary_unary(PREDICT)(request, timeout=1)
        _wait_until_idle(server)
        assert server.metric("cellmill_requests_total", status="CANCELLED") == 1


@pytest.mark.exhaustive
def test_half_a_header_does_not_keep_its_connection(server):
    with contextlib.ExitStack() as stack:
        silent, half, later, idle = (stack.enter_context(server.connect()) for _ in range(4))
        for connection in (later, idle):
            connection.request("GET", "/healthz")
            connection.getresponse().read()
        silent.connect()
        for connection in (half, later):
            connection.send(b"GET /healthz HTTP/1.1\r\nHo")
        assert [each.sock.recv(1) for each in (silent, half, later)] == [b""] * 3
        idle.request("GET", "/healthz")
        assert idle.getresponse().status == 200


@pytest.mark.exhaustive
def test_probes_are_answered_while_a_large_request_is_read(kinds, tmp_path):
    """By the server's own CPU time: no probe waits for most of the work."""
    row = '{"text": "a", "count": [1, 2], "flag": true}'
    body = f'{{"signature_name": "echo", "instances": [{",".join([row] * 600_000)}]}}'
    with serving(tmp_path, kinds) as server, ThreadPoolExecutor() as pool:
        times, large = (
            [server.cpu_seconds()],
            pool.submit(server.send, "/v1/models/kinds:predict", body),
        )
        while not large.done():
            assert server.send("/healthz")[0] == 200
            times.append(server.cpu_seconds())
            time.sleep(0.02)
        assert large.result()[0] == 200
        assert max(b - a for a, b in itertools.pairwise(times)) < (times[-1] - times[0]) / 2


@pytest.mark.exhaustive
def test_a_full_queue_refuses_and_sigterm_finishes_what_is_under_way(kinds, tmp_path):
    body = json.dumps({"signature_name": "slow", "inputs": 10**6}).encode()
    with serving(tmp_path, kinds, "--max_requests=2") as server, contextlib.ExitStack() as stack:
        assert "REST on http://127.0.0.1:" in server.log.read_text()
        clients = [stack.enter_context(server.connect()) for _ in range(2)]
        for client in clients:
            client.request(
                "POST", "/v1/models/kinds:predict", body[:5], {"Content-Length": len(body)}
            )
        eventually(lambda: server.metric("cellmill_requests_under_way") == 2)
        assert "queue is full" in server.ask("kinds:predict", {"instances": [1]}, 503)["error"]
        server.process.terminate()
        eventually(lambda: not server.listens())
        for client in clients:
            client.send(body[5:])
            assert json.load(client.getresponse()) == {"outputs": pytest.approx(2)}
        assert server.process.wait(240) == 0


def test_the_bytes_under_way_have_a_limit():
    admission = Admission(Settings(max_request_bytes=10))
    for _ in range(8):
        admission.enter(10)
    with pytest.raises(RequestError, match="queue is full"):
        admission.enter(1)
    admission.leave(10)
    with pytest.raises(RequestError):
        admission.grow(11)
    admission.enter(10)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ([], "give one of"),
        (["a", "--model_base_path=b"], "give one of"),
        (["a", "--use_alts_credentials"], "Use --ssl_config_file"),
        (["a", "--prefer_tflite_model=true"], "not supported"),
        (["a", "--api_key_file="], "--api_key_file is empty"),
        ([".", "--grpc_channel_arguments=a"], "KEY=VALUE"),
        ([".", "--grpc_socket_path=a", "--workers=2"], "cannot share"),
        (["a", "b", "--model_name=c"], "--model_name is for a single output"),
        (["a/m", "b/m"], "2 models have the name 'm'"),
        (["a", "--host="], "--host is empty"),
        (["nowhere"], "nowhere: does not exist"),
        (["--model_config_file=nowhere"], "No such file"),
    ],
)
def test_bad_flags(arguments, text):
    assert text in invoke("serve", *arguments, code=2).output


@pytest.mark.parametrize(
    ("entry", "text"),
    [
        ("name: 'a'", "has no base_path"),
        ("base_path: 'a'", "cannot be the name"),
        ("name: 'a' base_path: 'a' logging_config {}", "logging_config"),
        ("name: 'a' base_path: 'a' model_platform: 'tflite'", "tflite"),
        ("name: 'a' base_path: 'a' model_version_policy { specific {} }", "lists no versions"),
        ("name: 'a' base_path: 'a' set: 'source.tags'", "not KEY=VALUE"),
    ],
)
def test_bad_config_files(tmp_path, entry, text):
    (tmp_path / "config").write_text(f"model_config_list {{ config {{ {entry} }} }}")
    assert text in invoke("serve", "--model_config_file", tmp_path / "config", code=2).output


@pytest.mark.exhaustive
def test_a_server_that_cannot_start_says_why(bundle, out):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["--rest_api_port=0", f"--port={taken.getsockname()[1]}"]
        assert "cannot listen" in cellmill("serve", bundle, *flags, code=2).stderr
    out.mkdir()
    (out / "CURRENT").write_text("3")
    flags = ["--port=0", f"--rest_api_port={free_ports(1)[0]}"]
    assert "versions/3" in cellmill("serve", out, *flags, code=3).stderr
    assert "versions/3" in cellmill("serve", out, *flags, "--workers=2", code=3).stderr
    assert "cellmill convert" in cellmill("serve", DENSE, *flags, code=2).stderr


@pytest.mark.exhaustive
def test_a_misspelt_key_ends_the_server(tmp_path):
    shutil.copytree(DENSE, tmp_path / "exports" / "1")
    flags = ["--port=0", f"--rest_api_port={free_ports(1)[0]}", "--set=verify.rtl=1"]
    ended = cellmill("serve", tmp_path / "exports", *flags, code=2, CELLMILL_CACHE=str(tmp_path))
    assert "did you mean 'rtol'" in ended.stderr
