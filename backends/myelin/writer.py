"""Writes LLVM IR as text, directly in SSA form, for both the kernels and the maths library.

No instruction carries a fast-math flag, so each rounding happens as it is written.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from .targets import Target

# An i64: a number known now, or the name of a register.
Index: TypeAlias = int | str

# LLVM's type for each dtype. 16-bit floats are held as their bits. `half` and the widest integers
# exist only inside the maths library.
SCALARS = {
    **{f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64, 192, 256)},
    "bool": "i1",
    "float16": "i16",
    "bfloat16": "i16",
    "half": "half",
    "float32": "float",
    "float64": "double",
}
_STRUCT_CODES = {"float32": "<f", "float64": "<d"}


def llvm_type(dtype: str, lanes: int) -> str:
    return SCALARS[dtype] if lanes == 1 else f"<{lanes} x {SCALARS[dtype]}>"


def byte_array(data: bytes) -> str:
    """The type and contents of a constant that holds these bytes."""
    escaped = "\\" + data.hex("\\") if data else ""
    return f'[{len(data)} x i8] c"{escaped}"'


class Vector(NamedTuple):
    """A register or a literal. With one lane it is a scalar."""

    name: str
    dtype: str
    lanes: int

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    @property
    def is_literal(self) -> bool:
        return not self.name.startswith("%")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def literal(data: bytes, dtype: str) -> Vector:
    """The scalar with these little-endian bytes."""
    text = str(int.from_bytes(data, "little", signed=True))
    if dtype in _STRUCT_CODES:
        (number,) = struct.unpack(_STRUCT_CODES[dtype], data)
        # A float is written as the double that equals it, and a NaN's payload would not survive.
        exact = f"bitcast (i{8 * len(data)} {text} to {SCALARS[dtype]})"
        text = exact if math.isnan(number) else "0x" + struct.pack(">d", number).hex()
    return Vector(text, dtype, 1)


def i64(index: Index) -> Vector:
    """An index as a scalar."""
    return Vector(str(index), "int64", 1)


class Module:
    """An LLVM module under construction. Equal functions and constants are written once."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.lanes = target.vector_bytes // 4  # of float32
        self.library: dict[str, str] = {}  # the definitions from `mathlib`, by symbol
        self.blocks: dict[Hashable, str] = {}  # see `codegen.tiles`
        self.streams = False  # whether the weights are too many to stay in a core's caches
        self._names: dict[str | bytes, str] = {}
        self._parts: list[str] = []

    def add(self, text: str) -> None:
        self._parts.append(text)

    def function(self, stem: str, result: str, parameters: str, body: str) -> str:
        """Defines an internal function, and gives its name."""
        definition = f"({parameters}) nounwind noinline {body}"
        if definition not in self._names:
            name = self._names[definition] = f"@{stem}.{len(self._names)}"
            self.add(f"define internal {result} {name}{definition}")
        return self._names[definition]

    def constant(self, data: bytes) -> str:
        """Defines a table of bytes, and gives its name."""
        if data not in self._names:
            name = self._names[data] = f"@table.{len(self._names)}"
            self.add(f"{name} = private constant {byte_array(data)}, align 64")
        return self._names[data]

    def text(self) -> str:
        return "\n".join([*self._parts, *(self.library[name] for name in sorted(self.library))])


@dataclass
class Counted:
    """An open loop. Its body replaces `values`, which after the loop are the final ones."""

    index: Index
    values: list[Vector] = field(default_factory=list)


