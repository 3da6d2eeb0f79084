"""Tree ensembles on every back end, against a walk in plain Python."""

import operator

import numpy as np
import pytest
from myelin_cells import compiled
from xla_cells import exported

from cellmill.backends.reference.interpreter import Interpreter
from cellmill.base.errors import ModelError
from cellmill.graph import sizes
from cellmill.graph.builder import Builder
from cellmill.graph.nn import trees
from cellmill.graph.validate import validate

FEATURES, TARGETS = 5, 3
COMPARE = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]
# With ties, both zeros, a denormal, and two that differ only in float64.
NUMBERS = np.array([-np.inf, -2, -0.0, 0, 1e-42, 1, 1 + 1e-12, 2.5, np.inf, np.nan])
BACKENDS = {
    "reference": lambda cell, variables: Interpreter(cell, variables.__getitem__),
    "myelin": compiled,
    "xla": exported,
}


def random_forest(dtype, boosted, count=11, seed=0):
    """Its branches are listed after their children, and some are shared."""
    random, branches, entries = np.random.default_rng(seed), [], []

    def grow(depth, target):
        if not depth or random.random() < 0.15:
            leaf = entries[-1][0] + 1 if entries else 0
            targets = [target] if boosted else random.choice(TARGETS, 2, replace=False)
            entries.extend((leaf, each, random.normal()) for each in targets)
            return ~leaf
        first = grow(depth - 1, target)
        branches.append((first, first if random.random() < 0.1 else grow(depth - 1, target)))
        return len(branches) - 1

    roots = [grow(5, tree % 2) for tree in range(count)]
    tests = random.integers(0, 7, len(branches))
    leaves, targets, weights = map(np.array, zip(*entries, strict=True))
    members = np.flatnonzero(tests == trees.MEMBER)
    return trees.Forest(
        np.array(roots),
        random.integers(0, FEATURES, len(tests)),
        tests,
        random.choice(NUMBERS, len(tests)).astype(dtype),
        *np.array(branches).T,
        random.random(len(tests)) < 0.5,
        {i: random.choice(NUMBERS, random.integers(6)).astype(dtype) for i in members},
        leaves,
        targets,
        weights.astype(dtype),
    )


def walked(forest, row, combine):
    found = [[] for _ in range(TARGETS)]
    for node in forest.roots:
        while node >= 0:
            x, test = float(row[forest.features[node]]), forest.tests[node]
            if test == trees.MEMBER:
                passes = any(x == each for each in forest.members[node].tolist())
            else:
                passes = COMPARE[test](x, float(forest.thresholds[node]))
            passes = passes or (x != x and forest.missing_is_true[node])
            node = forest.if_true[node] if passes else forest.if_false[node]
        for entry in np.flatnonzero(forest.leaves == ~node):
            found[forest.targets[entry]].append(float(forest.weights[entry]))
    return [combine(each or [0]) for each in found]


def built(forest, dtype="float32", kind="add"):
    b, variables = Builder(), {}

    def weight(array):
        variables[f"w{len(variables)}"] = array
        return b.variable(f"w{len(variables) - 1}", array.dtype.name, array.shape)

    x = b.input(dtype, [sizes.symbol("n"), FEATURES])
    cell = b.finish([trees.ensemble(b, x, forest, TARGETS, kind, weight)])
    validate(cell.graph)
    return cell, variables


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("given", "thresholds", "boosted", "kind"),
    [
        ("float32", "float32", True, "add"),
        ("float64", "float32", False, "max"),
        ("float32", "float64", True, "min"),
    ],
)
def test_every_test_and_missing_values(backend, given, thresholds, boosted, kind):
    forest = random_forest(thresholds, boosted)
    # Widening is arithmetic, in which a denormal counts as zero.
    numbers = NUMBERS if given == thresholds else np.delete(NUMBERS, 4)
    x = np.random.default_rng(1).choice(numbers, (70, FEATURES)).astype(given)
    expected = np.array(
        [walked(forest, row, {"add": sum, "max": max, "min": min}[kind]) for row in x]
    )
    executable = BACKENDS[backend](*built(forest, given, kind))
    for rows in (70,) if backend == "xla" else (70, 1, 0):
        (actual,) = executable.run([x[:rows]], {"n": rows})
        np.testing.assert_allclose(actual, expected[:rows], atol=1e-12)


def test_native_code_stays_within_any_table():
    cell, variables = built(random_forest("float32", True))
    limits = np.iinfo(np.int32)
    variables["w0"] = np.random.default_rng(0).integers(
        limits.min, limits.max, variables["w0"].shape, np.int32
    )
    (result,) = compiled(cell, variables).run([np.ones((40, FEATURES), np.float32)], {"n": 40})
    assert np.isfinite(result).all()


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("features", FEATURES, "uses feature 5, but there are 5"),
        ("targets", -1, "uses target -1"),
        ("if_true", 10**6, "uses node 1000000"),
        ("if_false", 0, "has a cycle"),
    ],
)
def test_a_damaged_forest_is_refused(field, value, message):
    forest = random_forest("float32", True)
    getattr(forest, field)[0] = value
    with pytest.raises(ModelError, match=message):
        built(forest)
