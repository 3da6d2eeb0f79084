"""The REST API. The forms and the error texts are those of TensorFlow Serving's own tests."""

import gzip
import http.client
import json
import math
import re
import socket
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shared_data import ROOT, read_case

from cellmill.runtime import load

VERSION1 = ROOT / "tests" / "data" / "version1"
ROWS = [
    {"text": "café", "count": [1, 2**62], "flag": True},
    {"text": {"b64": "/wA"}, "count": [-3, 4], "flag": False},
]


@pytest.mark.parametrize("path", ["m", "m/versions/1", "m/labels/stable"])
def test_predict_in_row_and_column_form(server, path):
    path += ":predict"
    assert server.ask(path, {"instances": [[1], [2.0]]}) == {"predictions": [[2.5], [3.0]]}
    assert server.ask(path, {"instances": [{"x": [1]}]}) == {"predictions": [[2.5]]}
    assert server.ask(path, {"inputs": [[1], [2]]}) == {"outputs": [[2.5], [3.0]]}
    assert server.ask(path, {"inputs": {"x": [[1]]}, "signature_name": ""}) == {"outputs": [[2.5]]}


@pytest.mark.parametrize("signature", ["serving_default", "single"])
def test_a_function_of_one_number_takes_any_shape(server, signature):
    request = {"signature_name": signature, "instances": [1.0, 2.0, 5.0]}
    assert server.ask("m:predict", request) == {"predictions": [2.5, 3.0, 4.5]}
    assert server.ask("m:predict", {"signature_name": signature, "inputs": 1}) == {"outputs": 2.5}
    request = {"signature_name": signature, "instances": [[1.0, 2.0], [4.0, 6.0]]}
    assert server.ask("m:predict", request) == {"predictions": [[2.5, 3.0], [4.0, 5.0]]}


@pytest.mark.parametrize(("signature", "rows"), [("first", [[1, 2, 3]]), ("head", [1, 2, 3])])
def test_a_function_that_slices_takes_only_its_own_shape(server, signature, rows):
    """TensorFlow gives one value for these, where a function of one number would give three."""
    assert (
        "must have size 1" in server.ask("m:predict", _to(signature, instances=rows), 400)["error"]
    )


def test_a_column_takes_a_plain_value_for_each_row(server):
    rows = [{"age": 25, "sizes": [1, 2]}, {"age": 30, "sizes": [3, 4]}]
    answer = server.ask("m:predict", _to("people", instances=rows))
    assert answer == {"predictions": [[25, 1, 2], [30, 3, 4]]}
    answer = server.ask("m:predict", _to("people", inputs={"age": 25, "sizes": [[1, 2]]}))
    assert answer == {"outputs": [[25, 1, 2]]}


def test_several_tensors_and_binary_values(server):
    binary, text = {"b64": "/wA="}, {"b64": "Y2Fmw6k="}
    assert server.ask("m:predict", {"signature_name": "echo", "instances": ROWS})[
        "predictions"
    ] == [
        {"text": "café", "raw_bytes": text, "n": [1, 2**62], "flag": True},
        {"text": binary, "raw_bytes": binary, "n": [-3, 4], "flag": False},
    ]
    columns = {name: [row[name] for row in ROWS] for name in ROWS[0]}
    assert server.ask("m:predict", {"signature_name": "echo", "inputs": columns})["outputs"] == {
        "text": ["café", binary],
        "raw_bytes": [text, binary],
        "n": columns["count"],
        "flag": [True, False],
    }


def test_an_input_with_a_default_may_be_left_out(server):
    for form in (
        {"instances": [[1, 2]]},
        {"instances": [{"a": [1, 2]}]},
        {"inputs": {"a": [[1, 2]]}},
    ):
        assert [*server.ask("m:predict", _to("spread", **form)).values()] == [[[11, 22]]]
    misspelt = _to("spread", inputs={"a": [[1, 2]], "B": [[0, 0]]})
    assert "Missing named input: b" in server.ask("m:predict", misspelt, 400)["error"]


def test_special_numbers_and_rounding(server):
    body = '{"instances": [NaN, Infinity, -Infinity, 1e300, 1435774380, -3.75]}'
    status, answer = server.send("/v1/models/m:predict", body)
    assert status == 200
    assert answer.startswith(b'{"predictions":[NaN,Infinity,-Infinity,Infinity,')
    rounded, small = json.loads(answer)["predictions"][4:]
    assert (np.float32(rounded), small) == (1435774336 / 2, 0.125)


