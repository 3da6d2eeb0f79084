"""Switches the processor to treat denormal numbers as zero, as TensorFlow does.

Results then agree with TensorFlow's, and no product slows down a hundred times on a tiny operand.
The mode belongs to a thread, so every function that a thread enters by sets it and puts it back.
"""

from __future__ import annotations

from ..writer import Function, Module

_X86_FLUSH = 1 << 15 | 1 << 6  # of MXCSR: results, and operands
_ARM_FLUSH = 1 << 24  # of FPCR: both


def flushed_call(code: Function, call: str) -> None:
    """Writes the instruction `call`, with denormals flushed while it runs."""
    if code.module.target.machine == "aarch64":
        before = code.get("call i64 @llvm.aarch64.get.fpcr()")
        during = code.get(f"or i64 {before}, {_ARM_FLUSH}")
        switch = "call void @llvm.aarch64.set.fpcr(i64 {})"
    else:
        before, during = code.early("alloca i32"), code.early("alloca i32")
        code.do(f"call void @llvm.x86.sse.stmxcsr(ptr {before})")
        mode = code.get(f"or {code.read(before, 'int32')}, {_X86_FLUSH}")
        code.do(f"store i32 {mode}, ptr {during}")
        switch = "call void @llvm.x86.sse.ldmxcsr(ptr {})"
    for instruction in (switch.format(during), call, switch.format(before)):
        code.do(instruction)


def define_flushed(module: Module) -> None:
    """Defines `@flushed`, which calls a kernel for a thread of the pool."""
    code, arguments = Function(module), "ptr %arguments, i64 %begin, i64 %end"
    flushed_call(code, f"call void %kernel({arguments})")
    head = f"define internal void @flushed(ptr %kernel, {arguments}) nounwind alwaysinline"
    module.add(f"{head} {code.body('ret void')}")
