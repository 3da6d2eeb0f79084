"""The raw variables of a loaded model, wherever their values are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..base.files import read_json, write_json
from ..formats.variables.mapped import MappedVariables
from ..formats.variables.store import DATA_FILE, ArrayVariableStoreWriter
from ..graph.dtypes import Array
from ..graph.model import Variable
from .interface import Source


def write_variables(variables: Mapping[str, Variable], out: Path) -> None:
    """Records where each variable comes from, and stores those that are in no checkpoint."""
    (out / "constants").mkdir()
    with ArrayVariableStoreWriter(out / "constants", align=64) as writer:
        for name, variable in variables.items():
            if variable.value is not None:
                writer.add(name, [variable.value], variable.dtype, variable.shape)
    write_json(out / "constants" / "table.json", writer.table)
    entries = {n: {"dtype": v.dtype, "shape": v.shape, "key": v.key} for n, v in variables.items()}
    write_json(out / "variables.json", entries)


class RawWeights:
    """Reads them from the source's weights and the load stage's constants."""

    def __init__(self, source: Source, loaded: Path) -> None:
        self.entries: dict[str, dict[str, Any]] = read_json(loaded / "variables.json")
        folder = loaded / "constants"
        self._constants = MappedVariables(folder / DATA_FILE, read_json(folder / "table.json"))
        self._reader = source.open_weights()

    def chunks(self, name: str) -> Iterator[Array]:
        """A variable's elements in row-major order, in flat pieces, checksums verified."""
        key = self.entries[name]["key"]
        if key is None or self._reader is None:
            yield self._constants[name].reshape(-1)
        else:
            yield from self._reader.iter_chunks(key)
