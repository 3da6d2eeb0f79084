"""Makes one call of a function, or of a lone cell, on generated inputs of a given style."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ....backends.interface import Sizes
from ....base.errors import InputError
from ....bundle.program import FunctionPlan, SegmentPlan
from ....graph import dtypes
from ....graph.dtypes import Array
from ..strength.witness import Conditions, Seen
from ..truth import Truth
from .calibration import Calibration
from .generation import Generator, index_limits
from .sizing import sizes_of_call
from .styles import Style
from .terms import terms_of
from .trees import Features, takes_features

_PATIENCE = 1e9
_COUNTS = dtypes.INTEGERS - {"int8", "uint8"}  # those are pixels


class Attempt(NamedTuple):
    """A generated call that the model accepted."""

    style: Style
    inputs: list[Array]
    results: list[Array]
    calls: list[Seen]
    is_plain: bool
    work: int


class _Role(Enum):
    """Whether calibration may rescale an operand of a cell, and how."""

    INPUT = auto()  # change the function's input itself
    PARSED = auto()  # give the cell other numbers than the host did
    KEPT = auto()


def _fill(array: Array, target: Array | None) -> None:
    if target is None:
        return
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        target = np.clip(np.rint(target), limits.min / 2, limits.max / 2)
    with np.errstate(all="ignore"):
        narrowed = target.astype(array.dtype)
        np.copyto(array, narrowed, where=np.isfinite(target) & np.isfinite(narrowed))


class Attempts:
    """Generates calls of one function, at the smallest valid sizes or at `large` ones."""

    def __init__(
        self,
        truth: Truth,
        plan: FunctionPlan,
        large: bool,
        call: Callable[[list[Array], dict[str, int]], list[Array]],
        symbols: Sequence[str] | None = None,
    ) -> None:
        self._truth, self._plan, self._call, bundle = truth, plan, call, truth.bundle
        self._cells = [bundle.cell(segment.cell) for segment in plan.segments]
        self._sizes = sizes_of_call(plan, self._cells, large, symbols)
        self._limits: dict[int, int] = {}
        for cell, segment in zip(self._cells, plan.segments, strict=True):
            for slot, limit in index_limits(cell, segment.inputs, self._sizes or {}).items():
                self._limits[slot] = min(limit, self._limits.get(slot, limit))
        self._terms = terms_of(bundle, plan)
        self._features = None
        if takes_features(self._cells):
            self._features = Features(bundle.whole_cell(plan), bundle.variable)
        self._calibrations: dict[str, Calibration] = {}

    @classmethod
    def of_cell(cls, truth: Truth, name: str, large: bool) -> Attempts:
        cell = truth.bundle.cell(name)
        inputs = {str(slot): value for slot, value in enumerate(cell.graph.inputs)}
        segment = SegmentPlan(name, False, tuple(range(len(inputs))))
        plan = FunctionPlan("", inputs, {}, {}, cell.constraints, (segment,), ())
        return cls(truth, plan, large, truth.witnesses[name].run, cell.symbols)

    def _roles(self, kept: Container[str], is_whole: bool) -> Iterator[list[_Role]]:
        """The roles of each compiled segment's operands, in the order that the segments run."""
        plan = self._plan
        parses = any(value.dtype == "string" for value in plan.inputs.values())
        loose = _Role.KEPT if is_whole else _Role.PARSED
        roles = [
            _Role.KEPT if name in kept or slot in self._limits else _Role.INPUT
            for slot, name in enumerate(plan.inputs)
        ]
        roles += [_Role.KEPT] * len(plan.states)
        for cell, segment in zip(self._cells, plan.segments, strict=True):
            if not segment.on_host:
                yield [roles[slot] for slot in segment.inputs]
            for slot in segment.inputs:  # what has been read must stay as it was
                roles[slot] = loose if roles[slot] == _Role.INPUT else roles[slot]
            made = loose if segment.on_host and parses else _Role.KEPT
            roles += [made] * len(cell.graph.outputs)

    def _calibrate(
        self, name: str, inputs: Sequence[Array], sizes: Sizes, roles: list[_Role], by: Generator
    ) -> list[Array]:
        truth, arrays = self._truth, list(inputs)
        kinds = [dtypes.name_of(array.dtype) for array in arrays]
        floats = [i for i, r in enumerate(roles) if r != _Role.KEPT and kinds[i] in dtypes.FLOATS]
        # An integer is changed only for a product, which surely takes any number.
        counts = [i for i, r in enumerate(roles) if r == _Role.INPUT and kinds[i] in _COUNTS]
        if not floats and not counts:
            return arrays
        if name not in self._calibrations:
            # Where there are real inputs, narrow weights need not stand a guess at such.
            guesses = not truth.narrow or bool(truth.unvouched(name))
            cell, variables = truth.bundle.cell(name), truth.bundle.variable
            self._calibrations[name] = Calibration(cell, variables, by_feature=guesses)
        for products_only, places in ((False, floats), (True, floats + counts)):
            targets = self._calibrations[name].inputs(sizes, by.noise, products_only)
            for index in places:
                if roles[index] == _Role.PARSED:
                    arrays[index] = np.array(arrays[index])
                _fill(arrays[index], targets[index])
        return arrays

    def make(
        self, style: Style, *, keeps_defaults: bool = True, is_whole: bool = False
    ) -> Attempt | None:
        """One call on inputs of this style, or None if the model refuses them.

        With `is_whole`, values that the host parsed are not rescaled.
        """
        truth, values = self._truth, self._sizes
        if values is None:
            return None
        generator = Generator(style, self._cells, truth.bundle.variable, self._terms)
        defaults = self._plan.defaults if keeps_defaults else {}
        inputs = [
            defaults[name]
            if name in defaults
            else generator.array(slot, value, values, self._limits.get(slot))
            for slot, (name, value) in enumerate(self._plan.inputs.items())
        ]
        kept = set(defaults)
        for slot, name in enumerate(self._plan.inputs):
            if self._features and name not in kept and style.calibrated:
                kept |= {name} if self._features.fill(slot, inputs[slot], style.seed) else set()
        roles = self._roles(kept, is_whole)

        def adjust(cell: str, operands: Sequence[Array], sizes: Sizes) -> list[Array]:
            # The signature `text` calls its cells again for each group of texts.
            return self._calibrate(cell, operands, sizes, next(roles, []), generator)

        # A loop that is long on any input gets its time in the later, tamer styles.
        patience = _PATIENCE * (1 if style.calibrated or style.spread > 1 else 30)
        truth.log.start(Conditions(truth.scrutiny, adjust if style.calibrated else None, patience))
        try:
            results = self._call(inputs, dict(values))
        except InputError:
            return None
        return Attempt(
            style, inputs, results, truth.log.calls, generator.is_plain, truth.log.meter.work
        )
