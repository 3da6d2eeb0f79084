"""Makes a module one block, with no calls.

JAX wraps even `where` in a function, so the patterns that make good code show only once its calls
are gone.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence
from dataclasses import replace

from ...base.errors import FormatError, ModelError, printable
from .module import HloBlock, HloModule, Instruction, Name

MAX_INSTRUCTIONS = 1_000_000
MAX_NESTING = 64


class _Inliner:
    def __init__(self, module: HloModule, known: Container[str]) -> None:
        self._functions, self._known = module.functions, known
        self._fresh = itertools.count()
        self._sizes: dict[str, tuple[int, int]] = {}

    def _callee(self, instruction: Instruction) -> str | None:
        """The function that stands for an op. A composite's is exact, but may be slower."""
        if instruction.kind == "composite" and not self._is_known(instruction):
            return str(instruction.attrs["decomposition"])
        return str(instruction.attrs["callee"]) if instruction.kind == "func.call" else None

    def _is_known(self, composite: Instruction) -> bool:
        name = composite.attrs["name"]
        return (
            name.startswith("chlo.") and name in self._known and composite.attrs.get("version") == 1
        )

    def measure(self, block: HloBlock, depth: int = 0) -> tuple[int, int]:
        """The size and depth of a block once inlined. It refuses one beyond the limits."""
        if depth > MAX_NESTING:
            raise ModelError(f"its functions are nested deeper than the limit of {MAX_NESTING}")
        size = height = 0
        for instruction in block.instructions:
            inner = [self.measure(region, depth + 1) for region in instruction.regions]
            called = instruction.attrs.get("called_computations", ())
            for name in filter(None, [self._callee(instruction), *called]):
                if name not in self._functions:
                    raise FormatError(printable(f"it calls {name!r}, which it does not hold"))
                if name not in self._sizes:
                    self._sizes[name] = self.measure(self._functions[name], depth + 1)
                inner.append(self._sizes[name])
            size += 1 + sum(each for each, _ in inner)
            height = max([height, *(each + 1 for _, each in inner)])
        if height > MAX_NESTING:
            raise ModelError(f"its functions are nested deeper than the limit of {MAX_NESTING}")
        if size > MAX_INSTRUCTIONS:
            raise ModelError(
                f"with its functions inlined, it has more than {MAX_INSTRUCTIONS:,} ops, "
                "which is the limit"
            )
        return size, height

    def _define(self, old: Sequence[Name], names: dict[Name, Name]) -> tuple[Name, ...]:
        names.update(zip(old, self._fresh, strict=False))
        return tuple(names[name] for name in old)

    def block(self, block: HloBlock, names: dict[Name, Name], caller: str) -> HloBlock:
        arguments, into = self._define(block.arguments, names), list[Instruction]()
        results = self._copy(block, names, caller, into)
        return HloBlock(arguments, block.types, tuple(into), results)

    def _copy(
        self, block: HloBlock, names: dict[Name, Name], caller: str, into: list[Instruction]
    ) -> tuple[Name, ...]:
        for old in block.instructions:
            operands = tuple(names[name] for name in old.operands)
            location = _located(caller, old.location)
            if callee := self._callee(old):
                function = self._functions[callee]
                given = dict(zip(function.arguments, operands, strict=True))
                results = self._copy(function, given, location, into)
                names.update(zip(old.results, results, strict=True))
                continue
            if old.kind == "composite":
                old = replace(
                    old, kind=old.attrs["name"], attrs=old.attrs.get("composite_attributes", {})
                )
            called = [self._functions[name] for name in old.attrs.get("called_computations", ())]
            regions = tuple(self.block(each, names, caller) for each in (*old.regions, *called))
            results = self._define(old.results, names)
            into.append(
                replace(old, operands=operands, results=results, regions=regions, location=location)
            )
        return tuple(names[name] for name in block.results)


def _located(caller: str, location: str) -> str:
    """A function that JAX shares among calls has locations that go on from the call's."""
    if not caller:
        return location
    if not location or location.startswith("jit("):
        return caller if caller.startswith("jit(") else location or caller
    return f"{caller.rpartition('/')[0]}/{location}"


def inlined(module: HloModule, known: Container[str]) -> HloBlock:
    """The main function. A composite of the CHLO dialect whose name is `known` becomes that op."""
    inliner, main = _Inliner(module, known), module.functions["main"]
    inliner.measure(main)
    return inliner.block(main, {}, "")
