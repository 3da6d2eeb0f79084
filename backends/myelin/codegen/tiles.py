"""The register-tiled core of matrix products, shared by all the products of a module.

A block function multiplies some dozens of rows by up to `BLOCK_COLUMNS` columns into a buffer
on the caller's stack. Each row is a pointer, and its depth is `taps` runs of `run` elements, at
the offsets in `offsets`. So the rows of a convolution need no copy. No count may be zero.
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import NamedTuple

from ..abi import PANEL
from ..writer import SCALARS, Index, Module, Vector
from .arithmetic import Arithmetic

BLOCK_ROWS = 48
BLOCK_COLUMNS = 64
# A tile may read this many row pointers beyond the last row, so the caller repeats that one.
SPARE_ROWS = 8
# Two units with a latency of four cycles each need this many independent sums.
_CHAINS = 8
_UNROLL = 4
_TALL, _SHORT = 6, 4
# The rows that go to short tiles, by the remainder of all rows among tall ones.
_SHORT_ROWS = (0, 7, 8, 3, 4, 0)


class Operands(NamedTuple):
    """The arguments of block and tile functions. Strides are in elements."""

    rows: str
    offsets: str
    taps: Index
    run: Index
    right: str
    depth_stride: Index
    panel_stride: Index
    result: str

    def __str__(self) -> str:
        kinds = ("ptr", "ptr", "i64", "i64", "ptr", "i64", "i64", "ptr")
        return ", ".join(f"{kind} {value}" for kind, value in zip(kinds, self, strict=True))


_PARAMETERS = Operands(*(f"%{name}" for name in Operands._fields))
_SIGNATURE = f"{_PARAMETERS}, i64 %count"


class _Tile(Arithmetic):
    """Keeps `height` by `columns` sums in registers for the whole depth, for `%count` rows."""

    def __init__(self, module: Module, dtype: str, height: int, columns: int, even: bool) -> None:
        super().__init__(module)
        self._dtype, self._height = dtype, height
        self._widths = [min(PANEL, columns - start) for start in range(0, columns, PANEL)]
        self._rows: list[str] = []
        self._stride = 2 if even and height > 1 else 1  # depths in one trip, for fewer branches
        # With too few sums to fill the pipeline, consecutive depths get sums of their own.
        self._unroll = _UNROLL if height * columns * _UNROLL <= _CHAINS * module.lanes else 1

    def _multiply(self, sums: list[Vector], left: Index, depth: Index) -> list[Vector]:
        element, weights = SCALARS[self._dtype], []
        base = self.address("%right", self.mul(depth, "%depth_stride"), element)
        for panel, width in enumerate(self._widths):
            pointer = self.address(base, self.mul(panel, "%panel_stride"), element)
            weights.append(self.cast(self.read(pointer, self._dtype, width), "float32"))
        results: list[Vector] = []
        for row in self._rows:
            factor = self.read(self.address(row, left, "float"), "float32")
            for weight in weights:
                spread = self.splat(factor, weight.lanes)
                results.append(self.call("@llvm.fmuladd", spread, weight, sums[len(results)]))
        return results

    def _sweep(
        self, sums: list[Vector], tap: Index, start: Index, stop: Index, unroll: int
    ) -> list[Vector]:
        count = self._height * len(self._widths)
        offset = self.read_word("%offsets", tap)
        first = self.mul(tap, "%run")
        plain = self._unroll == 1
        step = self._stride if plain else unroll
        with self.loop(start, stop, step, sums[: unroll * count], entered=plain) as loop:
            for turn in range(step):
                at, own = self.add(loop.index, turn), turn % unroll * count
                loop.values[own : own + count] = self._multiply(
                    loop.values[own : own + count], self.add(offset, at), self.add(first, at)
                )
        return loop.values + sums[unroll * count :]

    def _compute(self, first: Index) -> None:
        places = (self.address("%rows", self.add(first, row)) for row in range(self._height))
        self._rows = [self.get(f"load ptr, ptr {place}") for place in places]
        zeros = [Vector("zeroinitializer", "float32", w) for _ in self._rows for w in self._widths]
        with self.loop(0, "%taps", 1, zeros * self._unroll, entered=True) as taps:
            whole: Index = 0
            if self._unroll > 1:
                whole = self.pure(f"and i64 %run, {-self._unroll}")
                taps.values = self._sweep(taps.values, taps.index, 0, whole, self._unroll)
            taps.values = self._sweep(taps.values, taps.index, whole, "%run", 1)
        result = self.address("%result", self.mul(first, BLOCK_COLUMNS), "float")
        for place in range(len(zeros)):
            total, *others = taps.values[place :: len(zeros)]
            for other in others:
                total = self.apply("add", total, other)
            row, panel = divmod(place, len(self._widths))
            self.write(self.address(result, row * BLOCK_COLUMNS + panel * PANEL, "float"), total)

    def define(self) -> str:
        with self.loop(0, "%count" if self._height > 1 else 1, self._height, entered=True) as loop:
            self._compute(loop.index)
        return self.module.function("tile", "void", _SIGNATURE, self.body("ret void"))


class _Block(Arithmetic):
    def __init__(self, module: Module, dtype: str, columns: int, even: bool) -> None:
        super().__init__(module)
        self._dtype, self._even = dtype, even
        self._columns = -(-columns // module.lanes) * module.lanes
        # A quarter of the registers is left for the operands.
        self._capacity = module.target.registers * 3 // 4 * module.lanes

    def _run(self, height: int, column: int, width: int, first: Index, count: Index) -> None:
        """Runs tiles over `count` rows, which begin at `first`, unless there are none."""
        if count == 0:
            return
        width = min(width, self._columns - column)
        tile = _Tile(self.module, self._dtype, height, width, self._even).define()
        panel, within = divmod(column, PANEL)
        offset = self.add(self.mul(panel, "%panel_stride"), within)
        operands = _PARAMETERS._replace(
            rows=self.address("%rows", first),
            right=self.address("%right", offset, SCALARS[self._dtype]),
            result=self.address(
                "%result", self.add(self.mul(first, BLOCK_COLUMNS), column), "float"
            ),
        )
        with nullcontext() if isinstance(count, int) else self.when(self.compare("ne", count, 0)):
            self.do(f"call void {tile}({operands}, i64 {count})")

    def _several(self, count: Index) -> None:
        if self._columns == self.module.lanes:
            self._run(SPARE_ROWS, 0, self._columns, 0, count)
            return
        # One or two short tiles at the end take the place of a tall one that would be half empty.
        extra = self.divmod(count, _TALL)[1]
        if isinstance(extra, int):
            rest: Index = _SHORT_ROWS[extra]
        else:
            table = self.module.constant(b"".join(n.to_bytes(8, "little") for n in _SHORT_ROWS))
            rest = self.read_word(table, extra)
        rest = self.minimum(rest, count)
        most = self.sub(count, rest)
        width = min(BLOCK_COLUMNS, self._capacity // _TALL)
        for column in range(0, self._columns, width):
            self._run(_TALL, column, width, 0, most)
            self._run(_SHORT, column, width, most, rest)

    def _single(self) -> None:
        width = min(BLOCK_COLUMNS, self._capacity * 2 // 3)
        for column in range(0, self._columns, width):
            self._run(1, column, width, 0, 1)

    def define(self, rows: int | None) -> str:
        if rows is None:
            with self.when(self.compare("eq", "%count", 1)):
                self._single()
            with self.when(self.compare("ne", "%count", 1)):
                self._several("%count")
        elif rows == 1:
            self._single()
        else:
            self._several(rows)
        return self.module.function("block", "void", _SIGNATURE, self.body("ret void"))


def block_function(module: Module, dtype: str, columns: int, rows: int | None, even: bool) -> str:
    """A function of `Operands` and a count of rows, which is `rows` if that is known.

    `even` promises that the length of the runs is even.
    """
    key = dtype, columns, rows, even
    if key not in module.blocks:
        module.blocks[key] = _Block(module, dtype, columns, even).define(rows)
    return module.blocks[key]
