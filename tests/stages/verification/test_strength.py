"""The backward pass, against finite differences and on random graphs."""

import numpy as np
import pytest
from random_graphs import RandomCell, seeds
from random_networks import RandomNetwork

from cellmill.backends.reference.interpreter import Interpreter
from cellmill.base.errors import InputError
from cellmill.graph import kernels, primitives
from cellmill.graph.builder import Builder
from cellmill.stages.verification.inputs.calibration import Calibration
from cellmill.stages.verification.strength.pullbacks import NOTICED, RULES, NodeRun, Scrutiny
from cellmill.stages.verification.strength.tape import Dependence, Tape

EVERY_WAY = Scrutiny(saturated=True, decisions=True)
SMOOTH = primitives.FLOAT_UNARY - {"floor", "ceil", "round"} | {"neg", "abs"}
ROWS = np.array([2, 0, 2])
# The shapes of the operands, and the node to make of them.
CASES = {
    **{op: ([[5]], lambda b, x, op=op: b.unary(op, x)) for op in sorted(SMOOTH)},
    **{
        op: ([[5], [5]], lambda b, x, y, op=op: b.binary(op, x, y))
        for op in ("add", "sub", "mul", "div", "max", "min", "pow", "atan2")
    },
    "broadcast": ([[1, 3]], lambda b, x: b.broadcast(x, [4, 3])),
    "transpose": ([[2, 3, 4]], lambda b, x: b.transpose(x, [1, 2, 0])),
    "slice": ([[7, 2]], lambda b, x: b.slice_axis(x, 0, 4, 3, -2)),
    "concat": ([[2, 3], [2, 1]], lambda b, x, y: b.concat([x, y], 1)),
    "pad": ([[2, 3], []], lambda b, x, y: b.pad(x, [1, 0], [0, 2], y)),
    "gather": ([[2, 4]], lambda b, x: b.gather(x, b.constant(ROWS), 1, checked=False)),
    "scatter": ([[4, 2], [3, 2]], lambda b, x, y: b.scatter(x, b.constant(ROWS), y, "add")),
    **{
        f"{op} {kind}": ([[3, 4]], lambda b, x, op=op, k=kind, at=at: getattr(b, op)(k, x, at))
        for op, at, kinds in (("reduce", [1], "add mul max"), ("cumulate", 1, "add mul"))
        for kind in kinds.split()
    },
    "matmul": ([[2, 3, 4], [4, 5]], lambda b, x, y: b.matmul(x, y)),
    "batched matmul": ([[2, 3, 4], [2, 4, 5]], lambda b, x, y: b.matmul(x, y)),
    **{
        f"conv in {groups}": (
            [[2, 7, 6, 4], [3, 2, 4 // groups, 4]],
            lambda b, x, y, groups=groups: b.emit(
                "conv",
                [x, y],
                "float64",
                [2, 4, 5, 4],
                **{"strides": (2, 1), "dilations": (1, 2), "low": (1, 0), "groups": groups},
            ),
        )
        for groups in (1, 2, 4)
    },
    **{
        f"pool {kind}": (
            [[2, 7, 3]],
            lambda b, x, kind=kind: b.emit(
                "pool", [x], "float64", [2, 4, 3], kind=kind, window=(3,), strides=(2,), low=(1,)
            ),
        )
        for kind in ("max", "add")
    },
    "fft": ([[2, 6], [2, 6]], lambda b, x, y: b.fft(x, y)[0]),
    "inverse fft": ([[2, 6], [2, 6]], lambda b, x, y: b.fft(x, y, inverse=True)[0]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_pullback_agrees_with_finite_differences(name):
    (shapes, make), builder, random = CASES[name], Builder(), np.random.default_rng(0)
    arrays = {builder.input("float64", s): np.asarray(random.uniform(0.2, 2, s)) for s in shapes}
    node = builder.producer(make(builder, *arrays))
    operands = [arrays[v] if v in arrays else builder.constant_value(v) for v in node.inputs]
    results = kernels.compute(node, operands, {})
    gradients = [random.normal(size=result.shape) for result in results]
    for index in (i for i, value in enumerate(node.inputs) if value in arrays):
        nudge, moved = 1e-7 * random.normal(size=operands[index].shape), list(operands)
        moved[index] = np.asarray(moved[index] + nudge)
        changes = zip(gradients, kernels.compute(node, moved, {}), results, strict=True)
        expected = sum((g * (after - before)).sum() for g, after, before in changes)
        pullback = RULES[node.op](NodeRun(node, operands, results[0], {}, EVERY_WAY), index)
        assert (pullback(*gradients) * nudge).sum() == pytest.approx(expected, rel=1e-4)


def test_every_primitive_that_computes_from_operands_has_a_rule():
    assert kernels.COMPUTABLE - RULES.keys() == {"constant", "size", "iota", "bitcast"}


def effects_of(sample, inputs, sizes):
    tape = Tape(sample.cell, Dependence(sample.cell), sizes, EVERY_WAY)
    outputs = Interpreter(sample.cell, sample.variables.__getitem__, tape.watch).run(inputs, sizes)
    return outputs, tape.effects(outputs)


def test_an_effect_is_there_when_noise_in_the_tensor_moves_the_outputs():
    agreements = []
    for seed in range(30):
        sample, random = RandomNetwork(seed, 6), np.random.default_rng(seed)
        for inputs, sizes in sample.calls(1):
            outputs, effects = effects_of(sample, inputs, sizes)
            if not all(np.isfinite(x).all() for x in outputs):
                continue
            for name in sample.cell.variables:
                x = sample.variables[name]
                noise = 0.1 * x.std() * random.normal(size=x.shape) + 0.01
                noisy = sample.variables | {name: (x + noise).astype(x.dtype)}
                moved = Interpreter(sample.cell, noisy.__getitem__).run(inputs, sizes)
                pairs = zip(moved, outputs, strict=True)
                is_same = all(np.allclose(a, b, 1e-4, 1e-4) for a, b in pairs)
                agreements.append((not is_same, effects.get(name, 0) >= NOTICED))
    assert agreements.count((False, False)) > 5 and agreements.count((True, True)) > 50
    assert np.mean([found == claimed for found, claimed in agreements]) > 0.93


def test_any_graph_can_be_measured_and_calibrated():
    for seed in seeds(0, 100):
        sample, random = RandomCell(seed, 10), np.random.default_rng(seed)
        calibration = Calibration(sample.cell, sample.variables.__getitem__, by_feature=True)
        for inputs, sizes in sample.calls(2):
            wishes = calibration.inputs(sizes, lambda s, r=random: r.normal(size=s), False)
            assert all(w is None or w.shape == x.shape for w, x in zip(wishes, inputs, strict=True))
            try:
                _, effects = effects_of(sample, inputs, sizes)
            except InputError:
                continue
            assert effects.keys() <= sample.variables.keys()
            assert not np.isnan([*effects.values()]).any()
