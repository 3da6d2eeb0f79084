"""The reference's row in the table of back ends."""

from __future__ import annotations

from ..interface import Backend, Executable, LoadOptions, StoredCell


class Reference(Backend):
    name = "reference"

    def load(self, stored: StoredCell, options: LoadOptions) -> Executable:
        from .interpreter import Interpreter

        return Interpreter(stored.cell(), stored.variables, threads=options.threads)
