"""The gRPC API, through TensorFlow Serving's own client."""

import json
import os
import shutil
import subprocess

import grpc
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    input_pb2,
    model_management_pb2,
    predict_pb2,
    regression_pb2,
)
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from cellmill.protos.tensor_pb2 import TensorProto
from cellmill.serving.protocols.tf_serving.rpc import write_tensor


@pytest.fixture(scope="module")
def channel(server):
    with server.channel() as opened:
        yield opened


@pytest.fixture
def stub(channel):
    return PredictionServiceStub(channel)


def _request(signature="", spec=(), outputs=(), **inputs):
    tensors = {
        name: x if hasattr(x, "tensor_shape") else tf.make_tensor_proto(x)
        for name, x in inputs.items()
    }
    spec = {"name": "m", "signature_name": signature, **dict(spec)}
    return predict_pb2.PredictRequest(model_spec=spec, inputs=tensors, output_filter=outputs)


def _floats(**features):
    lists = {name: {"float_list": {"value": [value]}} for name, value in features.items()}
    return tf.train.Example(features={"feature": lists})


EXAMPLES = input_pb2.Input(example_list={"examples": [_floats(x=2), _floats(x=4)]})


def _refused(call, request, code, text=""):
    with pytest.raises(grpc.RpcError) as caught:
        call(request)
    assert caught.value.code().name == code
    assert text in caught.value.details()


@pytest.mark.parametrize("spec", [{}, {"version": {"value": 1}}, {"version_label": "stable"}])
def test_predict(stub, spec):
    response = stub.Predict(_request(spec=spec, x=np.float32([[2], [4]])))
    assert response.outputs["y"].float_val == [3, 4]
    assert tf.make_ndarray(response.outputs["y"]).shape == (2, 1)
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("m", 1, "serving_default")


def test_predict_with_strings_and_a_filter(stub):
    inputs = {"text": [b"a\0", b"\xff"], "count": np.int64([[1, 2], [3, 4]]), "flag": [True, False]}
    outputs = stub.Predict(_request("echo", **inputs)).outputs
    assert outputs["text"].string_val == inputs["text"]
    assert outputs["flag"].bool_val == inputs["flag"]
    outputs = stub.Predict(_request("echo", outputs=["n"], **inputs)).outputs
    assert {name: x.int64_val for name, x in outputs.items()} == {"n": [1, 2, 3, 4]}


@pytest.mark.parametrize(
    "dtype", [*"efdbhilBHILFD?", ml_dtypes.bfloat16], ids=lambda dtype: np.dtype(dtype).name
)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_tensorflow_reads_back_every_type(dtype, shape):
    array, proto = (
        (np.arange(np.prod(shape)) * 1.5 + 1).astype(dtype).reshape(shape).T,
        TensorProto(),
    )
    write_tensor(array, proto)
    parsed = tf.io.parse_tensor(proto.SerializeToString(), tf.as_dtype(array.dtype)).numpy()
    assert not proto.tensor_content
    assert (parsed.shape, parsed.tolist()) == (array.shape, array.tolist())
    write_tensor(array, proto := TensorProto(), as_content=True)
    parsed = tf.io.parse_tensor(proto.SerializeToString(), tf.as_dtype(array.dtype)).numpy()
    assert (len(proto.tensor_content), parsed.tolist()) == (array.nbytes, array.tolist())


def test_classify_regress_and_both_at_once(stub):
    specs = {name: {"name": "m", "signature_name": name} for name in ("classify", "regress")}
    request = classification_pb2.ClassificationRequest(model_spec=specs["classify"], input=EXAMPLES)
    classified = stub.Classify(request).result
    assert [(c.label, c.score) for c in classified.classifications[1].classes] == [
        ("up", 4),
        ("down", -4),
    ]
    request = regression_pb2.RegressionRequest(model_spec=specs["regress"], input=EXAMPLES)
    regressed = stub.Regress(request).result
    assert [each.value for each in regressed.regressions] == [3, 4]
    request.input.example_list_with_context.examples.append(_floats(x=2))
    request.input.example_list_with_context.context.CopyFrom(_floats(shift=10))
    assert stub.Regress(request).result.regressions[0].value == 11

    tasks = [{"model_spec": s, "method_name": f"tensorflow/serving/{n}"} for n, s in specs.items()]
    request = inference_pb2.MultiInferenceRequest(tasks=tasks, input=EXAMPLES)
    first, second = stub.MultiInference(request).results
    assert (first.classification_result, second.regression_result) == (classified, regressed)
    assert (second.model_spec.signature_name, second.model_spec.version.value) == ("regress", 1)
    request.tasks.append(request.tasks[0])
    _refused(stub.MultiInference, request, "INVALID_ARGUMENT", "Duplicate evaluation")
    request.tasks[0].method_name = "tensorflow/serving/predict"
    _refused(stub.MultiInference, request, "UNIMPLEMENTED", "Unsupported signature method_name")


