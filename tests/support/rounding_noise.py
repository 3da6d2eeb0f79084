"""Compares a back end with the reference, allowing for rounding and for nothing else.

A fixed tolerance cannot do that on random graphs, which cancel and magnify at will. So the
reference runs again with each rounded result moved by a few units in the last place, and how far
an output moves is its tolerance. Integers and exact floats do not move.
"""

from unittest import mock

import ml_dtypes
import numpy as np

from cellmill.backends.reference.interpreter import Interpreter
from cellmill.base.errors import InputError
from cellmill.graph import dtypes, kernels, primitives

_SUMS = {"add", "sub", "matmul", "conv", "pool", "reduce", "cumulate", "scatter", "fft"}
_ROUNDING = _SUMS | primitives.FLOAT_UNARY | {"mul", "div", "pow", "atan2", "cast"}
# These may give either zero.
_ANY_ZERO = _SUMS | {"max", "min", "sign"}
_prepare = kernels.prepare


def _magnitude(node, operands, sizes, result):
    """What the rounding error of a result is proportional to."""
    if node.op not in _SUMS or node.attrs.get("kind", node.attrs.get("mode", "add")) != "add":
        return abs(result)
    operands = [abs(x) if x.dtype.name in dtypes.FLOATS else x for x in operands]
    if node.op in ("add", "sub", "fft"):
        total = operands[0].astype(np.float64) + operands[1].astype(np.float64)
        return total.sum(-1, keepdims=True) if node.op == "fft" else total
    return _prepare(node)(operands, sizes)[0].astype(np.float64)


def _noisy_run(sample, inputs, sizes, seed):
    """The first run moves every result up, the second down, and the others each at random."""
    generator = np.random.default_rng(seed)

    def disturb(node, operands, sizes, result):
        limits, wide = ml_dtypes.finfo(result.dtype), result.astype(np.float64)
        signs = generator.choice([1, -1], result.shape) if seed > 1 else 1 - 2 * seed
        if node.op in _ANY_ZERO:
            wide = np.where(wide == 0, 0.0 * signs, wide)
        if node.op in _ROUNDING and node.outputs[0] in sample.rounded:
            # Equal moves of two nodes would often cancel.
            ulps = generator.uniform(1, 2) * (1 if result.itemsize == 2 else 3)
            # XLA flushes denormals to zero.
            unit = _magnitude(node, operands, sizes, wide) * float(limits.eps) + float(limits.tiny)
            wide = np.where(np.isfinite(wide), wide + signs * ulps * unit, wide)
        return wide.astype(result.dtype)

    def prepare(node):
        kernel = _prepare(node)

        def noisy(operands, sizes):
            return [disturb(node, operands, sizes, result) for result in kernel(operands, sizes)]

        moves = node.outputs[0].dtype in dtypes.FLOATS and node.op in _ANY_ZERO | _ROUNDING
        return noisy if moves else kernel

    with mock.patch.object(kernels, "prepare", prepare):
        return Interpreter(sample.cell, sample.variables.__getitem__).run(inputs, sizes)


def _outcome(executable, inputs, sizes):
    try:
        return executable.run(inputs, sizes)
    except InputError as error:
        return str(error)


def _agree(a, b):
    return (a == b) | ((a != a) & (b != b))


def _within_noise(actual, expected, noisy):
    actual, expected, *noisy = (x.astype(np.float64) for x in (actual, expected, *noisy))
    moves = [np.where(_agree(x, expected), 0, abs(x - expected)) for x in noisy]
    spread = np.max(moves, axis=0)
    unsettled = ~np.isfinite(spread)
    return _agree(actual, expected) | unsettled | (abs(actual - expected) <= 4 * spread)


def differences(sample, executable, inputs, sizes):
    """A line for each output that is wrong."""
    reference = Interpreter(sample.cell, sample.variables.__getitem__)
    before = [x.tobytes() for x in inputs]
    actuals, wanted = _outcome(executable, inputs, sizes), _outcome(reference, inputs, sizes)
    if before != [x.tobytes() for x in inputs]:
        return ["the call changed its inputs"]
    if isinstance(actuals, str) or isinstance(wanted, str):
        return [] if actuals == wanted else [f"gave {actuals!r}, not {wanted!r}"]

    problems, noisy = [], []
    for index, (actual, expected) in enumerate(zip(actuals, wanted, strict=True)):
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            problems.append(f"output {index} is {actual.dtype}{actual.shape} with {sizes}")
            continue
        with np.errstate(all="ignore"):
            right = _agree(actual, expected)
            if not right.all() and expected.dtype.name in dtypes.FLOATS:
                noisy = noisy or [_noisy_run(sample, inputs, sizes, seed) for seed in range(6)]
                right = _within_noise(actual, expected, [run[index] for run in noisy])
        if not right.all():
            place = tuple(map(int, np.argwhere(~right)[0]))
            problems.append(
                f"output {index} with {sizes}: {np.sum(~right)} of {right.size} are wrong; at "
                f"{place} it has {actual[place]}, not {expected[place]}"
            )
    return problems
