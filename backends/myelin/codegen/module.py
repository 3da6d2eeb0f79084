"""An LLVM module under construction. Equal functions and constants are written once."""

from __future__ import annotations

from ..mathlib import MathLibrary
from ..mathlib.ir import byte_array
from ..targets import Target

# Zeros for the widest load, which stands in for a row of an empty table.
ZEROS = bytes(512)


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.lanes = target.vector_bytes // 4  # of float32
        self.library = MathLibrary(target)
        self._names: dict[str | bytes, str] = {}
        self._parts: list[str] = []
        self.blocks: dict[tuple[str, int, int | None, bool], str] = {}  # see `tiles`

    def add(self, text: str) -> None:
        self._parts.append(text)

    def function(self, stem: str, result: str, parameters: str, body: str) -> str:
        """Defines an internal function, and gives its name."""
        definition = f"({parameters}) nounwind noinline {body}"
        if definition not in self._names:
            name = self._names[definition] = f"@{stem}.{len(self._names)}"
            self.add(f"define internal {result} {name}{definition}")
        return self._names[definition]

    def constant(self, data: bytes) -> str:
        if data not in self._names:
            name = self._names[data] = f"@table.{len(self._names)}"
            self.add(f"{name} = private constant {byte_array(data)}, align 64")
        return self._names[data]

    def text(self) -> str:
        return "\n".join([*self._parts, self.library.text()])