def test_classify_and_regress(server):
    examples = [{"x": 2.0}, {"x": [4.0], "unused": ["a", {"b64": "YQ=="}]}]

    def results(method, signature, **more):
        request = {"signature_name": signature, "examples": examples, **more}
        return server.ask(f"m:{method}", request)["results"]

    assert results("regress", "regress") == [3.0, 4.0]
    assert results("regress", "regress", context={"shift": 10.0}) == [11.0, 12.0]
    assert results("classify", "scores") == [[["", 3.0]], [["", 4.0]]]
    assert results("classify", "classify")[1] == [["up", 4.0], ["down", -4.0]]
    assert results("classify", "scores", context={"shift": math.inf})[0] == [["", math.inf]]


def test_status_and_metadata(server):
    health = {"error_code": "OK", "error_message": ""}
    status = {"model_version_status": [{"version": "1", "state": "AVAILABLE", "status": health}]}
    assert server.ask("m") == server.ask("m/versions/1") == server.ask("m/labels/stable") == status
    metadata = server.ask("m/metadata")
    assert metadata["model_spec"] == {"name": "m", "signature_name": "", "version": "1"}
    signatures = metadata["metadata"]["signature_def"]["signature_def"]
    assert signatures["serving_default"]["inputs"]["x"] == {
        "dtype": "DT_FLOAT",
        "name": "x:0",
        "tensor_shape": {
            "dim": [{"size": "-1", "name": ""}, {"size": "1", "name": ""}],
            "unknown_rank": False,
        },
    }
    for name, method in {"echo": "predict", "scores": "classify", "regress": "regress"}.items():
        assert signatures[name]["method_name"] == f"tensorflow/serving/{method}"


def _to(signature, **keys):
    return {"signature_name": signature, **keys}


def _feature(value):
    return _to("regress", examples=[{"x": value}])


@pytest.mark.parametrize(
    ("path", "body", "status", "text"),
    [
        ("half:predict", {"instances": [1]}, 404, "Servable not found for request: Latest(half)"),
        ("m/versions/7:predict", {"instances": [1]}, 404, "Specific(m, 7)"),
        ("m/labels/new:predict", {"instances": [1]}, 400, "Unrecognized servable version label"),
        ("half", None, 404, "Could not find any versions of model half"),
        ("m/versions/7", None, 404, "Could not find version 7 of model m"),
        ("..%2F..%2Fm/metadata", None, 404, "Latest(../../m)"),
        ("m:train", {}, 400, "Malformed request: POST /v1/models/m:train"),
        ("m:predict", None, 400, "Malformed request: GET"),
        ("m:predict", "", 400, "document is empty"),
        ("m:predict", '{"instances": [1', 400, "JSON Parse error"),
        ("m:predict", "[1]", 400, "Is not object"),
        ("m:predict", {}, 400, "Missing 'inputs' or 'instances' key"),
        ("m:predict", {"instances": [1], "inputs": [1]}, 400, "Not formatted correctly"),
        ("m:predict", {"instances": []}, 400, "No values in 'instances' array"),
        ("m:predict", {"instances": 1}, 400, "list/array"),
        ("m:predict", _to(5, instances=[1]), 400, "must be a string value"),
        ("m:predict", _to("x", instances=[1]), 400, 'name: "x" not found in signature def'),
        ("m:predict", {"instances": [[1, 2], [5, 6, 7]]}, 400, "Expecting tensor size"),
        ("m:predict", {"instances": [[1, 2], [[5, 6]]]}, 400, "Expecting shape"),
        ("m:predict", {"instances": [1, [1]]}, 400, "Expecting shape"),
        ("m:predict", {"instances": [1, "2"]}, 400, "String is not of expected type: float"),
        ("m:predict", {"instances": [1, True]}, 400, "True is not of expected type"),
        ("m:predict", {"instances": [None]}, 400, "Null is not of expected type"),
        ("m:predict", {"instances": [{"z": 1}]}, 400, "does not have named input: z"),
        ("m:predict", {"instances": [{"x": 1}, [1]]}, 400, "Expecting object but got"),
        ("m:predict", {"inputs": {"z": 1}}, 400, "Missing named input: x"),
        ("m:predict", _to("lookup", instances=[1.0]), 400, "not of expected type: int32"),
        ("m:predict", _to("lookup", instances=[2**31]), 400, "2147483648 Type: Number is not"),
        ("m:predict", _to("lookup", instances=[3]), 400, "range"),
        ("m:predict", _to("sums", instances=[1]), 400, "must have rank 2"),
        ("m:predict", _to("echo", instances=[1]), 400, "expecting list of objects"),
        ("m:predict", _to("echo", instances=[{"text": "a"}]), 400, "keys must be equal to"),
        ("m:predict", _to("words", instances=[{"b64": "*"}]), 400, "Unable to base64 decode"),
        ("m:predict", _to("words", instances=["\ud800"]), 400, "surrogate"),
        ("m:predict", _to("\ud800", instances=[1]), 400, "not found in signature def"),
        ("m:regress", {"examples": [{"x": 1.0}]}, 400, "'serving_default' cannot regress"),
        ("m:classify", _feature(1.0), 400, "'regress' cannot classify"),
        ("m:regress", _feature(1), 400, "must be of kind float_list"),
        ("m:regress", _feature([10, None]), 400, "x has element with unexpected JSON type: Null"),
        ("m:regress", _feature([10, 10.0]), 400, "feature: x expecting type: int64"),
        ("m:regress", _feature([2**64 - 13]), 400, "Only int64_t is supported"),
        ("m:regress", {"examples": [{"\ud800": 1}]}, 400, "is not UTF-8"),
        ("m:regress", {"examples": [[]]}, 400, "Example must be JSON object"),
        ("m:regress", {"examples": {}}, 400, "list/array"),
        ("dragnn:predict", {"instances": [5]}, 400, "is not a sentence"),
    ],
)
def test_a_bad_request_gets_its_cause(server, path, body, status, text):
    assert text in server.ask(path, body, status)["error"]


