"""A model's variables, tables and assets, which all of its signatures share."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TypeVar

from ...base.errors import printable
from ...formats.dtypes import TensorTypes
from ...graph import dtypes
from ...graph.builder import Builder
from ...graph.dtypes import Array
from ...graph.ir import Value
from ...graph.model import Variable
from ...graph.nn.complex_numbers import from_value
from ..op_table import Refusal
from .items import Handle, Item, Missing, Saved, Table

_Resource = TypeVar("_Resource", Handle, Table)


class Resources:
    def __init__(
        self,
        stored: TensorTypes,
        *,
        folder: Path | None = None,
        shares_by_name: bool = True,
        names_by_key: bool = False,
    ) -> None:
        self._stored = stored
        self._folder = folder
        self._names_by_key = names_by_key
        self._made: dict[Hashable, Handle | Table] = {}
        self._names: dict[Hashable, str] = {}
        # In TensorFlow 1 a variable is its name. In TensorFlow 2 names need not be unique.
        self.shares_by_name = shares_by_name
        self.variables: dict[str, Variable] = {}
        self.warnings: dict[str, None] = {}
        self.assets: set[bytes] = set()
        # The constants that store less than they declare, by hash, and by how much in all.
        self.padded: set[int] = set()
        self.padded_bytes = 0
        # The variables that some signature assigns, in order of discovery.
        self.assigned: dict[Handle, None] = {}
        # What the initialisers gave to variables, and the resources that they failed on.
        self.initialised: dict[Handle, Array] = {}
        self.failed: dict[Handle | Table, Missing] = {}
        # Where a variable is saved, by its name, if the model has no op that restores it.
        self.find_saved: Callable[[str], Saved] | None = None

    def shared(self, identity: Hashable, fresh: _Resource) -> _Resource:
        """Finds the variable or table with this identity, or registers `fresh` as it."""
        found = self._made.setdefault((type(fresh).__name__, identity), fresh)
        assert isinstance(found, type(fresh))
        return found

    def name(self, identity: Hashable, variable: Variable) -> str:
        """Numbers a variable by its first use, which TensorFlow's own names do not affect."""
        by_key = variable.key if self._names_by_key else None
        name = self._names.setdefault(identity, by_key or f"variable/{len(self._names)}")
        self.variables[name] = variable
        return name

    def forget_names(self) -> None:
        self._names.clear()
        self.variables.clear()

    def _read(self, identity: Hashable, variable: Variable, b: Builder) -> Value:
        return b.variable(self.name(identity, variable), variable.dtype, variable.shape)

    def stored(self, key: str, dtype: str) -> Variable:
        if key not in self._stored:
            raise Refusal(f"the checkpoint has no tensor {key!r}")
        if dtype not in dtypes.TENSORS:
            raise Refusal(f"{key!r} has the type {dtype}, which is not supported")
        found, shape = self._stored[key]
        if found != dtype:
            raise Refusal(f"the checkpoint holds {key!r} as {found}, but the graph needs {dtype}")
        return Variable(dtype, tuple(shape), key=key)

    def source(self, handle: Handle) -> tuple[Variable, Saved | None]:
        """Where the first value of a variable comes from."""
        if handle in self.initialised:
            array = self.initialised[handle]
            return Variable(handle.dtype, array.shape, value=array), None
        saved = handle.saved or (self.find_saved and self.find_saved(handle.name))
        if not saved:
            raise Refusal(f"the variable {handle.name!r} is neither saved nor initialised")
        variable = self.stored(saved.key, handle.dtype)
        shape = variable.shape if saved.part is None else tuple(count for _, count in saved.part)
        if handle.shape is not None and (
            len(handle.shape) != len(shape)
            or any(want not in (None, have) for want, have in zip(handle.shape, shape, strict=True))
        ):
            raise Refusal(
                f"the checkpoint holds {saved.key!r} with the shape {list(shape)}, "
                f"but the graph needs {list(handle.shape)}"
            )
        return variable, saved

    def initial_value(self, handle: Handle, b: Builder) -> Item:
        if handle in self.failed:
            return self.failed[handle]
        variable, saved = self.source(handle)
        value = self._read(saved.key if saved else handle, variable, b)
        if saved and saved.part:
            starts, counts = zip(*saved.part, strict=True)
            value = b.slice(value, starts, counts)
        return from_value(b, value)

    def contents(self, table: Table, b: Builder) -> tuple[Value, Value]:
        if table in self.failed:
            causes = "; ".join(self.failed[table].problems())
            raise Refusal(f"its table cannot be filled ({causes})")
        if table.keys is None or table.values is None:
            raise Refusal("its table is never initialised")
        return self._read((table, 0), table.keys, b), self._read((table, 1), table.values, b)

    def asset(self, name: bytes) -> Path:
        """The file of an asset. Any other path that a graph holds is refused."""
        text = printable(name.decode(errors="replace"))
        if self._folder is None or name not in self.assets:
            raise Refusal(f"it reads {text!r}, which is not among the model's assets")
        path = (self._folder / os.fsdecode(name)).resolve()
        if not path.is_relative_to(self._folder.resolve()):
            raise Refusal(f"the asset {text!r} lies outside the model's folder")
        if not path.is_file():
            raise Refusal(f"the asset {text!r} is absent from the model's folder")
        return path
