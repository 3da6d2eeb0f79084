"""What REST and gRPC share of this protocol: types, raw tensors, and the checks of a request."""

from __future__ import annotations

import importlib.metadata
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ....formats.dtypes import string_array
from ....graph import dtypes
from ....graph.dtypes import Array
from ....runtime.signature import TensorSpec
from ...calls.endpoint import Endpoint
from ...calls.lane import Arrays
from ...errors import RequestError, too_large
from ...models.registry import Choice
from ...models.servable import Servable
from ...transport.gateway import Request
from ..documents import check_keys
from ..json_tensors import MAX_RANK

_DATATYPES = {
    **{name: name.upper() for name in ("bool", *dtypes.INTEGERS)},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "string": "BYTES",
}
_SIGNATURE = "signature_name"
# Hints, which cannot change an answer. Sequences, shared memory and `classification` would.
HINTS = ("priority", "timeout", "content_type", "headers")


class Given(NamedTuple):
    """An input of a request, whose values are still in the form of the wire."""

    name: str
    datatype: str
    shape: Sequence[int]
    values: Callable[[str], Array]  # as a vector of this dtype


def datatype_of(dtype: str) -> str:
    if dtype not in _DATATYPES:
        raise RequestError(f"This protocol has no type for {dtype}", "UNIMPLEMENTED")
    return _DATATYPES[dtype]


def choice_of(name: str, version: str) -> Choice:
    """A version that is not a number is a label."""
    is_number = re.fullmatch("[0-9]{1,32}", version)
    return Choice(name, int(version)) if is_number else Choice(name, None, version or None)


def from_raw(data: bytes | memoryview, dtype: str) -> Array:
    """Values are little-endian. Each string follows its length, which takes four bytes."""
    if dtype == "string":
        items, end = [], 0
        while end < len(data):
            start = end + 4
            end = start + int.from_bytes(data[end:start], "little")
            items.append(bytes(data[start:end]))
        if end > len(data):
            raise RequestError("Its last string is cut short")
        return string_array(items)
    kind = dtypes.to_numpy(dtype)
    if len(data) % kind.itemsize:
        raise RequestError(f"Its {len(data):,} bytes are not a whole number of values")
    if dtype == "bool":
        return np.frombuffer(data, np.uint8).astype(bool)
    return np.require(np.frombuffer(data, kind), requirements="A")


def to_raw(array: Array) -> bytes:
    if array.dtype == object:
        return b"".join([len(item).to_bytes(4, "little") + item for item in array.flat])
    return array.tobytes()


def _array(given: Given, dtype: str, free_bytes: int, limit: int) -> Array:
    shape = list(given.shape)
    if given.datatype != datatype_of(dtype):
        raise RequestError(f"Its datatype is {given.datatype!r}, but must be {datatype_of(dtype)}")
    if len(shape) > MAX_RANK or not all(type(size) is int and size >= 0 for size in shape):
        raise RequestError(f"Its shape must be up to {MAX_RANK} sizes, with none below 0")
    if math.prod(filter(None, shape)) * dtypes.to_numpy(dtype).itemsize > free_bytes:
        raise too_large("The size of the input tensors", limit)
    values = given.values(dtype)
    if values.size != math.prod(shape) or (values.ndim > 1 and list(values.shape) != shape):
        raise RequestError(f"Its shape is {shape}, but its values' is {list(values.shape)}")
    return values.reshape(shape)


def prepare(
    servable: Servable,
    parameters: Mapping[str, Any],
    inputs: Sequence[Given],
    wanted: Sequence[str],
    limit: int,
) -> tuple[Endpoint, Arrays]:
    """The signature that a request is for, and its inputs."""
    check_keys(parameters, (_SIGNATURE, "binary_data_output", *HINTS), "'parameters'")
    if type(signature := parameters.get(_SIGNATURE, "")) is not str:
        raise RequestError(f"The parameter {_SIGNATURE!r} must be a string")
    names = [given.name for given in inputs]
    endpoint = servable.endpoint(signature, names)
    specs = endpoint.signature.inputs
    _check_names(names, specs, "input")
    _check_names(wanted, endpoint.signature.outputs, "output")
    if missing := [name for name in specs if name not in names and name not in endpoint.defaults]:
        raise RequestError(f"The input {missing[0]!r} is missing")
    arrays: dict[str, Array] = {}
    for given in inputs:
        free_bytes = limit - sum([array.nbytes for array in arrays.values()])
        try:
            arrays[given.name] = _array(given, specs[given.name].dtype, free_bytes, limit)
        except RequestError as cause:
            problem = f"The input {given.name!r}: {cause}"
            raise RequestError(problem, cause.code, cause.http_status) from None
    return endpoint, arrays


def _check_names(names: Iterable[str], specs: Mapping[str, TensorSpec], kind: str) -> None:
    seen = set()
    for name in names:
        if name not in specs:
            raise RequestError(f"There is no {kind} {name!r}. The model has: {', '.join(specs)}")
        if name in seen:
            raise RequestError(f"The {kind} {name!r} is named twice")
        seen.add(name)


def describe(name: str, dtype: str, shape: Iterable[int | None]) -> dict[str, Any]:
    sizes = [-1 if size is None else size for size in shape]
    return {"name": name, "datatype": datatype_of(dtype), "shape": sizes}


def model_metadata(request: Request, choice: Choice) -> dict[str, Any]:
    """Describes the default signature. The protocol knows of no others."""
    servable = request.find(choice)
    signature = servable.endpoint("").signature
    statuses = request.gateway.registry.statuses(choice)
    return {
        "name": servable.name,
        "versions": [str(n) for n in sorted(statuses) if statuses[n].state == "AVAILABLE"],
        "platform": "cellmill",
        "inputs": [describe(name, x.dtype, x.shape) for name, x in signature.inputs.items()],
        "outputs": [describe(name, x.dtype, x.shape) for name, x in signature.outputs.items()],
    }


@cache
def server_metadata() -> dict[str, Any]:
    version = importlib.metadata.version("cellmill")
    return {"name": "cellmill", "version": version, "extensions": ["binary_tensor_data"]}
