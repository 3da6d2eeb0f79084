"""Models on which inputs near zero test little, each with real inputs.

A function adds its nodes to a `FlatModel`, and gives the output and the real inputs.
"""

import numpy as np
from flat_models import FlatModel

WIDTH, ROWS = 24, 200


class Weak(FlatModel):
    def __init__(self):
        super().__init__()
        self.random = np.random.default_rng(0)
        self.unit = self.random.normal(size=(ROWS, WIDTH))
        self.x = self.input("x", [None, WIDTH])

    def by(self, op, value, numbers):
        return self.math(op, value, self.constant(np.float32(numbers)))

    def dense(self, name, value, outputs=WIDTH, gain=1.0, bias=0.0):
        kernel = self.random.normal(size=(WIDTH, outputs)) / WIDTH**0.5 * gain
        kernel = self.variable(f"{name}/kernel", np.float32(kernel))
        bias = self.variable(f"{name}/bias", np.float32(bias + np.zeros(outputs)))
        product = self.op("MatMul", value, kernel, name=f"{name}/MatMul", T=np.float32)
        return self.op("BiasAdd", product, bias, name=f"{name}/BiasAdd", T=np.float32)

    def head(self, value, **first):
        hidden = self.math("Relu", self.dense("hidden", value, **first))
        return self.math("Sigmoid", self.dense("head", hidden, 16))


def normalised(m):
    mean, spread = np.geomspace(2, 1e5, WIDTH), np.geomspace(0.01, 9, WIDTH)
    return m.head(m.by("RealDiv", m.by("Sub", m.x, mean), spread)), mean + spread * m.unit


def shrunk(m):
    """Inputs near 1 exercise every weight, at a scale where no error shows."""
    return m.head(m.by("Mul", m.x, 1 / 2000)), 2000 * m.unit


def logarithm(m):
    logs = m.math("Log", m.by("Sub", m.x, 100))
    return m.head(m.by("Sub", logs, 6)), 100 + np.exp(6 + m.unit / 2)


def root(m):
    roots = m.math("Sqrt", m.by("Sub", m.x, 500))
    return m.head(m.by("Sub", roots, 30)), 500 + (30 + m.unit) ** 2


def small_weights(m):
    return m.head(m.x, gain=1e-4), 1e4 * m.unit


def large_weights(m):
    return m.head(m.x, gain=1e4), 1e-4 * m.unit


def mean_in_the_bias(m):
    """The error of int8 grows with the mean, which the bias takes away again."""
    hidden = m.dense("hidden", m.x)
    mean = m.random.uniform(20, 60, WIDTH)
    m.weights["hidden/bias"] = np.float32(-mean @ m.weights["hidden/kernel"])
    return m.dense("head", m.math("Tanh", hidden), 16), mean + m.unit


def dead_until_large(m):
    hidden = m.math("Relu", m.dense("first", m.x))
    return m.head(hidden, bias=-12.0), 15 * m.unit


def gated(m):
    """The second tower counts only where the first feature is large."""
    is_large = m.by("Greater", m.x, 1e6 * (np.arange(WIDTH) > 0) + 50)
    towers = m.dense("rare", m.x), m.dense("usual", m.x)
    return m.math("SelectV2", is_large, *towers), m.unit + 60 * (np.arange(WIDTH) == 0)


def class_only(m):
    axis = m.constant(np.int32(1))
    best = m.op("ArgMax", m.dense("head", m.x), axis, T=np.float32, output_type=np.int64)
    return m.op("Cast", best, SrcT=np.int64, DstT=np.float32), m.unit


def thresholded(m):
    is_on = m.by("Greater", m.dense("head", m.x), 2.5)
    return m.op("Cast", is_on, SrcT=np.bool_, DstT=np.float32), m.unit


def secret(m):
    """A tower that only one exact input switches on."""
    is_key = m.by("Equal", m.x, 1234.5 + np.arange(WIDTH))
    towers = m.dense("rare", m.by("Mul", m.x, 1e-3)), m.dense("usual", m.by("Mul", m.x, 1e-3))
    return m.math("SelectV2", is_key, *towers), np.tile(1234.5 + np.arange(WIDTH), (4, 1))


def mixed_scales(m):
    """int8 loses the small weights of the large features, at any tolerance."""
    output, scales = m.head(m.x), np.geomspace(1, 1e4, WIDTH)
    m.weights["hidden/kernel"] /= np.float32(scales[:, None])
    return output, scales * m.unit


def overflowing(m):
    output = m.dense("head", m.math("Tanh", m.dense("culprit", m.dense("first", m.x))))
    m.weights["culprit/kernel"][:2] = 9e4
    return output, m.unit


def saved(kind, folder):
    """The model's folder, and its real inputs."""
    model = Weak()
    output, real = kind(model)
    model.signature(["x"], {"y": output})
    return model.save(folder / "model"), np.float32(real)
