"""Parses a StableHLO artifact with jaxlib, in another process.

Parsing starts no threads, so it would not spoil a fork. But the parser is native code that damaged
bytes can crash, and it keeps its copies of the weights until its process ends.
"""

from __future__ import annotations

import signal

from ...base.errors import CellmillError, FormatError
from ...base.isolation import call_isolated
from .module import Module

_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)


def _parse_here(artifact: bytes) -> Module:
    from .mlir import read_module

    return read_module(artifact)


def parse(artifact: bytes) -> Module:
    try:
        return call_isolated(_parse_here, artifact)
    except CellmillError as error:
        if any(f"with status {-number}:" in str(error) for number in _CRASHES):
            raise FormatError("its StableHLO module is damaged: it crashed the parser") from error
        raise
