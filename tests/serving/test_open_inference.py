"""The Open Inference Protocol, through Triton's own clients."""

import json

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient import utils
from tritonclient.grpc import service_pb2, service_pb2_grpc

from cellmill.graph.dtypes import name_of
from cellmill.serving.protocols.open_inference.inference import datatype_of, from_raw, to_raw

ECHO = {
    "text": np.array(["café".encode(), b""], object),
    "count": np.int64([[1, 2**62], [-3, 4]]),
    "flag": np.array([True, False]),
}


class Client:
    """One of Triton's clients, with binary tensors or without."""

    def __init__(self, server, kind):
        self.module = tritonclient.grpc if kind == "grpc" else tritonclient.http
        self.binary = {} if kind == "grpc" else {"binary_data": kind == "binary"}
        if kind == "grpc":
            options = [("grpc.enable_http_proxy", 0)]
            self.api = self.module.InferenceServerClient(server.target, channel_args=options)
        else:
            self.api = self.module.InferenceServerClient(f"127.0.0.1:{server.port}")

    def infer(self, arrays, signature=None, wanted=(), model="m", **more):
        inputs = [
            self.module.InferInput(name, list(x.shape), utils.np_to_triton_dtype(x.dtype))
            for name, x in arrays.items()
        ]
        for each, x in zip(inputs, arrays.values(), strict=True):
            each.set_data_from_numpy(x, **self.binary)
        outputs = [self.module.InferRequestedOutput(name, **self.binary) for name in wanted]
        parameters = signature and {"signature_name": signature}
        return self.api.infer(model, inputs, outputs=outputs or None, parameters=parameters, **more)

    def plain(self, method, *arguments):
        more = {"as_json": True} if self.module is tritonclient.grpc else {}
        return getattr(self.api, method)(*arguments, **more)


@pytest.fixture(scope="module", params=["json", "binary", "grpc"])
def client(server, request):
    made = Client(server, request.param)
    yield made
    made.api.close()


def test_health_and_metadata(client):
    api = client.api
    assert api.is_server_live() and api.is_server_ready() and api.is_model_ready("old", "2")
    assert not api.is_model_ready("other") and not api.is_model_ready("m", "7")
    assert client.plain("get_server_metadata")["extensions"] == ["binary_tensor_data"]
    assert client.plain("get_model_metadata", "old")["versions"] == ["1", "2"]
    (x,) = client.plain("get_model_metadata", "m")["inputs"]
    assert (x["name"], x["datatype"], list(map(int, x["shape"]))) == ("x", "FP32", [-1, 1])


@pytest.mark.parametrize("version", ["", "1", "stable"])
def test_infer(client, version):
    result = client.infer({"x": np.float32([[2], [4]])}, model_version=version, request_id="a7")
    assert result.as_numpy("y").tolist() == [[3], [4]]
    response = result.get_response(**({} if client.binary else {"as_json": True}))
    assert [response[key] for key in ("model_name", "model_version", "id")] == ["m", "1", "a7"]


def test_strings_integers_and_chosen_outputs(client):
    result = client.infer(ECHO, "echo", ["n", "text", "flag"])
    texts = [x.encode() if isinstance(x, str) else x for x in result.as_numpy("text")]
    assert texts == ECHO["text"].tolist()
    assert result.as_numpy("n").tolist() == ECHO["count"].tolist()
    assert result.as_numpy("flag").tolist() == [True, False]
    assert result.as_numpy("raw_bytes") is None


def test_scalars_empty_tensors_and_sentences(client):
    assert client.infer({"n": np.array(2, np.int32)}, "fill", ["y"]).as_numpy("y").tolist() == [
        1,
        1,
    ]
    assert client.infer({"x": np.zeros((0, 1), "f")}, None, ["y"]).as_numpy("y").shape == (0, 1)
    words = client.infer({"sentences": np.array([b"A cat", b"Hi"], object)}, model="dragnn")
    assert words.as_numpy("word").tolist() == [[b"A", b"cat"], [b"Hi", b""]]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_a_request_may_be_compressed(client, algorithm):
    key = "request_compression_algorithm" if client.binary else "compression_algorithm"
    assert client.infer({"x": np.float32([[2]])}, **{key: algorithm}).as_numpy("y") == 3


