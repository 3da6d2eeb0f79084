"""The files written by TensorFlow, and how their expected tensors are described."""

import gzip
import hashlib
import json

import numpy as np
from assertions import tensor_bytes
from shared_data import SHARED

GOLDEN = SHARED / "golden" / "tensorflow"

_ENUM_NAMES = {"float32": "DT_FLOAT", "float64": "DT_DOUBLE", "float16": "DT_HALF"}


def samples(kind):
    """The manifest's entries of one kind; none without the shared folder."""
    manifest = GOLDEN / "manifest.json"
    return json.loads(manifest.read_bytes())[kind] if manifest.is_file() else []


def expected_of(sample):
    data = (GOLDEN / sample["expected"]).read_bytes()
    return json.loads(gzip.decompress(data) if sample["expected"].endswith(".gz") else data)


def enum_name(type_name):
    return _ENUM_NAMES.get(type_name, f"DT_{type_name.upper()}")


def digest(array):
    return hashlib.sha256(tensor_bytes(array)).hexdigest()


def random_tensor(rng, dtype, shape):
    """Random bit patterns, or random bytes for `object`."""
    count = int(np.prod(shape))
    if dtype == np.dtype(object):
        values = np.empty(count, object)
        values[:] = [rng.bytes(rng.choice([0, 1, 5, 200])) + b"\0" * (n % 2) for n in range(count)]
        return values.reshape(shape)
    if dtype == np.dtype(bool):
        return rng.integers(0, 2, count).astype(bool).reshape(shape)
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype).reshape(shape)