class Function:
    """The body of one function of `module`. A method writes code and gives its result."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._prologue: list[str] = []  # runs first, so all code may use its results
        self._lines: list[str] = []
        self._names = 0
        self._label = "entry"
        # Pure instructions already written, for each of the regions that are open.
        self._known: list[dict[str, str]] = [{}]

    @property
    def length(self) -> int:
        return len(self._lines)

    def body(self, *last: str) -> str:
        return "\n".join(["{\nentry:", *self._prologue, *self._lines, *last, "}\n"])

    def fresh(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def do(self, instruction: str) -> None:
        """Writes an instruction without a result."""
        self._lines.append(instruction)

    def get(self, instruction: str) -> str:
        """Writes an instruction, and gives the name of its result."""
        name = "%" + self.fresh()
        self._lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """Like `get`, and reuses the result of an equal instruction that is in scope."""
        for known in self._known:
            if instruction in known:
                return known[instruction]
        name = self._known[-1][instruction] = self.get(instruction)
        return name

    def early(self, instruction: str) -> str:
        """Like `get`, at the start of the function."""
        name = "%" + self.fresh()
        self._prologue.append(f"{name} = {instruction}")
        return name

    # Index arithmetic

    def add(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return b if a == 0 else a if b == 0 else self.pure(f"add i64 {a}, {b}")

    def sub(self, a: Index, b: Index) -> Index:
        return self.add(a, -b) if isinstance(b, int) else self.pure(f"sub i64 {a}, {b}")

    def mul(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return a * b
        if a == 0 or b == 0:
            return 0
        return b if a == 1 else a if b == 1 else self.pure(f"mul i64 {a}, {b}")

    def divmod(self, a: Index, b: Index) -> tuple[Index, Index]:
        """Divides a natural number by a positive one."""
        if isinstance(a, int) and isinstance(b, int):
            return divmod(a, b)
        if b == 1 or a == 0:
            return a, 0
        return self.pure(f"udiv i64 {a}, {b}"), self.pure(f"urem i64 {a}, {b}")

    def minimum(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.pure(f"call i64 @llvm.smin(i64 {a}, i64 {b})")

    def maximum(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return max(a, b)
        return self.pure(f"call i64 @llvm.smax(i64 {a}, i64 {b})")

    def compare(self, predicate: str, a: Index, b: Index) -> str:
        return self.pure(f"icmp {predicate} i64 {a}, {b}")

    def choose(self, condition: str, a: Index, b: Index) -> str:
        return self.pure(f"select i1 {condition}, i64 {a}, i64 {b}")

    def address(self, base: str, offset: Index, element: str = "i64") -> str:
        if offset == 0:
            return base
        return self.pure(f"getelementptr {element}, ptr {base}, i64 {offset}")

    # Control flow

    def label(self, name: str) -> None:
        self._label = name
        self._lines.append(f"{name}:")

    @contextmanager
    def _region(self) -> Iterator[None]:
        self._known.append({})
        yield
        self._known.pop()

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        then, after = self.fresh(), self.fresh()
        self.do(f"br i1 {condition}, label %{then}, label %{after}")
        self.label(then)
        with self._region():
            yield
        self.do(f"br label %{after}")
        self.label(after)

    def rarely(self, condition: Vector, special: Callable[[], Vector], usual: Vector) -> Vector:
        """`special()` in the lanes that need it, else `usual`. It runs only if one does."""
        before, mask = self._label, self.pure(f"bitcast {condition} to i{condition.lanes}")
        with self.when(self.pure(f"icmp ne i{condition.lanes} {mask}, 0")):
            mended, end = self.select(condition, special(), usual), self._label
        choices = f"[{usual.name}, %{before}], [{mended.name}, %{end}]"
        return usual._replace(name=self.get(f"phi {usual.type} {choices}"))

    def leave_if(self, condition: str, result: str) -> None:
        with self.when(condition):
            self.do(f"ret {result}")
            self.label(self.fresh())

    @contextmanager
    def loop(
        self,
        start: Index,
        stop: Index,
        step: int = 1,
        carried: Sequence[Vector] = (),
        *,
        entered: bool = False,
    ) -> Iterator[Counted]:
        """Opens a counted loop. `entered` promises at least one iteration."""
        iterations = None
        if isinstance(start, int) and isinstance(stop, int):
            iterations = len(range(start, stop, step))
        if iterations == 1:
            yield Counted(start, list(carried))
            return
        before, body, after = self._label, self.fresh(), self.fresh()
        if iterations or entered:
            self.do(f"br label %{body}")
        else:
            self.do(f"br i1 {self.compare('slt', start, stop)}, label %{body}, label %{after}")
        self.label(body)
        first = [i64(start), *carried]
        phis = [value._replace(name="%" + self.fresh()) for value in first]
        place = len(self._lines)
        self.do("")
        state = Counted(phis[0].name, phis[1:])
        with self._region():
            yield state
            following = self.get(f"add nsw i64 {state.index}, {step}")
            more = self.compare("slt", following, stop)
        self.do(f"br i1 {more}, label %{body}, label %{after}")
        merges = [
            f"phi {old.type} [{old.name}, %{before}], [{new}, %{self._label}]"
            for old, new in zip(first, [following, *(v.name for v in state.values)], strict=True)
        ]
        pairs = zip(phis, merges, strict=True)
        self._lines[place] = "\n".join(f"{phi.name} = {merge}" for phi, merge in pairs)
        self.label(after)
        if not (iterations or entered):
            ends = zip(carried, merges[1:], strict=True)
            state.values = [value._replace(name=self.get(merge)) for value, merge in ends]

    # Vectors

    def number(self, value: float, like: Vector) -> Vector:
        """A literal with the dtype and lanes of `like`."""
        if code := _STRUCT_CODES.get(like.dtype):
            return self.splat(literal(struct.pack(code, value), like.dtype), like.lanes)
        return self.splat(Vector(str(int(value)), like.dtype, 1), like.lanes)

    def instruction(self, name: str, a: Vector, b: Vector) -> Vector:
        """A binary instruction, such as `add` or `fcmp olt`."""
        return Vector(
            self.pure(f"{name} {a}, {b.name}"), "bool" if "cmp" in name else a.dtype, a.lanes
        )

    def negate(self, x: Vector) -> Vector:
        return x._replace(name=self.pure(f"fneg {x}"))

    def call(self, function: str, *operands: Vector, dtype: str | None = None) -> Vector:
        """Calls a pure function. Its result is like the first operand, unless `dtype` is given."""
        dtype, lanes = dtype or operands[0].dtype, operands[0].lanes
        arguments = ", ".join(map(str, operands))
        name = self.pure(f"call {llvm_type(dtype, lanes)} {function}({arguments})")
        return Vector(name, dtype, lanes)

    def convert(self, name: str, x: Vector, dtype: str) -> Vector:
        return Vector(self.pure(f"{name} {x} to {llvm_type(dtype, x.lanes)}"), dtype, x.lanes)

    def select(self, condition: Vector, a: Vector, b: Vector) -> Vector:
        return a._replace(name=self.pure(f"select {condition}, {a}, {b}"))

    def shuffle(self, a: Vector, b: Vector, lanes: Sequence[int]) -> Vector:
        if len(lanes) == 1:
            return self.lane(a, lanes[0])
        mask = ", ".join(f"i32 {lane}" for lane in lanes)
        name = self.pure(f"shufflevector {a}, {b}, <{len(lanes)} x i32> <{mask}>")
        return Vector(name, a.dtype, len(lanes))

    def lane(self, x: Vector, lane: int) -> Vector:
        if x.lanes == 1:
            return x
        return Vector(self.pure(f"extractelement {x}, i32 {lane}"), x.dtype, 1)

    def assemble(self, scalars: Sequence[Vector]) -> Vector:
        if len(scalars) == 1:
            return scalars[0]
        result = Vector("poison", scalars[0].dtype, len(scalars))
        for lane, scalar in enumerate(scalars):
            name = self.pure(f"insertelement {result}, {scalar}, i32 {lane}")
            result = result._replace(name=name)
        return result

    def splat(self, x: Vector, lanes: int) -> Vector:
        if x.lanes == lanes:
            return x
        if x.is_literal:
            return Vector(f"splat ({x})", x.dtype, lanes)
        kind = llvm_type(x.dtype, lanes)
        one = self.pure(f"insertelement {kind} poison, {x}, i32 0")
        mask = f"<{lanes} x i32> zeroinitializer"
        return Vector(
            self.pure(f"shufflevector {kind} {one}, {kind} poison, {mask}"), x.dtype, lanes
        )

    def read(self, pointer: str, dtype: str, lanes: int = 1) -> Vector:
        return Vector(
            self.get(f"load {llvm_type(dtype, lanes)}, ptr {pointer}, align 1"), dtype, lanes
        )

    def read_word(self, base: str, index: Index) -> str:
        return self.read(self.address(base, index), "int64").name

    def write(self, pointer: str, x: Vector) -> None:
        self.do(f"store {x}, ptr {pointer}, align 1")

    def prefetch(self, pointer: str, level: int) -> None:
        """Asks for a line in the cache of this level. The address need not be valid."""
        self.do(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 {4 - level}, i32 1)")
