import math

import numpy as np
import pytest

from cellmill.graph import error_function


@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_large_float32_arrays_are_within_one_place_of_the_math_module(name):
    random = np.random.default_rng(0)
    edges = [0, -0.0, 1e-30, -1e-40, 11, -12, 3e38, np.inf, -np.inf, np.nan]
    x = np.float32([*edges, *random.uniform(-12, 12, 30_000), *random.normal(0, 1e-3, 10_000)])
    expected = np.float32([getattr(math, name)(each) for each in x])
    with np.errstate(invalid="ignore"):
        found = getattr(error_function, name)(x)
    np.testing.assert_allclose(found, expected, rtol=1.2e-7, atol=2e-45)
    assert (np.signbit(found) == np.signbit(expected))[:9].all() and (
        found == expected
    ).mean() > 0.99
