"""An imported model: the functions, variables and resources that a front end gives."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .dtypes import Array
from .ir import Cell


@dataclass(frozen=True)
class Function:
    """A cell with names: one signature, or one computation of a DRAGNN component.

    The cell takes the inputs and then the states, and gives the outputs and then the new states.
    A state is named after the variable that holds its first value, and functions share it. Each
    symbol that no node binds stands alone as an axis of some input.
    """

    component: str
    cell: Cell
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    states: tuple[str, ...] = ()
    defaults: Mapping[str, Array] = field(default_factory=dict)  # of inputs that may be left out
    # Other cells with the same inputs, outputs and states, for calls whose sizes this one refuses.
    variants: tuple[Cell, ...] = ()

    @property
    def variables(self) -> set[str]:
        """The variables that any call reads, or starts a state from."""
        cells = (self.cell, *self.variants)
        return {*self.states, *(name for cell in cells for name in cell.variables)}


@dataclass(frozen=True)
class Variable:
    """A raw variable: a tensor of the checkpoint (`key`), or else a `value` found elsewhere."""

    dtype: str
    shape: tuple[int, ...]
    key: str | None = None
    value: Array | None = None


@dataclass
class ImportedModel:
    functions: dict[str, Function]
    variables: dict[str, Variable]
    # Files for the bundle's resources/ folder, by relative POSIX name.
    resources: dict[str, Path] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