_KEYS = st.sampled_from(["b64", "x", "text", "count", "flag", "ids", "inputs", "sentences"])
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.exhaustive
@settings(max_examples=1500, deadline=None, derandomize=True)
@given(
    st.sampled_from(["", "echo", "lookup", "sums", "words", "regress", "classify", "dragnn"]),
    st.sampled_from([("predict", "instances"), ("predict", "inputs"), ("regress", "examples")]),
    _VALUES | st.lists(_VALUES, max_size=3),
)
def test_no_json_is_an_internal_fault(server, signature, form, value):
    model, signature = ("dragnn", "") if signature == "dragnn" else ("m", signature)
    body = json.dumps(_to(signature, **{form[1]: value}))
    assert server.send(f"/v1/models/{model}:{form[0]}", body)[0] in (200, 400)


def test_limits_of_size_and_nesting(server):
    path, large = "/v1/models/m:predict", b'{"instances": [' + b"1," * 600_000 + b"1]}"
    assert server.send(path, large * 8, {"Connection": "close"})[0] == 413
    assert server.send(path, iter([large[:1000], large[1000:]]))[0] == 413  # with no length given
    assert server.send(path, b"", {"Content-Length": str(10**12)})[0] == 413
    assert server.send(path, gzip.compress(large), {"Content-Encoding": "gzip"})[0] == 413
    for depth, status, text in [(33, 400, "32 axes"), (5000, 400, "nested"), (10**5, 413, "lists")]:
        body = '{"instances": ' + "[" * depth + "]" * depth + "}"
        assert text in server.ask("m:predict", body, status)["error"]
    repeated = _to("regress", context={"a": "a" * 10_000}, examples=[{}] * 1000)
    assert "repeated for each example" in server.ask("m:regress", repeated, 413)["error"]
    assert server.metric("cellmill_requests_under_way") == 0


def test_headers_have_an_end(server):
    with socket.create_connection(("127.0.0.1", server.port), 240) as client:
        client.sendall(b"GET /healthz HTTP/1.1\r\nlong: ".ljust((512 << 10) + 1, b"a"))
        assert client.recv(100).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("request_", [_to("outer", inputs=[1] * 10**5), _to("fill", inputs=10**8)])
def test_a_reply_past_its_limit_is_not_computed(server, request_):
    """The size of the first follows from its shape, and that of the second from its value."""

    def peak_kib():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1])

    before = peak_kib()
    assert "--max_reply_bytes" in server.ask("m:predict", request_, 413)["error"]
    assert peak_kib() - before < 100_000


