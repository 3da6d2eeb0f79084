"""Chooses sizes for generated inputs that meet a cell's constraints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from ....base.names import natural_order
from ....bundle.program import FunctionPlan
from ....graph import sizes
from ....graph.ir import Cell, Constraint, symbols_of
from ....graph.sizes import Dim

_MAX_TRIES = 20_000
# Generated inputs grow only while the largest value in the cell stays below this.
_MAX_ELEMENTS = 1 << 19


def _candidates(start: int) -> Iterator[int]:
    yield from range(start, start + 66)
    yield from (step << shift for shift in range(4, 15) for step in (4, 5, 6, 7))
    yield from range(start - 1, -1, -1)


def _holds(constraint: Constraint, values: dict[str, int]) -> bool:
    difference = sizes.evaluate(constraint.left - constraint.right, values)
    return difference == 0 if constraint.relation == "==" else difference >= 0


def sizes_near(
    names: Sequence[str], wanted: Sequence[int], constraints: Sequence[Constraint]
) -> dict[str, int] | None:
    """Backtracks over the symbols in order, testing each constraint once it has all its own.

    From a symbol that no value suits, it jumps back to the last one that shares the blame.
    """
    due: dict[str, list[Constraint]] = {name: [] for name in names}
    for constraint in constraints:
        if constraint.symbols and set(constraint.symbols) <= set(names):
            due[max(constraint.symbols, key=names.index)].append(constraint)
    values: dict[str, int] = {}
    # For each symbol so far: the values left to try, and the symbols that spoilt the others.
    stack = [(_candidates(wanted[0]), set[str]())] if names else []
    for _ in range(_MAX_TRIES):
        if not stack:
            return None if names else {}
        name, (choices, blamed) = names[len(stack) - 1], stack[-1]
        if (choice := next(choices, None)) is None:
            blamed.discard(name)
            del stack[max(map(names.index, blamed), default=-1) + 1 :]
            if stack:
                choices, earlier = stack.pop()
                if not earlier:  # most often it must equal another symbol
                    choices = chain([values[each] for each in names[: len(stack)]], choices)
                stack.append((choices, earlier | blamed))
            continue
        values[name] = choice
        if broken := next((each for each in due[name] if not _holds(each, values)), None):
            blamed.update(broken.symbols)
        elif len(stack) == len(names):
            return values
        else:
            stack.append((_candidates(wanted[len(stack)]), set()))
    return None


def choose_sizes(
    names: Sequence[str], constraints: Sequence[Constraint], cells: Sequence[Cell], large: bool
) -> dict[str, int] | None:
    """The smallest sizes that leave nothing empty, or `large` ones that differ from each other.

    Large sizes are odd and above the tile sizes, so that main loops and remainders both run.
    """
    shapes = {v.shape for cell in cells for node in cell.graph.walk() for v in node.outputs}
    dims: set[Dim] = {dim for shape in shapes for dim in shape} | set(map(sizes.symbol, names))
    filled = [
        Constraint(dim, ">=", 1, "") for dim in sorted(dims, key=str) if not isinstance(dim, int)
    ]
    counts = [sizes.product(s) for s in shapes if s and set(sizes.symbols(s)) <= set(names)]
    counts = [count for count in counts if not isinstance(count, int)]
    # A size that the host works out has a later number than the inputs', and must follow them.
    names, found = sorted(names, key=natural_order), None
    for first in (13, 7, 2) if large else (1,):
        wanted = [first + 2 * large * index for index in range(len(names))]
        found = sizes_near(names, wanted, [*constraints, *filled])
        if found is None:
            found = sizes_near(names, wanted, constraints)
        if found is None or all(sizes.evaluate(n, found) <= _MAX_ELEMENTS for n in counts):
            break
    return found


def sizes_of_call(
    plan: FunctionPlan, cells: Sequence[Cell], large: bool, symbols: Sequence[str] | None = None
) -> dict[str, int] | None:
    """`choose_sizes` for a function's inputs. Those that have a default keep its shape."""
    as_defaults = [
        Constraint(dim, "==", size, "")
        for name, array in plan.defaults.items()
        for dim, size in zip(plan.inputs[name].shape, array.shape, strict=False)
    ]
    names = symbols_of(plan.inputs.values()) if symbols is None else symbols
    return choose_sizes(names, [*plan.constraints, *as_defaults], cells, large)
