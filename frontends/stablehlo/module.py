"""A StableHLO module as plain records, so that it can leave the process that parsed it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

Name: TypeAlias = int  # of a value, unique in its module


class HloType(NamedTuple):
    dtype: str  # the graph language's name, or else MLIR's text for the type
    shape: tuple[int | None, ...]


TOKEN = HloType("!stablehlo.token", ())


@dataclass(frozen=True, slots=True)
class Instruction:
    """One op. Its kind is `add` for `stablehlo.add`, and `@target` for a custom call."""

    kind: str
    operands: tuple[Name, ...]
    results: tuple[Name, ...]
    types: tuple[HloType, ...]  # of the results
    # Numbers, strings, arrays, tuples, and dicts for dimension numbers.
    attrs: dict[str, Any]
    regions: tuple[HloBlock, ...]
    location: str  # as JAX writes it: `jit(f)/layer/primitive`

    @property
    def title(self) -> str:
        """What messages call it."""
        if self.kind.startswith("@"):
            return f"the custom call {self.kind[1:]}"
        return self.kind if "." in self.kind else f"stablehlo.{self.kind}"


@dataclass(frozen=True, slots=True)
class HloBlock:
    """A function's body, or an op's region. A region may use the values around it."""

    arguments: tuple[Name, ...]
    types: tuple[HloType, ...]  # of the arguments
    instructions: tuple[Instruction, ...]
    results: tuple[Name, ...]

    def walk(self) -> Iterator[Instruction]:
        for instruction in self.instructions:
            yield instruction
            for region in instruction.regions:
                yield from region.walk()


@dataclass(frozen=True)
class HloModule:
    functions: Mapping[str, HloBlock]
    # What each function's arguments were called in Python, or "".
    labels: Mapping[str, tuple[str, ...]]
