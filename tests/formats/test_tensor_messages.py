import numpy as np
import pytest
from assertions import assert_identical
from format_targets import ARRAYS
from google.protobuf.any_pb2 import Any

from cellmill.base.errors import FormatError
from cellmill.formats import TensorResponse, encode_tensor, parse_tensor
from cellmill.formats.tensors import dtype_name, shape_from_proto
from cellmill.protos.serving_pb2 import RecvTensorResponse
from cellmill.protos.tensor_pb2 import DT_FLOAT_REF, TensorProto, TensorShapeProto

MATRIX = ARRAYS["float"]


def message(*sizes, **fields):
    return TensorProto(tensor_shape={"dim": [{"size": size} for size in sizes]}, **fields)


@pytest.mark.parametrize("buffer", [bytes, bytearray, memoryview])
def test_content_is_a_read_only_view(buffer):
    tensor_data, response_data = encode_tensor(MATRIX), TensorResponse(MATRIX).encode()
    for data, parse in (
        (buffer(tensor_data), parse_tensor),
        (buffer(response_data), lambda data: TensorResponse().parse(data).tensor),
        (buffer(response_data), lambda data: TensorResponse().parse([data]).tensor),
    ):
        tensor = parse(data)
        assert_identical(tensor, MATRIX)
        assert np.shares_memory(tensor, np.frombuffer(data, np.uint8))
        assert not tensor.flags.writeable


@pytest.mark.parametrize(
    ("proto", "problem"),
    [
        (message(2**40, dtype="DT_FLOAT", float_val=[1]), "limit on repeated values"),
        (message(2**28, dtype="DT_STRING"), "limit on repeated values"),
        (message(2**40, dtype="DT_FLOAT", tensor_content=b"1234"), "has 4 bytes"),
        (message(2**40, dtype="DT_STRING", tensor_content=b"\x01a"), "strings in only 2 bytes"),
        (message(1, dtype="DT_STRING", tensor_content=b"\x05a"), "declares 5 bytes"),
        (message(-1, dtype="DT_FLOAT"), "impossible shape"),
        (message(dtype="DT_VARIANT"), "is a variant"),
        (message(), "type number 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tensors(proto, problem):
    with pytest.raises(FormatError, match=problem):
        parse_tensor(proto.SerializeToString())


def test_a_tensor_too_large_for_a_message_is_refused_unread():
    with pytest.raises(FormatError, match="under 2 GiB"):
        encode_tensor(np.broadcast_to(np.float32(0), 2**29))


def test_names_and_partial_shapes():
    assert dtype_name(DT_FLOAT_REF) == "float32"
    assert shape_from_proto(message(-1, 3).tensor_shape) == (None, 3)
    assert shape_from_proto(TensorShapeProto(unknown_rank=True)) is None


def test_reuse_keeps_nothing_of_the_last_message():
    options = Any(type_url="example/options", value=b"1")
    full = TensorResponse(MATRIX, send_start_micros=5, transport_options=options).encode()
    response = TensorResponse()
    assert response.parse(full) is response
    assert (response.send_start_micros, response.transport_options) == (5, options)
    response.parse(TensorResponse(is_dead=True).encode())
    assert (response.is_dead, response.send_start_micros) == (True, 0)
    assert (response.transport_options, response.tensor.shape) == (None, (0,))
    response.clear()
    assert (response.tensor, response.is_dead) == (None, False)
    with pytest.raises(FormatError):
        response.parse(full).parse(full[:-1])
    assert (response.tensor, response.send_start_micros) == (None, 0)


@pytest.mark.parametrize(
    "out", [bytearray(30), np.empty((2, 3), "f4"), np.empty(9, "f4"), np.empty((3, 2), "f4").T]
)
def test_the_tensor_goes_into_the_callers_buffer(out):
    tensor = TensorResponse.parse(TensorResponse(MATRIX).encode(), out=out).tensor
    assert_identical(tensor, MATRIX)
    assert np.shares_memory(tensor, np.asarray(out))


@pytest.mark.parametrize(
    ("out", "problem"),
    [(bytes(24), "read-only"), (bytearray(23), "only 23"), (np.empty(6, "i4"), "cannot take")],
)
def test_an_unfit_buffer_is_refused(out, problem):
    with pytest.raises(FormatError, match=problem):
        TensorResponse.parse(TensorResponse(MATRIX).encode(), out=out)


def test_allocating_from_metadata():
    head = RecvTensorResponse(tensor=message(2, 3, dtype="DT_FLOAT"), send_start_micros=9)
    response = TensorResponse.allocate(head)
    assert_identical(response.tensor, np.zeros((2, 3), np.float32))
    assert response.tensor.flags.writeable
    assert response.send_start_micros == 9
    filled = TensorResponse.allocate(head.SerializeToString(), out=bytearray(MATRIX.tobytes()))
    assert_identical(filled.tensor, MATRIX)
    with pytest.raises(FormatError, match="2 GiB"):
        TensorResponse.allocate(RecvTensorResponse(tensor=message(2**40, dtype="DT_FLOAT")))


def test_placing_on_a_device_keeps_64_bits_and_lets_go_of_the_buffer():
    import jax

    device, values = jax.devices("cpu")[0], np.int64([2**40 + 3] * 64)
    data = bytearray(TensorResponse(values).encode())
    response = TensorResponse(device=device)
    tensor = response.parse(data).tensor
    data[:] = bytes(len(data))
    assert tensor.devices() == {device}
    assert_identical(np.asarray(tensor), values)
    assert_identical(response.parse(TensorResponse(ARRAYS["text"]).encode()).tensor, ARRAYS["text"])
