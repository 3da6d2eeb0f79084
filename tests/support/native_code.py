"""Runs functions of Myelin's maths library over arrays, here or under an emulator."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from cellmill.backends.myelin import linker, mathlib, objects, targets
from cellmill.backends.myelin.writer import SCALARS, Module, llvm_type

LEVELS_HERE = [name for name in targets.TARGETS if targets.runs_here(targets.resolve(name))]


def result_dtype(name, dtype):
    return "uint16" if name.startswith("to_") else dtype


def loops_ir(target, functions):
    """For each (name, dtype, lanes): `name_dtype_lanes(out, x, y, count)`, a loop over it."""
    module = Module(target)
    for name, dtype, lanes in functions:
        given = "uint16" if name.startswith("from_") else dtype
        made = result_dtype(name, dtype)
        operand, result = llvm_type(given, lanes), llvm_type(made, lanes)
        arguments = f"{operand} %a, {operand} %b" if name in mathlib.BINARY else f"{operand} %a"
        module.add(f"""
define void @{name}_{dtype}_{lanes}(ptr %out, ptr %x, ptr %y, i64 %count) nounwind {{
entry:
  br label %loop
loop:
  %at = phi i64 [0, %entry], [%next, %loop]
  %x.at = getelementptr {SCALARS[given]}, ptr %x, i64 %at
  %y.at = getelementptr {SCALARS[given]}, ptr %y, i64 %at
  %out.at = getelementptr {SCALARS[made]}, ptr %out, i64 %at
  %a = load {operand}, ptr %x.at, align 1
  %b = load {operand}, ptr %y.at, align 1
  %value = call {result} {mathlib.function(module, name, dtype, lanes)}({arguments})
  store {result} %value, ptr %out.at, align 1
  %next = add i64 %at, {lanes}
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}}""")
    return module.text()


class Loops:
    def __init__(self, level, functions):
        target = targets.resolve(level)
        self.code = linker.link(objects.compile_object(loops_ir(target, functions), target), target)

    def __call__(self, name, dtype, lanes, *operands):
        count = len(operands[0])
        padded = [np.resize(x, -(-count // lanes) * lanes) for x in operands]
        result = np.empty(len(padded[0]), result_dtype(name, dtype))
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
        function = signature(self.code.address(f"{name}_{dtype}_{lanes}"))
        function(result.ctypes.data, padded[0].ctypes.data, padded[-1].ctypes.data, len(result))
        return result[:count]


needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
needs_aarch64 = pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-gcc")),
    reason="needs the packages qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross",
)


def build_c(folder, source, *objects, emulated=False):
    """Builds a program, for AArch64 if `emulated`, and gives the command that runs it."""
    (folder / "main.c").write_text(source)
    compiler = ["aarch64-linux-gnu-gcc", "-static"] if emulated else ["gcc"]
    flags = ["-Wall", "-Wextra", "-Werror", "-o", "main"]
    subprocess.run([*compiler, *flags, "main.c", *objects], cwd=folder, check=True)
    return ["qemu-aarch64", folder / "main"] if emulated else [folder / "main"]
