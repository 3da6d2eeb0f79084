"""The sizes that verification chooses for generated inputs."""

from cellmill.graph import sizes
from cellmill.graph.ir import Constraint
from cellmill.stages.verification.inputs.sizing import choose_sizes


def test_sizes_that_broadcast_are_still_tested_above_one():
    a, b, c, d, e = map(sizes.symbol, "abcde")
    pairs = [(a, d), (b, d), (d, e), (c, e)]
    one_or_equal = [Constraint((x - 1) * (x - y), "==", 0, "") for x, y in pairs]
    assert choose_sizes("abcde", one_or_equal, [], large=True) == dict.fromkeys("abcde", 13)


def test_free_sizes_differ_and_impossible_ones_are_not_made_up():
    b = sizes.symbol("b")
    at_least = Constraint(b, ">=", 20, "")
    assert choose_sizes("abc", [at_least], [], large=True) == {"a": 13, "b": 20, "c": 17}
    assert choose_sizes("abc", [at_least, Constraint(b, "==", 3, "")], [], large=True) is None
