"""Random functions give TensorFlow's result on every call, or fail where it does."""

import numpy as np
import pytest
from assertions import difference
from random_functions import SPECS, random_calls, random_function
from tf_compare import Converted, tf

from cellmill.base.errors import InputError


def differences(seed, backends, count=24):
    """How each call differs, and how many of them TensorFlow answers."""
    model = Converted.of(random_function(seed), [], specs=SPECS, backends=backends)
    found, answered = [], 0
    for call in random_calls(seed, count):
        try:
            expected = model.expected(call)["z"]
            answered += 1
        except tf.errors.OpError as error:
            if "stack elements of an empty list" in error.message:
                continue  # TensorFlow lacks their shape, which cellmill knows
            expected = None
        for backend in backends:
            try:
                actual = model.run(backend, call)["z"]
                problem = "is answered" if expected is None else difference(actual, expected, 1e-4)
            except InputError as error:
                problem = None if expected is None else f"is refused: {error}"
            if problem:
                shown = {name: np.shape(x) or x.item() for name, x in call.items()}
                found.append(f"seed {seed} on {backend}: {shown} {problem}")
    return found, answered


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("backend", "seeds"),
    [("reference", range(60)), ("myelin", range(60, 80)), ("xla", range(80, 88))],
)
def test_random_functions(backend, seeds):
    results = [differences(seed, [backend]) for seed in seeds]
    assert [problem for found, _ in results for problem in found] == []
    assert sum(answered for _, answered in results) > 8 * len(seeds)
