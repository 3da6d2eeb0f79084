"""The table of back ends, in order of preference. A new one is a folder and a row here."""

from __future__ import annotations

from typing import Any

from ..bundle.manifest import Manifest
from .interface import Backend, Compiler
from .myelin.backend import Myelin
from .reference.backend import Reference
from .xla.backend import Xla

MYELIN, XLA, REFERENCE = Myelin(), Xla(), Reference()

BACKENDS: dict[str, Backend] = {each.name: each for each in (MYELIN, XLA, REFERENCE)}
COMPILERS: dict[str, Compiler[Any]] = {
    name: each for name, each in BACKENDS.items() if isinstance(each, Compiler)
}


def is_slim(manifest: Manifest) -> bool:
    """Whether a bundle has only the weights that native code reads, so no reference runs."""
    return any(REFERENCE.name in each.refused for each in manifest.components.values())