@pytest.mark.parametrize(
    ("arrays", "more", "text"),
    [
        ({"x": np.float64([[1]])}, {}, "is 'FP64', but must be FP32"),
        ({"z": np.float32([[1]])}, {}, "no input 'z'"),
        ({"text": ECHO["text"]}, {"signature": "echo"}, "is missing"),
        ({"x": np.float32([[1]])}, {"wanted": ["z"]}, "no output 'z'"),
        ({"x": np.float32([[1]])}, {"wanted": ["y", "y"]}, "named twice"),
        ({"x": np.float32([[1]])}, {"model": "other"}, "Servable not found"),
        ({"x": np.float32([[1]])}, {"sequence_id": 3}, "which is not supported"),
        ({"x": np.float32([1])}, {"signature": "sums"}, "must have rank 2"),
    ],
)
def test_a_bad_call_gets_its_cause(client, arrays, more, text):
    with pytest.raises(utils.InferenceServerException, match=text):
        client.infer(arrays, **more)


@pytest.mark.parametrize("dtype", [*"efdbhilBHIL?", ml_dtypes.bfloat16])
def test_raw_tensors_are_tritons(dtype):
    array = (np.arange(6) * 1.5).astype(dtype)
    name = name_of(array.dtype)
    given = tritonclient.http.InferInput("x", [6], datatype_of(name))
    is_widened = utils.triton_to_np_dtype(datatype_of(name)) != array.dtype
    given.set_data_from_numpy(array.astype("f") if is_widened else array)
    assert to_raw(array) == given._get_binary_data()
    assert from_raw(memoryview(b"-" + to_raw(array))[1:], name).tolist() == array.tolist()


def _x(**changes):
    return {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [2, 1], "data": [2, 4], **changes}]
    }


def _binary(size, **changes):
    return _x(data=None, parameters={"binary_data_size": size}, **changes)


def _post(server, document, raw=None, length=None):
    body = json.dumps(document).replace(', "data": null', "").encode()
    headers = {} if raw is None else {"Inference-Header-Content-Length": length or len(body)}
    return server.send("/v2/models/m/infer", body + (raw or b""), headers)


@pytest.mark.parametrize("data", [[2, 4], [[2], [4]]])
def test_data_may_be_flat_or_nested(server, data):
    (y,) = json.loads(_post(server, _x(data=data))[1])["outputs"]
    assert y == {"name": "y", "datatype": "FP32", "shape": [2, 1], "data": [3, 4]}


def _words(size):
    return {**_binary(size, datatype="BYTES", shape=[1]), "parameters": {"signature_name": "words"}}


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ([{}], 400, "'inputs' must be a list"),
        ([{"inputs": [1]}], 400, "is not an object"),
        ([{**_x(), "output": []}], 400, "'output', which is not supported"),
        ([_x(data=[1])], 400, "Its shape is [2, 1]"),
        ([_x(data=[[1, 2]])], 400, "Its shape is [2, 1]"),
        ([_x(data=["1", "2"])], 400, "not of expected type"),
        ([_x(shape=[-1, 1])], 400, "none below 0"),
        ([_x(shape=[2.0, 1])], 400, "none below 0"),
        ([_x(shape=[10**30, 0], data=[])], 400, "none below 0"),
        ([_x(shape=[10**12, 0], data=[])], 413, "--max_request_bytes"),
        ([_x(data=None)], 400, "needs one of"),
        ([{**_x(), "outputs": [{"name": "y", "parameters": {"classification": 1}}]}], 400, "class"),
        ([_binary(8), b"1234"], 400, "but 4 follow"),
        ([_binary(7), b"1234567"], 400, "whole number"),
        ([_binary(8), b"12345678", "-1"], 400, "size of the JSON"),
        ([_words(5), b"\x09\0\0\0a"], 400, "cut short"),
        ([_words(5), b"\x01\0\0\0\xff"], 400, "not UTF-8"),
    ],
)
def test_a_bad_document_gets_its_cause(server, arguments, status, text):
    actual, answer = _post(server, *arguments)
    assert (actual, text in json.loads(answer)["error"]) == (status, True), answer


def test_typed_contents_by_grpc(server):
    def infer(**contents):
        ids = {"name": "ids", "datatype": "INT32", "shape": [2], "contents": contents}
        parameters = {"signature_name": {"string_param": "lookup"}}
        request = service_pb2.ModelInferRequest(model_name="m", inputs=[ids], parameters=parameters)
        return stub.ModelInfer(request).raw_output_contents

    with server.channel() as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        assert infer(int_contents=[2, 0]) == [np.float32([4, 1]).tobytes()]
        with pytest.raises(grpc.RpcError, match="must be in int_contents"):
            infer(int64_contents=[2, 0])
