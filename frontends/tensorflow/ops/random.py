"""Random ops that draw anew on each call."""

from __future__ import annotations

from ....graph import sizes
from ....graph.ir import Value
from ....graph.nn import random
from ..op import Op
from ..registry import Result, register_op
from .variables import current, store

# A normal number is beyond two deviations in this many tries less than once in 10^10.
_TRIES = 8
# An op's own seeds only make TensorFlow repeat its sequence in each new process.
_SEEDS = {"seed": 0, "seed2": 0}


@register_op("RandomUniform", "dtype T", **_SEEDS)
def _random_uniform(op: Op) -> Value:
    return random.uniform(op.b, op.dims(0), op.attrs["dtype"])


@register_op("RandomStandardNormal", "dtype T", **_SEEDS)
def _random_normal(op: Op) -> Value:
    return random.normal(op.b, op.dims(0), op.attrs["dtype"])


@register_op("TruncatedNormal", "dtype T", **_SEEDS)
def _truncated_normal(op: Op) -> Value:
    b, shape, dtype = op.b, op.dims(0), op.attrs["dtype"]
    result = b.full(shape, 0, dtype)
    for _ in range(_TRIES):
        drawn = random.normal(op.b, shape, dtype)
        result = b.select(b.lt(b.unary("abs", drawn), 2), drawn, result)
    return result


@register_op("RandomUniformInt", "Tout T", **_SEEDS)
def _random_integers(op: Op) -> Value:
    b, shape = op.b, op.dims(0)
    low, high = (b.cast(op.ranked(index, 0), "int64") for index in (1, 2))
    is_empty = b.eq(b.size(sizes.product(shape)), 0)
    b.check(b.binary("or", is_empty, b.lt(low, high)), "random integers need minval < maxval")
    offsets = b.binary("rem", random.bits(op.b, shape), b.bitcast(b.sub(high, low), "uint64"))
    return b.cast(b.add(low, b.bitcast(offsets, "int64")), op.attrs["Tout"])


@register_op("Multinomial", "T", output_dtype="int64", **_SEEDS)
def _categorical(op: Op) -> Value:
    logits = op.ranked(0, 2)
    draws = random.uniform(op.b, [logits.shape[0], op.dim(1)], "float64")
    return random.categorical(op.b, logits, draws, op.attrs["output_dtype"])


@register_op("RandomShuffle", "T", **_SEEDS)
def _shuffle(op: Op) -> Value:
    b, x = op.b, op.value(0)
    if not x.rank:
        return x
    return b.gather(x, b.argsort(b.bitcast(random.bits(op.b, x.shape[:1]), "int64")), checked=False)


@register_op("RandomGamma", "S T", **_SEEDS)
@register_op("RandomPoisson", "S dtype", **_SEEDS)
@register_op("RandomPoissonV2", "S", R="float64", dtype="int64", **_SEEDS)
def _by_rejection(op: Op) -> Value:
    """These take an unknown number of tries for each element, so the host draws them."""
    b, parameters = op.b, op.value(1)
    shape, dtype = (*op.dims(0), *parameters.shape), op.attrs.get("dtype", parameters.dtype)
    operands = [random.key(b), b.broadcast(b.cast(parameters, "float64"), shape)]
    settings = {"distribution": "gamma" if op.type == "RandomGamma" else "poisson"}
    return b.cast(b.host("random.draw", operands, [("float64", shape)], settings)[0], dtype)


@register_op("RngReadAndSkip")
def _read_and_skip(op: Op) -> Result:
    """Moves on a tf.random.Generator. Its state is a variable, so its numbers are TensorFlow's."""
    b, state = op.b, current(op)
    if op.integer(1) not in (1, 3) or (state.dtype, state.shape) != ("int64", (3,)):
        op.refuse("only the algorithm Philox is supported")
    low, high, key = (b.bitcast(b.element(state, place), "uint64") for place in range(3))
    moved = b.add(low, b.mul(b.cast(op.ranked(2, 0), "uint64"), 256))
    carried = b.add(high, b.cast(b.lt(moved, low), "uint64"))
    store(op, b.bitcast(b.stack([moved, carried, key]), "int64"))
    return state
