"""Runs samples on the reference, and records what each compiled cell must give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...backends.reference.interpreter import Interpreter
from ...backends.table import REFERENCE
from ...base.errors import ConfigError, InputError
from ...bundle.program import FunctionPlan
from ...bundle.reader import Bundle
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.ir import Cell
from ...graph.passes import widen
from ...runtime.callers import AssignedVariables
from ...runtime.comparison import compare
from ...runtime.function import FunctionRunner
from ...runtime.vectors import CellCall
from ..options import VerifyOptions
from .samples import Sample
from .strength.coverage import Coverage
from .strength.pullbacks import Scrutiny
from .strength.witness import Conditions, Log, Seen, Witness

# An input is fit for testing if float32 rounding takes up no more of the tolerance than this.
ROUNDING_SHARE = 0.25
_MOST_MEASURED = 16  # given calls of each cell, after the last that reached a new tensor


@dataclass(frozen=True)
class Trial:
    """One call of a compiled cell, with the reference's results."""

    cell: str
    label: str
    generated: bool
    call: CellCall
    floats_only: bool = False  # it is there to measure rounding, which may tip any close decision


class Truth:
    """The inputs gathered so far, the reference's results on them, and the weights they test.

    `narrow` names the variables that Myelin stores in a type of lower precision.
    """

    def __init__(
        self, bundle: Bundle, options: VerifyOptions, narrow: Collection[str] = ()
    ) -> None:
        self.bundle, self.narrow, self.options = bundle, narrow, options
        self.real_rows = 0
        self.samples: list[Sample] = []
        self.trials: list[Trial] = []
        self.log = Log()
        segments = [s for plan in bundle.functions.values() for s in plan.all_segments]
        self.witnesses = {
            name: Witness(name, bundle.cell(name), bundle.variable, self.log)
            for name in dict.fromkeys(s.cell for s in segments if not s.on_host)
        }
        self._hosts = {
            name: self.log.on_host(bundle.cell(name), bundle.variable)
            for name in {s.cell for s in segments if s.on_host}
        }
        self.coverage = Coverage(bundle, self.witnesses)
        self.runners = {name: self.runner(plan) for name, plan in bundle.functions.items()}

    def runner(self, plan: FunctionPlan) -> FunctionRunner:
        cells = [self.witnesses.get(s.cell) or self._hosts[s.cell] for s in plan.all_segments]
        return FunctionRunner(plan, cells, REFERENCE.name)

    def scrutiny(self, cell: str) -> Scrutiny | None:
        """How to measure the weights' effects in a generated call. None once all are exercised."""
        strict = Scrutiny(saturated=False, decisions=not self.narrow)
        return strict if self.coverage.untested[cell] else None

    def unvouched(self, cell: str) -> set[str]:
        """The cell's narrow weights that have not affected the result of any real input."""
        return self.coverage.unreached[cell].intersection(self.narrow)

    def sought(self, cell: str) -> set[str]:
        """The weights for which more unusual inputs should be generated.

        Narrow weights that real inputs test are left out: unusual inputs exaggerate their error.
        """
        untested = self.coverage.untested[cell]
        return untested & self.unvouched(cell) if self.narrow else untested

    def keep(self, label: str, calls: Iterable[Seen], floats_only: bool = False) -> None:
        """Records generated calls as trials, which every back end must then reproduce."""
        for seen in calls:
            self.trials.append(Trial(seen.cell, label, True, seen.call, floats_only))
            self.coverage.add(seen.cell, seen.effects, is_real=False)

    def add(self, samples: Sequence[Sample]) -> None:
        """Runs given samples in order, from the saved state."""
        state, coverage = AssignedVariables(self.bundle.variable), self.coverage
        idle: Counter[str] = Counter()

        def scrutiny(cell: str) -> Scrutiny | None:
            if idle[cell] > _MOST_MEASURED:
                return None
            if not samples[0].is_real:
                return self.scrutiny(cell)
            return Scrutiny(saturated=True, decisions=True) if coverage.lacking(cell) else None

        for sample in samples:
            self.log.start(Conditions(scrutiny))
            try:
                results = state.call(self.runners[sample.function], sample.inputs)
            except InputError as error:
                if sample.kind == "gate":  # the gate itself says what is wrong with its data
                    continue
                raise ConfigError(f"the model refuses {sample.label}: {error}") from error
            for cell, call, effects in self.log.calls:
                self.trials.append(Trial(cell, sample.label, False, call))
                before = coverage.lacking(cell)
                coverage.add(cell, effects, sample.is_real)
                idle[cell] = idle[cell] + 1 if coverage.lacking(cell) == before else 0
            outputs = self.bundle.functions[sample.function].outputs
            self.samples.append(replace(sample, results=dict(zip(outputs, results, strict=True))))
            if sample.is_real:
                self.real_rows += max((len(x) for x in sample.inputs if x.ndim), default=1)

    def _in_float64(self, cell: Cell, call: CellCall) -> list[Array] | None:
        try:
            return Interpreter(widen(cell), self.bundle.variable).run(call.inputs, call.sizes)
        except InputError:
            return None

    def overflows(self, name: str, call: CellCall) -> bool:
        """Whether a result is infinite only for lack of range. Sums in another order give NaN."""
        lost = {
            place: np.isinf(x)
            for place, x in enumerate(call.outputs)
            if dtypes.name_of(x.dtype) in dtypes.FLOATS
        }
        if not any(x.any() for x in lost.values()):
            return False
        exact = self._in_float64(self.bundle.cell(name), call)
        return exact is not None and any(np.isfinite(exact[i][x]).any() for i, x in lost.items())

    def is_stable(self, cell: Cell, call: CellCall) -> bool:
        """Whether the reference agrees with itself in float64, well within the tolerance."""
        rtol, atol = (ROUNDING_SHARE * t for t in (self.options.rtol, self.options.atol))
        if (exact := self._in_float64(cell, call)) is None:
            return False
        with np.errstate(over="ignore"):
            pairs = [(x, y.astype(x.dtype)) for x, y in zip(call.outputs, exact, strict=True)]
        return not any(compare(x, y, rtol, atol).problem for x, y in pairs)
