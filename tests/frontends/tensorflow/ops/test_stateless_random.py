"""Seeded random ops give TensorFlow's own numbers."""

import numpy as np
import pytest
from tf_compare import Converted, compare, floats, tf

from cellmill.base.errors import ModelError

RAW, RANDOM = tf.raw_ops, tf.random


def draws(x, seed, counter):
    shape, results = tf.shape(x), {}
    for dtype in ("float32", "float64", "float16", "bfloat16"):
        for name in ("RandomUniform", "RandomNormal", "TruncatedNormal"):
            old, new = (getattr(RAW, f"Stateless{name}{form}") for form in ("", "V2"))
            results[f"{name}_{dtype}"] = (
                old(shape=shape, seed=seed, dtype=dtype),
                new(shape=shape, key=counter[1:], counter=counter, alg=1, dtype=dtype),
            )
    for dtype in (tf.int32, tf.int64):
        limits = {"minval": tf.constant(dtype.min + 1, dtype), "maxval": tf.constant(77, dtype)}
        results[dtype.name] = (
            RANDOM.stateless_uniform(shape, seed, -5, 9, dtype, alg="philox"),
            RAW.StatelessRandomUniformInt(shape=shape, seed=seed, **limits),
        )
    for dtype in ("int32", "int64", "uint32", "uint64"):
        results[f"bits_{dtype}"] = (
            RANDOM.stateless_uniform(shape, tf.cast(seed, tf.int32), None, None, dtype),
            RAW.StatelessRandomUniformFullInt(shape=shape, seed=seed, dtype=dtype),
        )
    results["keys"] = tuple(RAW.StatelessRandomGetKeyCounterAlg(seed=seed))
    results["split"] = RANDOM.split(seed, 3), RANDOM.fold_in(seed, 5)
    results["dropout"] = tf.nn.experimental.stateless_dropout(x, 0.5, seed)
    return results


def test_every_distribution_and_type():
    # The counter carries into its high half within the first call.
    counter = np.array([2**64 - 3, 2**63 + 5], np.uint64)
    calls = [
        {"x": floats(rows, 7), "seed": np.array(seed, np.int64), "counter": counter}
        for rows, seed in [(41, [1, 2]), (1, [-3, 2**40]), (0, [0, 0])]
    ]
    compare(draws, *calls, backends=["reference"])


def test_classes_are_drawn_from_logits():
    def function(logits, seed):
        return {
            dtype: RANDOM.stateless_categorical(tf.cast(logits, dtype), 3, seed, kind)
            for dtype, kind in [("float32", tf.int64), ("float16", tf.int32)]
        }

    # So little work that TensorFlow does it on one thread.
    masked = np.where(floats(4, 9, seed=1) > 0.5, -np.inf, floats(4, 9)).astype("float32")
    seeds = [np.array(seed, np.int32) for seed in ([1, 2], [-7, 0])]
    calls = [{"logits": x, "seed": s} for x in (masked, floats(1, 5000)) for s in seeds]
    compare(function, *calls, backends=["reference", "myelin"])


def test_an_empty_range_is_an_input_error():
    def function(high):
        return {"y": RANDOM.stateless_uniform([3], [1, 2], 4, high, tf.int32)}

    model = compare(function, {"high": np.array(9, np.int32)}, backends=["reference"])
    model.rejects({"high": np.array(4, np.int32)}, "minval < maxval")


def test_threefry_is_refused():
    def function(seed):
        return {"y": RANDOM.stateless_normal([3], seed, alg="threefry")}

    with pytest.raises(ModelError, match="only the algorithm Philox"):
        Converted.of(function, [{"seed": np.array([1, 2], np.int32)}])


def test_jit_compile_is_refused_as_it_draws_other_numbers():
    compiled = tf.function(lambda seed: RANDOM.stateless_normal([3], seed), jit_compile=True)
    with pytest.raises(ModelError, match="under jit_compile"):
        Converted.of(lambda seed: {"y": compiled(seed)}, [{"seed": np.array([1, 2], np.int32)}])
