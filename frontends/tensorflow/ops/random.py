"""Random ops that draw anew on each call.

The host draws one seed, and compiled code hashes it with each element's place. So dropout behind a
flag leaves its model in one compiled cell, and costs next to nothing while it is switched off.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....graph import dtypes, host, sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.sizes import Dim
from ..op import Op
from ..registry import Result, register_op
from .formulas import ranked, wide
from .variables import current, store

# The step and the mixing rounds of the generator SplitMix64.
_STEP = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
# A normal number is beyond two deviations in this many tries less than once in 10^10.
_TRIES = 8
# An op's own seeds only make TensorFlow repeat its sequence in each new process.
_SEEDS = {"seed": 0, "seed2": 0}


def _mixed(b: Builder, x: Value) -> Value:
    for shift, factor in _ROUNDS:
        x = b.mul(b.binary("xor", x, b.binary("shr", x, shift)), factor)
    return x


def _key(op: Op) -> Value:
    """A uint64 that differs for each call, each use of this function, and each trip of a loop."""
    b, tracer = op.b, op.tracer
    if tracer.is_in_loop:
        return b.host(host.SEED, [], [("uint64", ())])[0]
    if tracer.seed is None:
        with b.outermost():
            (tracer.seed,) = b.host(host.SEED, [], [("uint64", ())])
    tracer.draws += 1
    return _mixed(b, b.add(tracer.seed, tracer.draws * _STEP % 2**64))


def _bits(op: Op, shape: Sequence[Dim]) -> Value:
    b = op.b
    places = b.reshape(b.iota(sizes.product(shape), "uint64"), shape)
    return _mixed(b, b.add(b.mul(places, _STEP), _key(op)))


def _uniform(op: Op, shape: Sequence[Dim], dtype: str) -> Value:
    """Numbers in [0, 1), with as many digits as keep the largest below 1."""
    if dtype not in dtypes.FLOATS:
        op.refuse(f"it cannot draw numbers of {dtype}")
    b, digits = op.b, int(dtypes.float_info(dtype).nmant)
    whole = b.cast(b.binary("shr", _bits(op, shape), 64 - digits), "int64")
    return b.mul(b.cast(whole, dtype), 2.0**-digits)


def _normal(op: Op, shape: Sequence[Dim], dtype: str) -> Value:
    """Box and Muller's transform."""
    b, exact = op.b, "float32" if dtype in dtypes.HALVES else dtype
    logs = b.unary("log", b.sub(1, _uniform(op, shape, exact)))
    angles = b.mul(_uniform(op, shape, exact), 2 * math.pi)
    return b.cast(b.mul(b.unary("sqrt", b.mul(logs, -2)), b.unary("cos", angles)), dtype)


@register_op("RandomUniform", "dtype T", **_SEEDS)
def _random_uniform(op: Op) -> Value:
    return _uniform(op, op.dims(0), op.attrs["dtype"])


@register_op("RandomStandardNormal", "dtype T", **_SEEDS)
def _random_normal(op: Op) -> Value:
    return _normal(op, op.dims(0), op.attrs["dtype"])


@register_op("TruncatedNormal", "dtype T", **_SEEDS)
def _truncated_normal(op: Op) -> Value:
    b, shape, dtype = op.b, op.dims(0), op.attrs["dtype"]
    result = b.full(shape, 0, dtype)
    for _ in range(_TRIES):
        drawn = _normal(op, shape, dtype)
        result = b.select(b.lt(b.unary("abs", drawn), 2), drawn, result)
    return result


@register_op("RandomUniformInt", "Tout T", **_SEEDS)
def _random_integers(op: Op) -> Value:
    b, shape = op.b, op.dims(0)
    low, high = (b.cast(ranked(op, index, 0), "int64") for index in (1, 2))
    is_empty = b.eq(b.size(sizes.product(shape)), 0)
    b.check(b.binary("or", is_empty, b.lt(low, high)), "random integers need minval < maxval")
    offsets = b.binary("rem", _bits(op, shape), b.bitcast(b.sub(high, low), "uint64"))
    return b.cast(b.add(low, b.bitcast(offsets, "int64")), op.attrs["Tout"])


@register_op("Multinomial", "T", output_dtype="int64", **_SEEDS)
def _categorical(op: Op) -> Value:
    """Finds where a uniform number falls among the running sums of the weights."""
    b, logits = op.b, wide(op.b, ranked(op, 0, 2))
    rows, classes = logits.shape
    b.require(classes, ">=", 1, "drawing a class")
    # TensorFlow never draws a class whose logit is not finite.
    logits = b.select(b.lt(b.unary("abs", logits), math.inf), logits, -math.inf)
    weights = b.unary("exp", b.sub(logits, b.reduce("max", logits, [1], keepdims=True)))
    sums = b.cumulate("add", b.cast(weights, "float64"), 1)
    totals = b.slice_axis(sums, 1, classes - 1, 1)
    marks = b.mul(_uniform(op, [rows, op.dim(1)], "float64"), totals)
    is_passed = b.unary("not", b.lt(b.expand_dims(marks, 2), b.expand_dims(sums, 1)))
    return b.reduce("add", b.cast(is_passed, op.attrs["output_dtype"]), [2])


@register_op("RandomShuffle", "T", **_SEEDS)
def _shuffle(op: Op) -> Value:
    b, x = op.b, op.value(0)
    if not x.rank:
        return x
    return b.gather(x, b.argsort(b.bitcast(_bits(op, x.shape[:1]), "int64")), checked=False)


@register_op("RandomGamma", "S T", **_SEEDS)
@register_op("RandomPoisson", "S dtype", **_SEEDS)
@register_op("RandomPoissonV2", "S", R="float64", dtype="int64", **_SEEDS)
def _by_rejection(op: Op) -> Value:
    """These take an unknown number of tries for each element, so the host draws them."""
    b, parameters = op.b, op.value(1)
    shape, dtype = (*op.dims(0), *parameters.shape), op.attrs.get("dtype", parameters.dtype)
    operands = [_key(op), b.broadcast(b.cast(parameters, "float64"), shape)]
    settings = {"distribution": "gamma" if op.type == "RandomGamma" else "poisson"}
    return b.cast(b.host("random.draw", operands, [("float64", shape)], settings)[0], dtype)


@register_op("RngReadAndSkip")
def _read_and_skip(op: Op) -> Result:
    """Moves on a tf.random.Generator. Its state is a variable, so its numbers are TensorFlow's."""
    b, state = op.b, current(op)
    if op.integer(1) not in (1, 3) or (state.dtype, state.shape) != ("int64", (3,)):
        op.refuse("only the algorithm Philox is supported")
    low, high, key = (b.bitcast(b.element(state, place), "uint64") for place in range(3))
    moved = b.add(low, b.mul(b.cast(ranked(op, 2, 0), "uint64"), 256))
    carried = b.add(high, b.cast(b.lt(moved, low), "uint64"))
    store(op, b.bitcast(b.stack([moved, carried, key]), "int64"))
    return state
