"""Makes a compiled object callable in this process.

On Linux that takes no LLVM, whose import alone would double the time to a first result. macOS
has its own object format and rules for executable memory, so there LLVM's loader does the work.
"""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Callable

from ...interface import CannotLoad
from ..targets import Target, runs_here
from .elf import lay_out


class Code:
    """Executable memory. Its addresses are valid for as long as this object lives."""

    def __init__(self, owner: object, find: Callable[[str], int | None]) -> None:
        self._owner, self._find = owner, find

    def address(self, name: str) -> int:
        address = self._find(name)
        if not address:
            raise CannotLoad(f"the compiled object has no function {name!r}")
        return address


def _map(data: bytes, target: Target) -> Code:
    image = lay_out(data)
    memory = mmap.mmap(-1, len(image.data), mmap.MAP_PRIVATE)
    memory.write(image.data)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    # The memory is never writable and executable at once. On AArch64 the kernel also brings the
    # instruction cache up to date when a page first becomes executable.
    protect = ctypes.CDLL(None, use_errno=True).mprotect
    protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    if protect(start, len(memory), mmap.PROT_READ | mmap.PROT_EXEC):
        raise CannotLoad(
            f"this system refuses to run {target.name} code from memory "
            f"({os.strerror(ctypes.get_errno())}): allow it, or use the reference back end"
        )
    return Code(memory, {name: start + at for name, at in image.exports.items()}.get)


def link_with_llvm(data: bytes, target: Target) -> Code:
    import llvmlite.binding as llvm

    from ..objects import LLVM_LOCK, target_machine

    with LLVM_LOCK:
        module = llvm.parse_assembly(f'target triple = "{target.triple}"')
        engine = llvm.create_mcjit_compiler(module, target_machine(target))
        engine.add_object_file(llvm.ObjectFileRef.from_data(data))
        engine.finalize_object()
    return Code(engine, engine.get_function_address)


def link(data: bytes, target: Target) -> Code:
    """Loads the bytes of an object file into executable memory."""
    if not runs_here(target):
        raise CannotLoad(f"this machine cannot run code compiled for {target.name}")
    return (_map if target.system == "linux" else link_with_llvm)(data, target)
