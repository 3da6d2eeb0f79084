"""The register-tiled core of matrix products, shared by all the products of a module.

A block function multiplies some dozens of rows by up to `BLOCK_COLUMNS` columns into a buffer
on the caller's stack. Each row is a pointer, and its depth is `taps` runs of `run` elements, at
the offsets in `offsets`. So the rows of a convolution need no copy. No count may be zero.
"""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial, reduce
from typing import NamedTuple

from ....graph import dtypes
from ..abi import BLOCK, CHAIN, PANEL
from ..writer import SCALARS, Function, Index, Module, Vector, llvm_type
from . import dots
from .arithmetic import Arithmetic

BLOCK_ROWS = 48
# Weights that come from memory must serve more rows, or the arithmetic waits for them.
STREAMING_ROWS = 96
BLOCK_COLUMNS = 64
# A tile may read this many row pointers beyond the last row, so the caller repeats that one.
SPARE_ROWS = 8
# Two units with a latency of four cycles each need this many independent sums.
_CHAINS = 8
_UNROLL = 4
_CHAIN_REGISTERS = 6  # for a chain's int16 sums, its operands and what is between
_HALF_PANEL = PANEL // 2
# How far ahead a single row fetches its weights.
_EARLY_BYTES = 1536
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


class Form(NamedTuple):
    """What a block function is specialised for."""

    dtype: str  # of the right operand
    stride: int  # depths in one trip of a tile, for fewer branches. It divides all runs.
    pieces: bool = False  # it has the further arguments of `Piece`
    # The right operand is packed, and too large for the nearest caches, so it is fetched ahead of
    # its use. This needs `pieces`.
    streams: bool = False
    group: int = 1  # the integers in each word of a row, or 1 for a float
    has_headroom: bool = False  # the bytes of `CHAIN` words are summed in int16
    splits_bytes: bool = False  # even two products could overflow that, so the bytes are widened

    @property
    def has_nibbles(self) -> bool:
        """Whether floats meet weights of 4 bits, in the layout `blocks`."""
        return self.group == 1 and self.dtype == "int32"

    @property
    def signature(self) -> str:
        return _SIGNATURE + f", {_PIECE}" * self.pieces


class Piece(NamedTuple):
    """Where a block's depth stands among the pieces of a longer one."""

    adds: str  # whether the result holds the sums of earlier pieces
    following: Index  # elements from the right operand to that of the next call

    def __str__(self) -> str:
        return f"i1 {self.adds}, i64 {self.following}"


_PIECE = Piece("%adds", "%following")


