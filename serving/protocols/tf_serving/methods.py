"""Classify, Regress and metadata, as both REST and gRPC have them.

A bundle holds no method names and no tensor names, so these go by the form of a signature.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ....formats.dtypes import string_array, type_named
from ....formats.tensors import encode_tensor
from ....graph.dtypes import Array
from ....protos.example_pb2 import Example
from ....protos.serving_api_pb2 import SignatureDefMap
from ....protos.tensorflow_pb2 import TensorInfo
from ....runtime.signature import Signature, TensorSpec
from ...calls.endpoint import Endpoint
from ...errors import RequestError, check_count, too_large
from ...models.servable import Servable

CLASSIFY = "tensorflow/serving/classify"
REGRESS = "tensorflow/serving/regress"
PREDICT = "tensorflow/serving/predict"


def method_of(signature: Signature) -> str:
    if signature.inputs.keys() == {"inputs"}:
        if signature.outputs.keys() == {"outputs"}:
            return REGRESS
        if len(signature.outputs) <= 2 and signature.outputs.keys() & {"classes", "scores"}:
            return CLASSIFY
    return PREDICT


def _describe(specs: Mapping[str, TensorSpec], infos: Mapping[str, TensorInfo]) -> None:
    for name, spec in specs.items():
        info = infos[name]
        info.name = f"{name}:0"
        info.dtype = type_named(spec.dtype).number  # type: ignore[assignment]  # enums are ints
        info.tensor_shape.SetInParent()
        for size in spec.shape:
            info.tensor_shape.dim.add(size=-1 if size is None else size)


def signature_defs(servable: Servable) -> SignatureDefMap:
    message = SignatureDefMap()
    for name, endpoint in servable.endpoints.items():
        definition = message.signature_def[name]
        definition.method_name = method_of(endpoint.signature)
        _describe(endpoint.signature.inputs, definition.inputs)
        _describe(endpoint.signature.outputs, definition.outputs)
        for key, default in endpoint.defaults.items():
            definition.defaults[key].ParseFromString(encode_tensor(default))
    return message


def records_of(examples: Sequence[Example], context: Example | None, max_bytes: int) -> Array:
    """Serialized examples. Messages merge when joined, which gives each the context's features."""
    check_count(len(examples))
    shared = b"" if context is None else context.SerializeToString()
    if len(shared) * len(examples) > max_bytes:
        raise too_large("The context, repeated for each example,", max_bytes)
    return string_array([shared + example.SerializeToString() for example in examples])


def check_method(endpoint: Endpoint, method: str) -> None:
    signature = endpoint.signature
    if method_of(signature) != method or signature.inputs["inputs"].dtype != "string":
        outputs = "the one output 'outputs'" if method == REGRESS else "'classes', 'scores' or both"
        raise RequestError(
            f"The signature {endpoint.name!r} cannot {method.rpartition('/')[2]}: that takes the "
            f"one string input 'inputs', and gives {outputs}. It takes {list(signature.inputs)} "
            f"and gives {list(signature.outputs)}"
        )


def _check_output(name: str, array: Array, dtype: type, rows: int, is_shaped: bool) -> None:
    if array.dtype != dtype:
        raise RequestError(
            f"Expected {name} Tensor of {'DT_STRING' if dtype is object else 'DT_FLOAT'}"
        )
    if not is_shaped or len(array) != rows:
        form = (
            "[batch_size] or [batch_size, 1]" if name == "outputs" else "[batch_size num_classes]"
        )
        raise RequestError(
            f"Expected {name} Tensor shape: {form} with a batch size of {rows}, but got "
            f"{list(array.shape)}"
        )


async def classify(endpoint: Endpoint, records: Array) -> tuple[list[list[str]], Array]:
    """Labels and scores, with a row for each record. A model may lack either."""
    check_method(endpoint, CLASSIFY)
    outputs = await endpoint.lane.run({"inputs": records})
    classes, scores = outputs.get("classes"), outputs.get("scores")
    for name, array, dtype in (("classes", classes, object), ("scores", scores, np.float32)):
        if array is not None:
            _check_output(name, array, dtype, len(records), array.ndim == 2)
    if classes is None:
        return [[""] * outputs["scores"].shape[1]] * len(records), outputs["scores"]
    if scores is None:
        scores = np.zeros(classes.shape, np.float32)
    if classes.shape != scores.shape:
        raise RequestError(
            f"Tensors class and score should match in shape. Got {classes.shape} vs. {scores.shape}"
        )
    return [[label.decode(errors="replace") for label in row] for row in classes.tolist()], scores


async def regress(endpoint: Endpoint, records: Array) -> Array:
    """A number for each record."""
    check_method(endpoint, REGRESS)
    values = (await endpoint.lane.run({"inputs": records}))["outputs"]
    is_column = values.ndim > 0 and values.shape[1:] in ((), (1,))
    _check_output("outputs", values, np.float32, len(records), is_column)
    return values.reshape(-1)
