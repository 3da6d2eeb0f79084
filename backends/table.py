"""The table of back ends, in order of preference. A new one is a folder and a row here."""

from __future__ import annotations

from typing import Any

from .interface import Backend, Compiler
from .myelin.backend import Myelin
from .reference.backend import Reference
from .xla.backend import Xla

MYELIN, XLA, REFERENCE = Myelin(), Xla(), Reference()

BACKENDS: dict[str, Backend] = {each.name: each for each in (MYELIN, XLA, REFERENCE)}
COMPILERS: dict[str, Compiler[Any]] = {
    name: each for name, each in BACKENDS.items() if isinstance(each, Compiler)
}
