"""Parses a StableHLO artifact with jaxlib, in another process.

Parsing starts no threads, so it would not spoil a fork. But the parser is native code, and damaged
bytes can crash it. It never sees the large constants, which stay views of the artifact.
"""

from __future__ import annotations

import signal

from ...base.errors import FormatError
from ...base.isolation import ProcessDied, call_isolated, cause_of_death
from .bytecode import Marker, without_large_constants
from .module import HloModule

_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)


def _parse_here(artifact: bytes) -> HloModule:
    from .mlir import read_module

    return read_module(artifact)


def _parse_apart(artifact: bytes) -> HloModule:
    try:
        return call_isolated(_parse_here, artifact)
    except ProcessDied as error:
        if any(cause_of_death(-number) in str(error) for number in _CRASHES):
            raise FormatError("its StableHLO module is damaged: it crashed the parser") from error
        raise


def parse(artifact: bytes | memoryview) -> HloModule:
    smaller, constants = without_large_constants(memoryview(artifact))
    module, restored = _parse_apart(smaller), set()
    for instruction in (each for block in module.functions.values() for each in block.walk()):
        value = instruction.attrs["value"] if instruction.kind == "constant" else None
        if value is None or value.ndim:
            continue
        if (marker := Marker(*instruction.types[0], value.tobytes())) in constants:
            instruction.attrs["value"] = constants[marker]
            restored.add(marker)
    # A large tensor may also be an attribute of another op, which must not read a marker.
    return module if restored == constants.keys() else _parse_apart(bytes(artifact))
