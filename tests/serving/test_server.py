"""The command: its flags, overload, and stopping."""

import contextlib
import json
import shutil
import socket

import pytest
from commands import cellmill, invoke
from servers import eventually, free_ports, serving
from shared_data import DENSE

from cellmill.serving.admission import Admission
from cellmill.serving.config import Settings
from cellmill.serving.errors import RequestError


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
    with admission.holding(10), pytest.raises(RequestError):
        admission.grow(1)
    admission.enter(10)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ([], "give one of"),
        (["a", "--model_base_path=b"], "give one of"),
        (["a", "--ssl_config_file=b"], "--ssl_config_file"),
        (["a", "b", "--model_name=c"], "--model_name is for a single output"),
        (["a/m", "b/m"], "2 models have the name 'm'"),
        (["a", "--host="], "--host is empty"),
        (["nowhere"], "nowhere: does not exist"),
        ([DENSE], "cellmill convert"),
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


@pytest.mark.exhaustive
def test_a_misspelt_key_ends_the_server(tmp_path):
    shutil.copytree(DENSE, tmp_path / "exports" / "1")
    flags = ["--port=0", f"--rest_api_port={free_ports(1)[0]}", "--set=verify.rtl=1"]
    ended = cellmill("serve", tmp_path / "exports", *flags, code=2, CELLMILL_CACHE=str(tmp_path))
    assert "did you mean 'rtol'" in ended.stderr
