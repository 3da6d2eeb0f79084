"""Writes one LLVM function as text, directly in SSA form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ..mathlib.ir import type_text

# An i64: a number known now, or the name of a register.
Index: TypeAlias = int | str

SCALARS = {
    **{f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": "i1",
    "float16": "i16",
    "bfloat16": "i16",
    "float32": "float",
    "float64": "double",
}


def llvm_type(dtype: str, lanes: int) -> str:
    return type_text(SCALARS[dtype], lanes)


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


@dataclass
class Counted:
    """An open loop. Its body replaces `values`, which after the loop are the final ones."""

    index: Index
    values: list[Vector] = field(default_factory=list)


class Function:
    def __init__(self) -> None:
        self.prologue: list[str] = []  # runs first, so all code may use its results
        self._lines: list[str] = []
        self._names = 0
        self._label = "entry"
        # Pure instructions already written, for each of the regions that are open.
        self._known: list[dict[str, str]] = [{}]

    def body(self, *last: str) -> str:
        return "\n".join(["{\nentry:", *self.prologue, *self._lines, *last, "}\n"])

    def fresh(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def get(self, instruction: str) -> str:
        name = "%" + self.fresh()
        self._lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """Like `get`, for an instruction that need not be repeated."""
        for known in self._known:
            if instruction in known:
                return known[instruction]
        name = self._known[-1][instruction] = self.get(instruction)
        return name

    def early(self, instruction: str) -> str:
        name = "%" + self.fresh()
        self.prologue.append(f"{name} = {instruction}")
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
        """Of a natural number by a positive one."""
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
        """With `entered`, the caller knows that there is at least one trip."""
        trips = None
        if isinstance(start, int) and isinstance(stop, int):
            trips = len(range(start, stop, step))
        if trips == 1:
            yield Counted(start, list(carried))
            return
        before, body, after = self._label, self.fresh(), self.fresh()
        if trips or entered:
            self.do(f"br label %{body}")
        else:
            self.do(f"br i1 {self.compare('slt', start, stop)}, label %{body}, label %{after}")
        self.label(body)
        first = [Vector(str(start), "int64", 1), *carried]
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
        if not (trips or entered):
            ends = zip(carried, merges[1:], strict=True)
            state.values = [value._replace(name=self.get(merge)) for value, merge in ends]

    # Vectors

    def shuffle(self, a: Vector, b: Vector, lanes: Sequence[int]) -> Vector:
        if len(lanes) == 1:
            return self.lane(a, lanes[0])
        mask = ", ".join(f"i32 {lane}" for lane in lanes)
        name = self.pure(f"shufflevector {a}, {b}, <{len(lanes)} x i32> <{mask}>")
        return Vector(name, a.dtype, len(lanes))

    def lane(self, x: Vector, lane: int) -> Vector:
        return (
            x if x.lanes == 1 else Vector(self.pure(f"extractelement {x}, i32 {lane}"), x.dtype, 1)
        )

    def assemble(self, scalars: Sequence[Vector]) -> Vector:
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

    def write(self, pointer: str, x: Vector) -> None:
        self.do(f"store {x}, ptr {pointer}, align 1")