class _Tile(Arithmetic):
    """Keeps `height` by `columns` sums in registers for the whole depth, for `%count` rows."""

    def __init__(self, module: Module, form: Form, height: int, columns: int) -> None:
        super().__init__(module)
        self._form, self._dtype, self._height = form, form.dtype, height
        self._depth_stride: Index = PANEL if form.streams else "%depth_stride"
        self._bytes = dtypes.to_numpy(form.dtype).itemsize
        self._ahead: list[str] = []  # where it begins to fetch
        self._pace: Index = 0  # the bytes that it moves on by with each depth
        # Of each vector of sums. Intrinsics take no more than one register.
        self._lanes = PANEL if form.group == 1 else module.lanes
        self._widths = [min(self._lanes, columns - at) for at in range(0, columns, self._lanes)]
        self._panel_count = -(-columns // PANEL)
        self._rows: list[str] = []
        # A further row of zeros then shows what that adds to every other.
        self._zero_rows = int(dots.subtracts_128(self, form.group))
        self._stride = form.stride if height > 1 or form.streams else 1
        # With too few sums to fill the pipeline, consecutive depths get sums of their own.
        self._unroll = _UNROLL if height * columns * _UNROLL <= _CHAINS * module.lanes else 1
        if form.has_nibbles:
            self._stride, self._unroll = BLOCK, 1
        if form.has_headroom:
            self._stride, self._unroll = CHAIN, 1

    def _panels(self, depth: Index) -> list[str]:
        element = SCALARS[self._dtype]
        base = self.address("%right", self.mul(depth, self._depth_stride), element)
        panels = range(self._panel_count)
        return [self.address(base, self.mul(panel, "%panel_stride"), element) for panel in panels]

    def _dequantised(self, block: str, turn: int, width: int) -> Vector:
        words, scale, offset = (
            self.read(self.address(block, row * PANEL, "i32"), dtype, width)
            for row, dtype in ((turn // 8, "int32"), (4, "float32"), (5, "float32"))
        )
        shifted = self.instruction("lshr", words, self.number(turn % 8 * 4, words))
        level = self.cast(self.instruction("and", shifted, self.number(15, words)), "float32")
        return self.call("@llvm.fmuladd", level, scale, offset)

    def _weights(self, depth: Index, turn: int) -> list[Vector]:
        if self._form.has_nibbles:
            blocks = zip(self._panels(depth), self._widths, strict=True)
            return [self._dequantised(block, turn, width) for block, width in blocks]
        panels, weights = self._panels(self.add(depth, turn)), []
        for place, width in enumerate(self._widths):
            panel, within = divmod(place * self._lanes, PANEL)
            x = self.read(
                self.address(panels[panel], within, SCALARS[self._dtype]), self._dtype, width
            )
            weights.append(
                self.cast(x, "float32") if self._form.group == 1 else dots.as_words(self, x)
            )
        return weights

    def _multiply(self, sums: list[Vector], left: Index, weights: list[Vector]) -> list[Vector]:
        group, results = self._form.group, list[Vector]()
        for row in [*self._rows, *[""] * self._zero_rows]:
            factor = Vector("0", "int32", 1)
            if row:
                factor = self.read(self.address(row, left, "float"), sums[0].dtype)
            for weight in weights:
                spread, total = self.splat(factor, weight.lanes), sums[len(results)]
                if group == 1:
                    results.append(self.call("@llvm.fmuladd", spread, weight, total))
                elif self._form.splits_bytes:
                    results.append(dots.add_split(self, total, spread, weight))
                else:
                    results.append(dots.add_dots(self, group, total, spread, weight))
        return results

    def _multiply_chain(self, sums: list[Vector], left: Index, depth: Index) -> list[Vector]:
        """Only some weights fit the registers. Volatile loads keep LLVM from spilling the rest."""
        held, results = dict[str, Vector](), list[Vector]()
        room = self.module.target.registers - len(sums) - _CHAIN_REGISTERS

        def loaded(pointer: str, lanes: int) -> Vector:
            kind = llvm_type("int32", lanes)
            return Vector(self.get(f"load volatile {kind}, ptr {pointer}, align 1"), "int32", lanes)

        def weight(turn: int, place: int) -> Vector:
            panel, within = divmod(place * self._lanes, PANEL)
            pointer = self.address(self._panels(self.add(depth, turn))[panel], within, "i32")
            if pointer not in held and len(held) < room:
                held[pointer] = self.read(pointer, "int32", self._widths[place])
            return held.get(pointer) or loaded(pointer, self._widths[place])

        for row in self._rows:
            pairs: dict[int, Vector] = {}
            for turn in range(CHAIN):
                word = loaded(self.address(row, self.add(left, turn), "float"), 1)
                for at, width in enumerate(self._widths):
                    operands = self.splat(word, width), weight(turn, at)
                    pairs[at] = dots.add_pairs(self, pairs.get(at), *operands)
            for total in pairs.values():
                results.append(dots.add_widened(self, sums[len(results)], total))
        return results

    def _fetch(self, depth: Index, count: int) -> None:
        """Asks for weights that later trips need, in a trip over `count` depths."""
        for turn in range(0, count, 4 // self._bytes) if self._height == 1 else [0]:
            passed = self.mul(self.add(depth, turn), self._pace)
            for start in self._ahead:
                self.prefetch(self.address(start, passed, "i8"), 1 if self._height == 1 else 2)

    def _sweep(
        self, sums: list[Vector], tap: Index, start: Index, stop: Index, unroll: int
    ) -> list[Vector]:
        count = (self._height + self._zero_rows) * len(self._widths)
        offset = self.read_word("%offsets", tap)
        first = self.mul(tap, "%run")
        plain = self._unroll == 1
        step = self._stride if plain else unroll
        with self.loop(start, stop, step, sums[: unroll * count], entered=plain) as loop:
            if self._ahead:
                # Amid the arithmetic, these would make LLVM move its sums about.
                self._fetch(self.add(first, loop.index), step)
            if self._form.has_headroom:
                left, depth = self.add(offset, loop.index), self.add(first, loop.index)
                loop.values = self._multiply_chain(loop.values, left, depth)
            for turn in range(0 if self._form.has_headroom else step):
                at, own = self.add(loop.index, turn), turn % unroll * count
                weights = self._weights(self.add(first, loop.index), turn)
                loop.values[own : own + count] = self._multiply(
                    loop.values[own : own + count], self.add(offset, at), weights
                )
        return loop.values + sums[unroll * count :]

    def _aim(self, first: Index) -> None:
        """Chooses what the tile fetches. One row fetches its own weights, a little early.

        Tiles of several rows share the next block's: a section each, of one panel if they are tall.
        """
        self._pace = PANEL * self._bytes
        if self._height == 1:
            self._ahead = [self.address(panel, _EARLY_BYTES, "i8") for panel in self._panels(0)]
            return
        sharing = self._panel_count if self._height > _SHORT else 1
        section, panel = self.divmod(self.divmod(first, self._height)[0], sharing)
        sections = self.maximum(self.divmod("%count", self._height * sharing)[0], 1)
        self._pace = self.divmod(self._pace, sections)[0]
        start = self.mul(self.add("%following", self.mul(panel, "%panel_stride")), self._bytes)
        start = self.add(start, self.mul(self.mul(section, self._pace), self.mul("%taps", "%run")))
        self._ahead = [self.address(each, start, "i8") for each in self._panels(0)[::sharing]]

    def _compute(self, first: Index) -> None:
        if self._form.streams:
            self._aim(first)
        places = (self.address("%rows", self.add(first, row)) for row in range(self._height))
        self._rows = [self.get(f"load ptr, ptr {place}") for place in places]
        dtype = "float32" if self._form.group == 1 else "int32"
        zeros = [Vector("zeroinitializer", dtype, width) for width in self._widths]
        zeros *= self._height + self._zero_rows
        with self.loop(0, "%taps", 1, zeros * self._unroll, entered=True) as taps:
            whole: Index = 0
            if self._unroll > 1:
                whole = self.pure(f"and i64 %run, {-self._unroll}")
                taps.values = self._sweep(taps.values, taps.index, 0, whole, self._unroll)
            taps.values = self._sweep(taps.values, taps.index, whole, "%run", 1)
        result = self.address("%result", self.mul(first, BLOCK_COLUMNS), "float")
        sums = [
            reduce(partial(self.apply, "add"), taps.values[place :: len(zeros)])
            for place in range(len(zeros))
        ]
        totals = {}
        for place, total in enumerate(sums[: self._height * len(self._widths)]):
            row, vector = divmod(place, len(self._widths))
            if self._zero_rows:
                total = self.apply("sub", total, sums[vector - len(self._widths)])
            column = vector * self._lanes
            totals[self.address(result, row * BLOCK_COLUMNS + column, "float")] = total
        for adds in (True, False) if self._form.pieces else (False,):
            test = f"icmp eq i1 %adds, {int(adds)}"
            with self.when(self.pure(test)) if self._form.pieces else nullcontext():
                for pointer, total in totals.items():
                    if adds:
                        total = self.apply("add", total, self.read(pointer, dtype, total.lanes))
                    self.write(pointer, total)

    def define(self) -> str:
        with self.loop(0, "%count" if self._height > 1 else 1, self._height, entered=True) as loop:
            self._compute(loop.index)
        return self.module.function("tile", "void", self._form.signature, self.body("ret void"))


def _capacity(module: Module) -> int:
    """The sums that a tile holds. A quarter of the registers is left for the operands."""
    return module.target.registers * 3 // 4 * module.lanes


def tile_columns(module: Module) -> int:
    return min(BLOCK_COLUMNS, _capacity(module) // _TALL)


class _Block(Arithmetic):
    def __init__(self, module: Module, form: Form, columns: int) -> None:
        super().__init__(module)
        self._form = form
        # With AVX-512, a vector of half the width is quicker than a whole one that is half empty.
        lanes = min(module.lanes, _HALF_PANEL if columns <= _HALF_PANEL else PANEL)
        self._columns = -(-columns // lanes) * lanes

    def _run(self, height: int, column: int, width: int, first: Index, count: Index) -> None:
        """Runs tiles over `count` rows, which begin at `first`, unless there are none."""
        if count == 0:
            return
        width = min(width, self._columns - column)
        tile = _Tile(self.module, self._form, height, width).define()
        panel, within = divmod(column, PANEL)
        offset = self.add(self.mul(panel, "%panel_stride"), within)
        operands = _PARAMETERS._replace(
            rows=self.address("%rows", first),
            right=self.address("%right", offset, SCALARS[self._form.dtype]),
            result=self.address(
                "%result", self.add(self.mul(first, BLOCK_COLUMNS), column), "float"
            ),
        )
        with nullcontext() if isinstance(count, int) else self.when(self.compare("ne", count, 0)):
            self.do(f"call void {tile}({operands}, i64 {count}{f', {_PIECE}' * self._form.pieces})")

    def _several(self, count: Index) -> None:
        if self._columns <= self.module.lanes:
            self._run(SPARE_ROWS, 0, self._columns, 0, count)
            return
        # One or two short tiles at the end take the place of a tall one that would be half empty.
        extra = self.divmod(count, _TALL)[1]
        if isinstance(extra, int):
            rest: Index = _SHORT_ROWS[extra]
        else:
            table = self.module.constant(b"".join(n.to_bytes(8, "little") for n in _SHORT_ROWS))
            rest = self.read_word(table, extra)
        # Most targets need registers beside the sums to multiply bytes.
        is_short = self._form.group == 4 and self.module.target.level != "x86-64-v4-vnni"
        rest = count if is_short else self.minimum(rest, count)
        most = 0 if is_short else self.sub(count, rest)
        width = tile_columns(self.module)
        for column in range(0, self._columns, width):
            self._run(_TALL, column, width, 0, most)
            self._run(_SHORT, column, width, most, rest)

    def _single(self) -> None:
        width = min(BLOCK_COLUMNS, _capacity(self.module) * 2 // 3)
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
        return self.module.function("block", "void", self._form.signature, self.body("ret void"))


def call_block(
    code: Function, form: Form, columns: int, operands: Operands, rows: Index, piece: Piece
) -> None:
    """Multiplies `rows` rows by `columns` columns. Only a form with pieces reads `piece`."""
    module, known = code.module, rows if isinstance(rows, int) else None
    key = form, columns, known
    if key not in module.blocks:
        module.blocks[key] = _Block(module, form, columns).define(known)
    code.do(f"call void {module.blocks[key]}({operands}, i64 {rows}{f', {piece}' * form.pieces})")
