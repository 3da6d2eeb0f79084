"""Random ops whose numbers follow from a seed. They give those of TensorFlow's CPU kernels."""

from __future__ import annotations

from collections.abc import Sequence

from ....graph import dtypes
from ....graph.ir import Value
from ....graph.nn import random
from ..op import Op
from ..registry import Result, register_op

_PHILOX, _AUTO_SELECT = 1, 3
_DISTRIBUTIONS = {
    "StatelessRandomUniform": ("uniform", dtypes.FLOATS),
    "StatelessRandomNormal": ("normal", dtypes.FLOATS),
    "StatelessTruncatedNormal": ("truncated_normal", dtypes.FLOATS),
    "StatelessRandomUniformInt": ("integers", {"int32", "int64"}),
    "StatelessRandomUniformFullInt": ("bits", {"int32", "int64", "uint32", "uint64"}),
}


def _refuse_under_xla(op: Op) -> None:
    if op.tracer.is_under_xla:
        op.refuse("under jit_compile TensorFlow draws other numbers. Export the model without it")


def _key_and_counter(op: Op, index: int) -> Sequence[Value]:
    _refuse_under_xla(op)
    seed = op.b.coerce(op.value(index), [2], "a seed")
    return op.b.host("philox.key_and_counter", [seed], [("uint64", [1]), ("uint64", [2])])


@register_op("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg", Tseed="int64")
def _scrambled_seed(op: Op) -> Result:
    key, counter = _key_and_counter(op, 0)
    return {"key": key, "counter": counter, "alg": _algorithm(op)}


@register_op("StatelessRandomGetAlg")
def _algorithm(op: Op) -> Value:
    return op.b.constant(_PHILOX, "int32")


def _draw(op: Op, key: Value, counter: Value, limits: Sequence[Value]) -> Value:
    b, dtype, shape = op.b, op.attrs["dtype"], op.dims(0)
    distribution, allowed = _DISTRIBUTIONS[op.type.removesuffix("V2")]
    _refuse_under_xla(op)
    if dtype not in allowed:
        op.refuse(f"it cannot draw numbers of {dtype}")
    operands = [b.size_vector(shape), key, counter, *(b.coerce(x, [], "a limit") for x in limits)]
    settings = {"distribution": distribution, "dtype": dtype}
    return b.host("philox.draw", operands, [(dtype, shape)], settings)[0]


@register_op("StatelessRandomUniformFullInt", "T Tseed", dtype="uint64")
@register_op("StatelessRandomUniformInt", "T Tseed dtype")
@register_op("StatelessRandomUniform StatelessRandomNormal", "T Tseed", dtype="float32")
@register_op("StatelessTruncatedNormal", "T Tseed", dtype="float32")
def _from_seed(op: Op) -> Value:
    key, counter = _key_and_counter(op, 1)
    return _draw(op, key, counter, op.values[2:])


@register_op("StatelessRandomUniformFullIntV2", "Tshape", dtype="uint64")
@register_op("StatelessRandomUniformIntV2", "Tshape dtype")
@register_op("StatelessRandomUniformV2 StatelessRandomNormalV2", "Tshape", dtype="float32")
@register_op("StatelessTruncatedNormalV2", "Tshape", dtype="float32")
def _from_key(op: Op) -> Value:
    b, algorithm = op.b, op.b.cast(op.value(3), "int32")
    only = "only the algorithm Philox is supported, as on TensorFlow's CPU without XLA"
    is_philox = b.binary("or", b.eq(algorithm, _PHILOX), b.eq(algorithm, _AUTO_SELECT))
    if (known := b.evaluate(is_philox)) is not None and not known.all():
        op.refuse(only)
    b.check(is_philox, only)
    key, counter = b.coerce(op.value(1), [1], "a key"), b.slice_axis(op.value(2), 0, 0, 2)
    return _draw(op, key, counter, op.values[4:])


@register_op("StatelessMultinomial", "T Tseed", output_dtype="int64")
def _categorical(op: Op) -> Value:
    """As on one thread. TensorFlow starts a further thread's rows elsewhere in the stream."""
    logits = op.ranked(0, 2)
    shape = op.b.size_vector([logits.shape[0], op.dim(1)])
    draws = op.convert_as("StatelessRandomUniform", shape, op.value(2), dtype="float64")
    return random.categorical(op.b, logits, draws, op.attrs["output_dtype"])
