"""Runs samples on the reference, and records what each compiled cell must give."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ...backends.reference.interpreter import Interpreter
from ...backends.table import REFERENCE
from ...base.errors import ConfigError, InputError, VerificationError
from ...bundle.reader import Bundle
from ...graph.dtypes import Array
from ...graph.ir import Constraint, Value, symbols_of
from ...graph.passes import widen
from ...runtime.callers import State
from ...runtime.comparison import compare
from ...runtime.function import FunctionRunner
from ...runtime.recording import Log, Recorder
from ...runtime.vectors import Call
from ..options import VerifyOptions
from .generation import ATTEMPTS, Generator, index_limits
from .samples import Sample, is_free_of_nan
from .sizing import choose_sizes

# An input is fit for testing if float32 rounding takes up no more of the tolerance than this.
_ROUNDING_SHARE = 0.25
_MOST_ANNOTATION_CALLS = 12  # of each cell, roughly


class UnstableError(VerificationError):
    """Every input that is worth testing on magnifies rounding beyond the tolerance."""


class _Fitness(IntEnum):
    """How good a test some calls are."""

    UNUSABLE = 0
    GIVES_NAN = 1
    PLAIN = 2
    GOOD = 3


@dataclass(frozen=True)
class Trial:
    cell: str
    label: str
    generated: bool
    call: Call


class Truth:
    """With `screened`, generated inputs are kept only where they do not magnify rounding."""

    def __init__(self, bundle: Bundle, options: VerifyOptions, screened: bool) -> None:
        self.samples: list[Sample] = []
        self.trials: list[Trial] = []
        self.uncalled: list[str] = []  # signatures for which no valid inputs were found
        self.plain: list[str] = []  # those whose only inputs repeat one number
        self._bundle, self._options, self._screened = bundle, options, screened
        self._log: Log = []
        self._recorders: dict[str, Recorder] = {}
        self.runners = {name: self._runner(name) for name in bundle.functions}

    def _runner(self, function: str) -> FunctionRunner:
        plan, bundle = self._bundle.functions[function], self._bundle
        cells: list[Interpreter | Recorder] = []
        for segment in plan.segments:
            name, cell = segment.cell, bundle.cell(segment.cell)
            if not segment.on_host and name not in self._recorders:
                interpreter = Interpreter(cell, bundle.variable)
                self._recorders[name] = Recorder(name, cell, interpreter, self._log)
            cells.append(self._recorders.get(name) or Interpreter(cell, bundle.variable))
        return FunctionRunner(plan, cells, REFERENCE.name)

    def _keep(self, label: str, generated: bool, calls: Log) -> None:
        self.trials += [Trial(cell, label, generated, call) for cell, call in calls]

    def add(self, samples: Sequence[Sample]) -> None:
        """Runs samples in order, from the saved state."""
        state = State(self._bundle.variable)
        for sample in samples:
            runner = self.runners[sample.function]
            self._log.clear()
            try:
                state.call(runner, sample.inputs)
            except InputError as error:
                raise ConfigError(f"the model refuses {sample.label}: {error}") from error
            self._keep(sample.label, sample.origin == "generated", self._log)
            self.samples.append(sample)

    def is_stable(self, cell: str, call: Call) -> bool:
        """Whether the reference agrees with itself in float64, well within the tolerance."""
        wide = Interpreter(widen(self._bundle.cell(cell)), self._bundle.variable)
        rtol, atol = (_ROUNDING_SHARE * t for t in (self._options.rtol, self._options.atol))
        try:
            exact = wide.run(call.inputs, call.sizes)
        except InputError:
            return False
        with np.errstate(over="ignore"):
            pairs = [(x, y.astype(x.dtype)) for x, y in zip(call.outputs, exact, strict=True)]
        return not any(compare(x, y, rtol, atol).problem for x, y in pairs)

    def _candidates(
        self,
        inputs: Sequence[Value],
        cells: Mapping[str, Sequence[int]],
        names: Sequence[str],
        constraints: Sequence[Constraint],
        large: bool,
    ) -> Iterator[tuple[list[Array], dict[str, int], bool]]:
        """Arrays, their sizes, and whether they are plain."""
        parts = [self._bundle.cell(name) for name in cells]
        values = choose_sizes(names, constraints, parts, large)
        if values is None:
            return
        limits: dict[int, int] = {}
        for part, slots in zip(parts, cells.values(), strict=True):
            for slot, limit in index_limits(part, slots, values).items():
                limits[slot] = min(limit, limits.get(slot, limit))
        for attempt in range(ATTEMPTS):
            generator = Generator(attempt, parts, self._bundle.variable)
            arrays = [generator.array(v, values, limits.get(i)) for i, v in enumerate(inputs)]
            # Plain inputs would pass the screen just because they compute next to nothing.
            if not (self._screened and generator.is_plain):
                yield arrays, values, generator.is_plain

    def _fitness(self, calls: Log, is_plain: bool = False) -> _Fitness:
        if self._screened and not all(self.is_stable(cell, call) for cell, call in calls):
            return _Fitness.UNUSABLE
        if not all(is_free_of_nan(call.outputs) for _, call in calls):
            return _Fitness.GIVES_NAN
        return _Fitness.PLAIN if is_plain else _Fitness.GOOD

    def _generate(self, function: str, state: State, large: bool) -> _Fitness:
        plan, runner = self._bundle.functions[function], self.runners[function]
        inputs = list(plan.inputs.values())
        names = symbols_of(inputs)
        cells = {segment.cell: segment.inputs for segment in plan.segments}
        best, fittest = None, _Fitness.UNUSABLE
        for arrays, _, is_plain in self._candidates(inputs, cells, names, plan.constraints, large):
            self._log.clear()
            try:
                results = runner.call([*arrays, *state.values(plan.states)])
            except InputError:
                continue
            if (fitness := self._fitness(self._log, is_plain)) > fittest:
                best, fittest = (arrays, results, list(self._log)), fitness
            if fitness == _Fitness.GOOD:
                break
        if best is not None:
            arrays, results, calls = best
            label = f"generated {'large' if large else 'small'} inputs of {function!r}"
            state.update(plan.states, results[len(plan.outputs) :])
            self._keep(label, True, calls)
            self.samples.append(Sample("generated", label, function, arrays))
        return fittest

    def add_generated(self) -> None:
        """Two calls of each signature, or of one among those that are the same program."""
        state = State(self._bundle.variable)
        alike: dict[Hashable, list[str]] = {}
        for name, plan in self._bundle.functions.items():
            program = (plan.segments, plan.results, tuple(plan.inputs), tuple(plan.outputs))
            alike.setdefault(program, []).append(name)
        for names in alike.values():
            is_given = any(sample.function in names for sample in self.samples)
            fittest = max([self._generate(names[0], state, large) for large in (False, True)])
            if not is_given and fittest == _Fitness.UNUSABLE:
                self.uncalled += names
            if not is_given and fittest == _Fitness.PLAIN:
                self.plain += names

    def add_annotations(self) -> None:
        """Some of the calls that a DRAGNN model makes on sentences drawn from its lexicons."""
        from ...runtime.dragnn.annotator import Annotator
        from .sentences import sample_sentences

        spec, folder = self._bundle.master_spec, self._bundle.folder
        annotator, sentences = Annotator(spec, folder, self.runners), sample_sentences(spec, folder)
        self._log.clear()
        annotator.annotate(sentences)
        annotator.annotate(sentences[-1:])
        for name in self._recorders:
            calls = [logged for logged in self._log if logged[0] == name]
            # An odd stride meets both the shifts and the arcs of a parser.
            for index, logged in enumerate(calls[:: len(calls) // _MOST_ANNOTATION_CALLS | 1]):
                if self._fitness([logged]):
                    self._keep(f"generated call {index} of {name}", True, [logged])

    def cover(self, cells: Sequence[str]) -> None:
        """Feeds directly each of these cells that no sample has given anything to compute."""
        for name in cells:
            mine = [trial.call for trial in self.trials if trial.cell == name]
            if not any(all(call.sizes.values()) for call in mine):
                self._feed(name)
            if not any(trial.cell == name for trial in self.trials):
                raise (UnstableError if self._screened else VerificationError)(
                    f"no valid inputs were found for {name}, so it cannot be verified. "
                    "Give real inputs in verify.cases"
                )

    def _feed(self, name: str) -> None:
        cell = self._bundle.cell(name)
        slots = {name: range(len(cell.graph.inputs))}
        for large in (False, True):
            for arrays, values, _ in self._candidates(
                cell.graph.inputs, slots, cell.symbols, cell.constraints, large
            ):
                self._log.clear()
                try:
                    self._recorders[name].run(arrays, values)
                except InputError:
                    continue
                if self._fitness(self._log):
                    self._keep(f"generated inputs of {name}", True, self._log)
                    break
