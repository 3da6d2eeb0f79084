"""Compiles LLVM IR text to an object file that needs nothing from outside itself."""

from __future__ import annotations

import struct
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from ...base.errors import CellmillError, FormatError
from .linker.elf import lay_out
from .targets import Target

LLVM_LOCK = threading.Lock()

# Calls to these appear only during code generation, for `llvm.memcpy` and its kin. Being
# internal, they never stand in for a C program's own. `llvm.used` keeps them until then.
_MEMORY_FUNCTIONS = """
@llvm.used = appending global [3 x ptr] [ptr @memcpy, ptr @memmove, ptr @memset],
  section "llvm.metadata"

define internal ptr @memcpy(ptr %to, ptr %from, i64 %size) nounwind "no-builtins" {
  %result = tail call ptr @memmove(ptr %to, ptr %from, i64 %size) nobuiltin
  ret ptr %result
}

define internal ptr @memmove(ptr %to, ptr %from, i64 %size) nounwind noinline "no-builtins" {
entry:
  %goal = ptrtoint ptr %to to i64
  %source = ptrtoint ptr %from to i64
  %ahead = sub i64 %goal, %source
  %overlaps = icmp ult i64 %ahead, %size
  br i1 %overlaps, label %backward, label %forward
forward:
  %wide = icmp uge i64 %size, WIDTH
  br i1 %wide, label %vectors, label %bytes
vectors:
  %last = sub i64 %size, WIDTH
  %tail.from = getelementptr i8, ptr %from, i64 %last
  %tail = load <WIDTH x i8>, ptr %tail.from, align 1
  br label %vector
vector:
  %at = phi i64 [0, %vectors], [%next, %vector]
  %vector.from = getelementptr i8, ptr %from, i64 %at
  %vector.to = getelementptr i8, ptr %to, i64 %at
  %block = load <WIDTH x i8>, ptr %vector.from, align 1
  store <WIDTH x i8> %block, ptr %vector.to, align 1
  %next = add i64 %at, WIDTH
  %more = icmp ult i64 %next, %last
  br i1 %more, label %vector, label %finish
finish:
  %tail.to = getelementptr i8, ptr %to, i64 %last
  store <WIDTH x i8> %tail, ptr %tail.to, align 1
  br label %done
bytes:
  %up = phi i64 [0, %forward], [%above, %byte]
  %ended = icmp eq i64 %up, %size
  br i1 %ended, label %done, label %byte
byte:
  %byte.from = getelementptr i8, ptr %from, i64 %up
  %byte.to = getelementptr i8, ptr %to, i64 %up
  %value = load i8, ptr %byte.from
  store i8 %value, ptr %byte.to
  %above = add i64 %up, 1
  br label %bytes
backward:
  %down = phi i64 [%size, %entry], [%below, %backward]
  %below = sub i64 %down, 1
  %back.from = getelementptr i8, ptr %from, i64 %below
  %back.to = getelementptr i8, ptr %to, i64 %below
  %moved = load i8, ptr %back.from
  store i8 %moved, ptr %back.to
  %first = icmp eq i64 %below, 0
  br i1 %first, label %done, label %backward
done:
  ret ptr %to
}

define internal ptr @memset(ptr %to, i32 %fill, i64 %size) nounwind noinline "no-builtins" {
entry:
  %value = trunc i32 %fill to i8
  %one = insertelement <WIDTH x i8> poison, i8 %value, i64 0
  %block = shufflevector <WIDTH x i8> %one, <WIDTH x i8> poison, <WIDTH x i32> zeroinitializer
  %last = sub i64 %size, WIDTH
  %wide = icmp uge i64 %size, WIDTH
  br i1 %wide, label %vector, label %bytes
vector:
  %at = phi i64 [0, %entry], [%next, %vector]
  %vector.to = getelementptr i8, ptr %to, i64 %at
  store <WIDTH x i8> %block, ptr %vector.to, align 1
  %next = add i64 %at, WIDTH
  %more = icmp ult i64 %next, %last
  br i1 %more, label %vector, label %finish
finish:
  %tail.to = getelementptr i8, ptr %to, i64 %last
  store <WIDTH x i8> %block, ptr %tail.to, align 1
  br label %done
bytes:
  %up = phi i64 [0, %entry], [%above, %byte]
  %ended = icmp eq i64 %up, %size
  br i1 %ended, label %done, label %byte
byte:
  %byte.to = getelementptr i8, ptr %to, i64 %up
  store i8 %value, ptr %byte.to
  %above = add i64 %up, 1
  br label %bytes
done:
  ret ptr %to
}
"""

# Apple's code generator clears memory with one of these instead.
_DARWIN_FUNCTIONS = """
@llvm.compiler.used = appending global [2 x ptr] [ptr @bzero, ptr @__bzero],
  section "llvm.metadata"

@__bzero = internal alias void (ptr, i64), ptr @bzero

define internal void @bzero(ptr %to, i64 %size) nounwind "no-builtins" {
  call ptr @memset(ptr %to, i32 0, i64 %size) nobuiltin
  ret void
}
"""


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def target_machine(target: Target) -> Any:
    _initialize()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


def _optimize(module: Any, machine: Any) -> None:
    """Tidies the code. Its author has tiled, unrolled and vectorised it already."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))


def _undefined_in_mach_o(data: bytes) -> list[str]:
    symbol_table, kind_mask = 2, 0xE
    (commands,), at = struct.unpack_from("<I", data, 16), 32
    for _ in range(commands):
        kind, size = struct.unpack_from("<II", data, at)
        if kind == symbol_table:
            start, count, names = struct.unpack_from("<III", data, at + 8)
            symbols = struct.iter_unpack("<IB11x", data[start : start + 16 * count])
            places = [names + name for name, flags in symbols if not flags & kind_mask]
            return [data[place : data.index(0, place)].decode() for place in places]
        at += size
    return []


def _check(data: bytes, target: Target) -> None:
    if target.system == "linux":
        lay_out(data)
    elif missing := _undefined_in_mach_o(data):
        raise FormatError(f"the object needs symbols that it lacks: {', '.join(sorted(missing))}")


def compile_modules(modules: Sequence[str], target: Target) -> bytes:
    """A position-independent object. The same text and target give the same bytes.

    The modules name no triple or data layout. What they define is exported unless it is internal.
    """
    first, *others = modules
    if any("@llvm.mem" in ir for ir in modules):
        first += _MEMORY_FUNCTIONS.replace("WIDTH", str(target.vector_bytes))
        first += _DARWIN_FUNCTIONS if target.system == "darwin" else ""
    try:
        # A context of its own, so that no earlier module has an effect on this one.
        with LLVM_LOCK, llvm.create_context() as context:
            machine = target_machine(target)
            head = f'target triple = "{target.triple}" target datalayout = "{machine.target_data}" '
            with llvm.parse_assembly(head + first, context) as module:
                for ir in others:
                    module.link_in(llvm.parse_assembly(head + ir, context))
                module.verify()
                _optimize(module, machine)
                data: bytes = machine.emit_object(module)
        _check(data, target)
    except (RuntimeError, FormatError) as error:
        raise CellmillError(f"Myelin wrote bad code for {target.name}: {error}") from error
    return data


def compile_object(ir: str, target: Target) -> bytes:
    return compile_modules([ir], target)
