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
    """Runs a few cheap passes. `codegen` has tiled, unrolled and vectorised the code already."""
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
