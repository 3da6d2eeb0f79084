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


def test_a_size_that_follows_from_the_inputs_is_chosen_after_them():
    """As in a cell of Longformer, which names the sizes that the host binds first."""
    names = ["n18", "n19", "n0", "n1"]
    rows, columns, batch, length = map(sizes.symbol, names)
    padded = Constraint(rows * columns, "==", 8 * sizes.ceildiv(length, 8) * batch, "")
    assert choose_sizes(names, [padded], [], large=False) == {"n0": 1, "n1": 1, "n18": 1, "n19": 8}
