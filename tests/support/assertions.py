"""Comparisons of arrays, and a bound on memory."""

import contextlib
import struct
import tracemalloc

import numpy as np

FLOATS = {"bfloat16", "float16", "float32", "float64"}


def tensor_bytes(array):
    if array.dtype == object:
        return b"".join(struct.pack("<Q", len(item)) + item for item in array.flat)
    return array.tobytes()


def assert_identical(actual, expected):
    """Compares bits, so that NaN and -0.0 count."""
    assert isinstance(actual, np.ndarray)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert tensor_bytes(actual) == tensor_bytes(expected)


def difference(actual, expected, limit):
    """What tells two arrays apart, in dtype, shape or value, or None.

    `limit` is both the relative and the absolute tolerance. With None, the values must be equal.
    """
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    if limit is None:
        wrong = np.asarray(actual != expected)
    else:
        wide = actual.astype(np.complex128), expected.astype(np.complex128)
        wrong = ~np.isclose(*wide, rtol=limit, atol=limit, equal_nan=True)
    if not wrong.any():
        return None
    places = np.argwhere(wrong)[:3].tolist()
    return (
        f"differs in {wrong.sum()} of {wrong.size}, at {places}: "
        f"{actual[wrong][:3].tolist()}, not {expected[wrong][:3].tolist()}"
    )


def assert_close(actual, expected, limit, what):
    """Floats must be within `limit`, and all else equal."""
    problem = difference(actual, expected, limit if expected.dtype.name in FLOATS else None)
    assert problem is None, f"{what} {problem}"


@contextlib.contextmanager
def allocating_less_than(limit):
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < limit, f"the peak was {peak:,} bytes"