def test_many_rows_of_several_outputs(server):
    rows = [{"text": "a", "count": [n, 0], "flag": True} for n in range(10_000)]
    answer = server.ask("m:predict", _to("echo", instances=rows))["predictions"]
    assert [row["n"][0] for row in answer] == list(range(10_000))


@pytest.mark.parametrize("pieces", [1, 3])
def test_a_client_that_asks_for_http2_is_answered_in_http1(server, pieces):
    body = b'{"instances": [2]}'
    head = (
        b"POST /v1/models/m:predict HTTP/1.1\r\nHost: a\r\nConnection: Upgrade, HTTP2-Settings\r\n"
    )
    head += b"Upgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\nContent-Length: %d\r\n\r\n" % len(body)
    with socket.create_connection(("127.0.0.1", server.port), 240) as client:
        for _ in range(2):
            for piece in [head + body] if pieces == 1 else [head[:50], head[50:], body]:
                client.sendall(piece)
                server.send("/healthz")  # so that the piece is read by itself
            response = http.client.HTTPResponse(client)
            response.begin()
            assert json.load(response) == {"predictions": [3.0]}


def test_a_failure_is_logged_with_its_id_and_without_its_input(server):
    with server.connect() as connection:
        body = json.dumps({"instances": ["private words"]})
        connection.request("POST", "/v1/models/m:predict", body, {"X-Request-Id": "order-17"})
        response = connection.getresponse()
        assert (response.status, response.getheader("X-Request-Id")) == (400, "order-17")
    log = server.log.read_text()
    assert "id=order-17 model=m version=1 protocol=rest method=predict status=INVALID_ARG" in log
    assert "private words" not in log
    lines = [line for line in log.splitlines() if not line.startswith("import time")]
    assert all(re.match(r"\d{4}-\d\d-\d\dT[\d:.]+\+00:00 \w+: ", line) for line in lines)


def test_a_body_may_be_zipped_or_in_pieces(server):
    body = json.dumps({"instances": [2] * 100_000}).encode()
    for given_as, headers in [
        (gzip.compress(body), {"Content-Encoding": "gzip"}),
        (iter([body]), {}),
    ]:
        answer = server.send("/v1/models/m:predict", given_as, headers)[1]
        assert json.loads(answer) == {"predictions": [3.0] * 100_000}


def test_health_and_metrics(server):
    assert server.send("/healthz")[0] == server.send("/readyz")[0] == 200
    assert server.send("/elsewhere")[0] == 404
    series = 'cellmill_requests_total{method="predict",model="m",protocol="rest",status="OK",'
    series += 'version="1"}'
    before = server.metric(series)
    server.ask("m:predict", {"instances": [1]})
    server.ask("stranger:predict", {"instances": [1]}, 404)
    assert server.metric(series) == before + 1
    assert b"stranger" not in server.send("/metrics")[1]


def test_bundles_of_the_first_release(server):
    inputs, expected = read_case(VERSION1 / "strings.npz")
    columns = {name: np.char.decode(x).tolist() for name, x in inputs.items()}
    (wanted,) = expected.values()
    outputs = server.ask("strings:predict", {"inputs": columns})["outputs"]
    np.testing.assert_allclose(outputs, wanted, atol=1e-5)
    # It was rolled back, so its newest version is there only for those who name it.
    assert server.states("old") == {1: "AVAILABLE", 2: "AVAILABLE"}
    assert server.ask("old/metadata")["model_spec"]["version"] == "1"


def test_dragnn_takes_a_sentence_in_each_instance(server):
    sentences = ["The cat sat .", ["Dogs", "bark"], ""]
    rows = server.ask("dragnn:predict", {"instances": sentences})["predictions"]
    assert rows[0].keys() > {"word"}
    for row, tokens in zip(rows, load(VERSION1 / "dragnn").annotate(sentences), strict=True):
        assert row == {field: [getattr(token, field) for token in tokens] for field in row}


def test_the_server_imports_no_compiler_and_no_luigi(server):
    modules = set(re.findall(r"^import time:.*\| +(\w+)$", server.log.read_text(), re.MULTILINE))
    assert "uvicorn" in modules
    assert not modules & {"jax", "luigi", "tensorflow", "pydantic"}
