"""Makes this thread's arithmetic take denormal numbers for zero, as TensorFlow's kernels do.

It sets the processor's own flags through C's floating-point environment, so NumPy flushes exactly
where native code does, at no cost for each element.
"""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any

# Which 32-bit word of `fenv_t` is the control register, and its bits that flush: FTZ and DAZ of
# x86's MXCSR, and FZ of Arm's FPCR.
_CONTROLS = {("linux", "x86_64"): (7, 0x8040), ("linux", "aarch64"): (0, 1 << 24)}
_WORD, _BITS = _CONTROLS.get(
    (sys.platform, os.uname().machine if os.name == "posix" else ""), (0, 0)
)
_Environment = ctypes.c_uint32 * 16
# These calls are too short to be worth letting go of the interpreter's lock.
_LIBRARY: Any = ctypes.PyDLL(None) if _BITS else None


class Flushing:
    """A context that flushes denormals, and then puts the caller's mode back."""

    __slots__ = ("_before",)

    def __enter__(self) -> None:
        self._before = _Environment()
        if _BITS:
            _LIBRARY.fegetenv(self._before)
            flushing = _Environment.from_buffer_copy(self._before)
            flushing[_WORD] |= _BITS
            _LIBRARY.fesetenv(flushing)

    def __exit__(self, *_: object) -> None:
        if _BITS:
            _LIBRARY.fesetenv(self._before)
