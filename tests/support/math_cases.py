"""Hard arguments for the maths library, and NumPy's results for them in a wider type."""

import math
from functools import cache

import ml_dtypes
import numpy as np

from cellmill.backends.myelin.mathlib import BINARY, UNARY

FUNCTIONS = sorted(UNARY | BINARY)
ORACLES = {
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "round": np.rint,
    "pow": np.power,
    "atan2": np.arctan2,
    "rem": np.fmod,
}
# The most units in the last place. For float64 they include the error of the oracle.
ULPS = {"floor": 0, "ceil": 0, "round": 0, "rem": 0, "tanh": 6, "erf": 7, "erfc": 8}
USUAL_ULPS = 3


def _edges(dtype):
    limits = np.finfo(dtype)
    sizes = [0, 0.5, 1, 1.5, 2, 2.5, 3, 10, 1 - limits.epsneg, 1 + limits.eps, 1 / limits.eps + 1]
    sizes += [limits.smallest_subnormal, limits.tiny, limits.max, np.inf, np.nan]
    return np.array([sign * size for size in sizes for sign in (1, -1)], dtype)


def _spread(generator, dtype, count):
    anything = np.frombuffer(generator.bytes(count * np.dtype(dtype).itemsize), dtype)
    ranges = [generator.uniform(-end, end, count) for end in (1, 5, 30, 110, 760, 2e6)]
    near_one = 1 + generator.normal(size=count) * 10 ** generator.uniform(-16, 0, count)
    zeros_of_waves = generator.integers(0, 10**6, count) * (np.pi / 2)
    parts = [part.astype(dtype) for part in (*ranges, near_one, zeros_of_waves)]
    return np.concatenate([anything, *parts])


@cache
def case(name, dtype):
    """The operands, and the expected results."""
    generator, edges = np.random.default_rng(1), _edges(dtype)
    x = _spread(generator, dtype, 1500)
    with np.errstate(all="ignore"):
        if name in UNARY:
            # No double is closer to a multiple of pi / 2 than this one.
            operands = [np.concatenate([edges, x, np.array([6381956970095103 * 2.0**797], dtype)])]
        else:
            y = generator.permutation(x)
            large = generator.uniform(-1, 1, len(x)) * np.log(np.finfo(dtype).max) / np.log(abs(x))
            xs = [np.repeat(edges, len(edges)), x, x, abs(x)]
            ys = [np.tile(edges, len(edges)), y, np.rint(y), large.astype(dtype)]
            operands = [np.concatenate(xs), np.concatenate(ys)]
        wide = np.float64 if dtype == "float32" or name.startswith("erf") else np.longdouble
        oracle = ORACLES.get(name) or getattr(np, name)
        return operands, oracle(*(operand.astype(wide) for operand in operands))


def errors_in_ulps(actual, expected):
    """Infinite wherever NaN, an infinity or the sign is wrong."""
    with np.errstate(all="ignore"):
        nearest = expected.astype(actual.dtype)
        errors = np.abs(actual - expected) / np.spacing(np.abs(nearest) / 2) / 2
        errors = np.where(actual == nearest, np.minimum(np.nan_to_num(errors), 0.5), errors)
    errors[np.isnan(errors) | (np.signbit(actual) != np.signbit(nearest))] = np.inf
    errors[np.isnan(actual) & np.isnan(nearest)] = 0
    return errors


def check(name, dtype, actual):
    operands, expected = case(name, dtype)
    errors = errors_in_ulps(actual, expected)
    worst = int(np.argmax(errors))
    arguments = [operand[worst] for operand in operands]
    assert errors[worst] <= ULPS.get(name, USUAL_ULPS), (name, arguments, actual[worst])


HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


@cache
def rounding_case(half, dtype):
    """Each 16-bit float, the ties between them and their neighbours, with the bits they give."""
    count = int(np.array(np.inf, HALVES[half]).view(np.uint16))
    below = np.arange(count, dtype=np.uint16)
    values = below.view(HALVES[half]).astype(np.float64)
    ties = (values + np.diff(values, append=2 * values[-1] - values[-2]) / 2).astype(dtype)
    extremes = np.array([np.finfo(dtype).max, np.inf], dtype)
    sizes = [
        values.astype(dtype),
        np.nextafter(ties, 0),
        ties,
        np.nextafter(ties, np.inf),
        extremes,
    ]
    bits = [below, below, below + below % 2, below + 1, np.full(2, count, np.uint16)]
    sizes, bits = np.concatenate(sizes), np.concatenate(bits)
    return np.concatenate([sizes, -sizes]), np.concatenate([bits, bits | 0x8000])