def test_metadata_and_status(stub, channel):
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "m"})
    _refused(stub.GetModelMetadata, request, "INVALID_ARGUMENT", "at least one metadata_field")
    request.metadata_field.append("signature_def")
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert stub.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    count = signatures.signature_def["echo"].inputs["count"]
    assert (count.dtype, tf.TensorShape(count.tensor_shape)) == (tf.int64, [None, 2])

    models = ModelServiceStub(channel)
    request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "m"})
    (status,) = models.GetModelStatus(request).model_version_status
    assert (status.version, status.state, status.status.error_code) == (1, status.AVAILABLE, 0)
    request = model_management_pb2.ReloadConfigRequest()
    _refused(models.HandleReloadConfigRequest, request, "UNIMPLEMENTED")


def test_dragnn(stub, server):
    texts = ["The cat sat", "Hi"]
    outputs = stub.Predict(_request(spec={"name": "dragnn"}, sentences=texts)).outputs
    assert tf.make_ndarray(outputs["word"]).tolist() == [
        [b"The", b"cat", b"sat"],
        [b"Hi", b"", b""],
    ]
    assert outputs.keys() == server.ask("dragnn:predict", {"inputs": texts})["outputs"].keys()


def _declaring(value, *shape):
    proto = tf.make_tensor_proto(value)
    proto.tensor_shape.CopyFrom(tf.TensorShape(shape).as_proto())
    return proto


@pytest.mark.parametrize(
    ("request_", "code", "text"),
    [
        (predict_pb2.PredictRequest(), "INVALID_ARGUMENT", "Missing ModelSpec"),
        (_request(spec={"name": "half"}), "NOT_FOUND", "Latest(half)"),
        (_request(spec={"name": "é" * 9000}), "NOT_FOUND", "Latest(é"),
        (_request(spec={"version": {"value": 0}}), "NOT_FOUND", "Specific(m, 0)"),
        (_request("other"), "FAILED_PRECONDITION", '"other" not found'),
        (_request(z=1.0), "INVALID_ARGUMENT", "Sent extra: {z}. Missing but required: {x}"),
        (_request(x=np.float64([[1]])), "INVALID_ARGUMENT", "float32 but float64 is provided"),
        (_request(outputs=["z"], x=1.0), "INVALID_ARGUMENT", "alias not found in signature: z"),
        (_request(x=_declaring(np.ones(3, "f"), 2, 1)), "INVALID_ARGUMENT", "has 12 bytes"),
        (_request(x=_declaring(1.0, None)), "INVALID_ARGUMENT", "impossible shape"),
        (_request(x=_declaring(1.0, 10**8, 1)), "RESOURCE_EXHAUSTED", "1,000,000 bytes"),
        (_request("sums", x=_declaring(1.0, 10**12, 0)), "RESOURCE_EXHAUSTED", "limit"),
        (_request("words", x=_declaring("a" * 1000, 10**4)), "RESOURCE_EXHAUSTED", "limit"),
        (_request("outer", x=np.ones(10**5, "f")), "RESOURCE_EXHAUSTED", "--max_reply_bytes"),
        (_request(x=np.ones((300_000, 1), "f")), "RESOURCE_EXHAUSTED", "larger than max"),
    ],
)
def test_a_bad_request_gets_its_cause(stub, request_, code, text):
    _refused(stub.Predict, request_, code, text)


def test_bytes_that_are_no_message(channel):
    call = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
    _refused(call, b"\xff\xff", "INVALID_ARGUMENT", "not a PredictRequest")


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl, from conda-forge")
def test_grpcurl_finds_every_service_by_reflection(server):
    def grpcurl(*words, request=None):
        data = ["-d", json.dumps(request)] if request is not None else []
        command = ["grpcurl", "-plaintext", *data, server.target, *words]
        done = subprocess.run(
            command, capture_output=True, text=True, env={**os.environ, "NO_PROXY": "*"}
        )
        return done.stdout + done.stderr

    prediction, inference = "tensorflow.serving.PredictionService", "inference.GRPCInferenceService"
    assert {prediction, inference, "grpc.health.v1.Health"} < set(grpcurl("list").split())
    assert "rpc ModelInfer" in grpcurl("describe")
    for name in ("", "PredictionService", inference):
        answer = grpcurl("grpc.health.v1.Health/Check", request={"service": name})
        assert json.loads(answer) == {"status": "SERVING"}
    assert "NotFound" in grpcurl("grpc.health.v1.Health/Check", request={"service": "other"})
    x = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 1}]}, "float_val": [2]}
    request = {"model_spec": {"name": "m"}, "inputs": {"x": x}}
    answer = json.loads(grpcurl(f"{prediction}/Predict", request=request))
    assert [3] in answer["outputs"]["y"].values()
    request = {"model_spec": {"name": "m"}, "metadata_field": ["signature_def"]}
    assert "serving_default" in grpcurl(f"{prediction}/GetModelMetadata", request=request)
