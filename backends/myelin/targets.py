"""The processors that Myelin compiles for, and which of them this machine is.

A target is a named level of an instruction set on a system, never one exact processor, so that
machines can share compiled code. Serving imports this module, so it stays light.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from ...base.errors import ConfigError

# Within one family, each level is preferred to those before it.
TARGETS = (
    *("x86-64-v2", "x86-64-v3", "x86-64-v3-vnni", "x86-64-v4", "x86-64-v4-vnni"),
    *("aarch64", "aarch64-dotprod"),
)
# The levels that add a dot product of bytes to another, each with LLVM's name for it.
_DOTS = {
    "x86-64-v3-vnni": "+avxvnni",
    "x86-64-v4-vnni": "+avx512vnni",
    "aarch64-dotprod": "+dotprod",
}
SYSTEMS = ("linux", "darwin")
# All that `myelin.targets` takes.
NAMES = (*TARGETS, *(f"{system}-{level}" for system in SYSTEMS for level in TARGETS))

# The levels of the x86-64 psABI, as Linux names their features. The kernel lists a vector
# extension only if it also saves that extension's registers.
_V2 = {"cx16", "lahf_lm", "popcnt", "pni", "ssse3", "sse4_1", "sse4_2"}
_V3 = _V2 | {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_LINUX_FLAGS = {
    **{"x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4},
    **{"x86-64-v3-vnni": _V3 | {"avx_vnni"}, "x86-64-v4-vnni": _V4 | {"avx512_vnni"}},
    "aarch64-dotprod": {"asimddp"},
}
_DARWIN_FLAGS = {
    "x86-64-v2": {"sse4_2"},
    "x86-64-v3": {"avx2_0", "bmi1", "bmi2", "f16c", "fma"},
    "x86-64-v4": {flag for flag in _V4 if flag.startswith("avx512")},
    "aarch64-dotprod": {"arm.FEAT_DotProd"},
}


class Target(NamedTuple):
    system: str
    level: str

    @property
    def name(self) -> str:
        return f"{self.system}-{self.level}"

    @property
    def has_dot(self) -> bool:
        return self.level in _DOTS

    @property
    def base(self) -> str:
        """The level without its dot product."""
        return self.level.rpartition("-")[0] if self.has_dot else self.level

    @property
    def with_dot(self) -> Target:
        """The level that adds a dot product to this one, if there is one."""
        found = (name for name in _DOTS if name.startswith(self.base))
        return self._replace(level=next(found, self.level))

    @property
    def machine(self) -> str:
        return "aarch64" if self.base == "aarch64" else "x86_64"

    @property
    def triple(self) -> str:
        if self.system == "linux":
            return f"{self.machine}-unknown-linux-gnu"
        return f"{self.machine.replace('aarch64', 'arm64')}-apple-macosx11.0.0"

    @property
    def cpu(self) -> str:
        return "generic" if self.base == "aarch64" else self.base

    @property
    def features(self) -> str:
        # Left to itself, LLVM splits 512-bit vectors in two.
        usual = {"aarch64": "+neon", "x86-64-v4": "-prefer-256-bit"}.get(self.base)
        return ",".join(filter(None, [usual, _DOTS.get(self.level)]))

    @property
    def vector_bytes(self) -> int:
        return {"x86-64-v3": 32, "x86-64-v4": 64}.get(self.base, 16)

    @property
    def registers(self) -> int:
        """The number of vector registers."""
        return 32 if self.base in ("x86-64-v4", "aarch64") else 16

    @property
    def has_fma(self) -> bool:
        return self.base != "x86-64-v2"

    @property
    def has_half(self) -> bool:
        """Whether instructions convert between float16 and float32."""
        return self.base != "x86-64-v2"


def resolve(name: str) -> Target:
    """A level on this system, or on the system that `name` begins with."""
    system, _, level = name.partition("-")
    if system not in SYSTEMS:
        system, level = sys.platform, name
    if system not in SYSTEMS or level not in TARGETS:
        raise ConfigError(
            f"unknown Myelin target {name!r} on {sys.platform}: use one of {', '.join(TARGETS)}, "
            "with `linux-` or `darwin-` before it for another system"
        )
    return Target(system, level)


def _linux_flags() -> set[str]:
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            for line in lines:
                if line.startswith(("flags", "Features")):
                    return set(line.partition(":")[2].split())
    except OSError:
        pass  # Nothing is known, so nothing runs, and the caller says so.
    return set()


def _darwin_has(flag: str) -> bool:
    value, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    key = f"hw.optional.{flag}".encode()
    failed = ctypes.CDLL(None).sysctlbyname(
        key, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return not failed and value.value != 0


@cache
def _levels_here() -> tuple[str, ...]:
    machine, system = os.uname().machine, sys.platform
    always = ("aarch64",) if machine in ("aarch64", "arm64") else ()
    if system == "darwin":
        return *always, *(n for n, flags in _DARWIN_FLAGS.items() if all(map(_darwin_has, flags)))
    present = _linux_flags()
    return *always, *(name for name, flags in _LINUX_FLAGS.items() if flags <= present)


def runs_here(target: Target) -> bool:
    return target.system == sys.platform and target.level in _levels_here()


def best_here(names: Iterable[str]) -> Target | None:
    """The fastest of these targets that this machine runs."""
    runnable = [target for target in map(resolve, names) if runs_here(target)]
    return max(runnable, key=lambda target: TARGETS.index(target.level), default=None)


def best_level() -> str:
    """The level for code that only this machine will run."""
    best = best_here(TARGETS)
    if best is None:
        raise ConfigError(
            f"this processor ({os.uname().machine}) is none of {', '.join(TARGETS)}: name "
            "`myelin.targets` to compile for another machine, or set `myelin.components: none`"
        )
    return best.base


def default_targets() -> tuple[str, ...]:
    """The levels of a bundle that names none, the most widely run first.

    They are the same on all machines with AVX2, so that those can share what they convert.
    """
    level, wide = best_level(), ("x86-64-v3", "x86-64-v4")
    return wide if level in wide else (level,)


def have_dot(names: Sequence[str]) -> bool:
    """Whether these targets, or with none this machine, have a dot product of bytes."""
    if not names:
        return not _DOTS.keys().isdisjoint(_levels_here())
    return all(resolve(name).has_dot for name in names)


def default_target() -> str:
    """The level for code that has only one, and may go to other machines."""
    return default_targets()[0]
