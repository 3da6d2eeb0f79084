"""The quantize stage. Its directory has cells and variables as load's has, for the later stages."""

from __future__ import annotations

import json
import math
import tempfile
import time
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from ...backends.interface import CannotCompile, Executable, LoadOptions
from ...backends.myelin.backend import MyelinOptions
from ...backends.myelin.loader import allocate
from ...backends.myelin.targets import have_dot
from ...backends.reference.interpreter import Interpreter
from ...backends.table import MYELIN, REFERENCE
from ...base.errors import ConfigError, VerificationError
from ...base.files import read_json, write_json
from ...bundle.origins import ORIGINS
from ...bundle.quantization import Quantization, QuantizedLayer, loss_text
from ...bundle.reader import Bundle
from ...frontends.interface import Source, import_plugins
from ...frontends.weights import RawWeights, write_variables
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.ir import Cell
from ...graph.model import Variable
from ...graph.serialize import cell_to_json
from ...graph.validate import validate
from ...runtime.executables import recompile
from ...runtime.function import FunctionRunner
from ..catalog import PREVIOUS, QUANTIZATION_FILE, SPEED_FILE, Done
from ..options import Options, QuantizeOptions
from ..verification.assembly import float_bundle
from .calibration import Calibration
from .data import Call, Data, Runners
from .layers import FLOAT, INT8, INT16, Layer, find_layers
from .loss import Loss
from .rewriting import Rewriting
from .rounding import Quantized, quantize_layer
from .search import Choice, Plan, fastest, ladder

_FEWEST_ROWS = 8
# Calibration ends after this many rows or multiplications. Three times its rows then judge.
_MOST_TUNING_ROWS, _MOST_WORK, _JUDGES = 1024, 150e9, 3
# A new plan must hold by two standard errors and a margin, as other rows will differ. That is a
# tenth, or more for few rows, which are often alike. The last plan has only one standard error to
# show, or every other retraining would replace it.
_NEW_DOUBT, _OLD_DOUBT, _MARGIN = 2, 1, 0.1
# Tables cost no time. Making all of them twice as large counts as this share of the model's time.
_TABLE_COST = 0.01
_TIMED_ROUNDS = 5


class _Candidate(Bundle):
    """The float32 bundle with some other cells and variables, which are only in memory."""

    def __init__(self, model: Bundle, cells: Mapping[str, Cell], change: Rewriting, weights: str):
        super().__init__(model.folder, check=False)
        self.manifest = self.manifest._replace(myelin_weights=weights)
        self.changed = {name: change.cell(cell) for name, cell in cells.items()}
        self.arrays = {name: allocate(x.shape, x.dtype) for name, x in change.arrays.items()}
        for name, array in self.arrays.items():
            array[...] = change.arrays[name]

    def variable(self, name: str) -> Array:
        return self.arrays[name] if name in self.arrays else super().variable(name)

    def cell(self, name: str) -> Cell:
        return self.changed.get(name) or super().cell(name)

    def compiled(self) -> dict[str, Executable]:
        """Its changed cells in native code for this machine, where that can be had."""
        executables: dict[str, Executable] = {}
        for name, cell in self.changed.items():
            try:
                executables[name] = recompile(self, MYELIN, cell, LoadOptions())
            except CannotCompile:
                continue
        return executables


def _variables_of(bundle: Bundle) -> list[str]:
    plans = bundle.functions.values()
    names = [n for plan in plans for s in plan.all_segments for n in bundle.cell(s.cell).variables]
    return list(dict.fromkeys([*names, *(name for plan in plans for name in plan.states)]))


class _Trial(NamedTuple):
    model: _Candidate
    runners: Runners
    loss: Loss


class _Quantizer:
    def __init__(self, model: Bundle, budget: QuantizeOptions, myelin: MyelinOptions) -> None:
        self._model, self._budget = model, budget
        weights = self._weights = myelin.weights
        self.data = Data(model, budget.data)
        plans = [model.functions[name] for name in self.data.functions]
        self._cells = {c: model.cell_with_origins(c) for p in plans for c in p.compiled_cells}
        self.layers = find_layers(self._cells, have_dot(myelin.targets))
        if weights != FLOAT:
            self.layers = [layer for layer in self.layers if layer.kind != "table"]
        self._calibration = Calibration(self.data, self.layers)
        calls = self.data.calls
        self.tuning = self._calibrate(calls) if weights == FLOAT else []
        most = _JUDGES * max(len(self.tuning), _FEWEST_ROWS) if self.tuning else _MOST_TUNING_ROWS
        self.judging = list(self.data.batches(calls[len(self.tuning) :][:most]))
        if not self.judging:
            raise ConfigError("quantize.data: has no rows")
        self._exact = self._runners(model, self._candidate([FLOAT] * len(self.layers)).compiled())
        self._expected = self.data.run(self._exact, self.judging)
        self._trials: dict[Plan, _Trial] = {}  # the last that passed, and the very last
        self.quantized = cache(self._quantized)

    def _runners(self, bundle: Bundle, own: Mapping[str, Executable]) -> Runners:
        def runner(name: str) -> FunctionRunner:
            plan = bundle.functions[name]
            cells = [
                own.get(each.cell) or Interpreter(bundle.cell(each.cell), bundle.variable)
                for each in plan.all_segments
            ]
            return FunctionRunner(plan, cells, REFERENCE.name)

        return {name: runner(name) for name in self.data.functions}

    def _calibrate(self, calls: list[Call]) -> list[Call]:
        """Gives the calls that it took: half of them, or fewer if that is much work."""
        if (rows := sum(call.rows for call in calls)) < _FEWEST_ROWS or len(calls) < 2:
            raise ConfigError(
                f"quantize.data: has {rows} different rows, too few both to tune on and to judge "
                f"by. Give at least {_FEWEST_ROWS} and two calls' worth, and better some hundreds"
            )
        calibration, taken = self._calibration, 0
        runners = self._runners(self._model, calibration.recorders(self._model, self._cells))
        while self.layers:
            affordable = taken * _MOST_WORK / max(1, calibration.work) if taken else 4
            if (end := int(min(len(calls) // 2, _MOST_TUNING_ROWS, affordable))) <= taken:
                break
            calibration.run(calls[taken:end], lambda some: self.data.run(runners, some))
            taken = end
        return calls[:taken]

    def _quantized(self, layer: Layer, precision: str) -> Quantized:
        sample = self._calibration.samples[layer]
        return quantize_layer(layer, layer.matrix(self._model.variable), sample, precision)

    def _precisions(self, layer: Layer) -> list[str]:
        """Those besides float32 that would be quicker. No row may have reached the layer."""
        if self._calibration.samples[layer].is_empty:
            return []
        gains = [p for p in (INT8, INT16) if layer.cost(p) < layer.cost(FLOAT)]
        return [INT8, INT16] if layer.kind == "table" else gains

    @cached_property
    def _rows(self) -> dict[Layer, int]:
        samples = self._calibration.samples
        return {each: (each.kind != "table") * max(1, samples[each].seen) for each in self.layers}

    def _choices(self, layer: Layer) -> dict[str, Choice]:
        errors = {p: float(self.quantized(layer, p).error) for p in self._precisions(layer)}
        errors = {p: error for p, error in errors.items() if math.isfinite(error)} | {FLOAT: 0}
        if layer.kind != "table":
            return {p: Choice(self._rows[layer] * layer.cost(p), e) for p, e in errors.items()}
        tables = sum(each.size for each in self.layers if each.kind == "table")
        per_byte = _TABLE_COST * max(1, self._calibration.work) * layer.size / tables
        return {p: Choice(per_byte * dtypes.to_numpy(p).itemsize, e) for p, e in errors.items()}

    def _candidate(self, plan: Plan | list[str]) -> _Candidate:
        change, weights = Rewriting(), FLOAT
        for number, (layer, precision) in enumerate(zip(self.layers, plan, strict=True)):
            if precision != FLOAT and self._weights != FLOAT:
                change.narrow(number, layer, self._model.variable, weights := precision)
            elif precision != FLOAT:
                change.quantize(number, layer, self.quantized(layer, precision).arrays)
        return _Candidate(self._model, self._cells, change, weights)

    def trial(self, plan: Plan) -> _Trial:
        if plan not in self._trials:
            model = self._candidate(plan)
            is_exact = set(plan) <= {FLOAT}
            runners = self._exact if is_exact else self._runners(model, model.compiled())
            results = self._expected if is_exact else self.data.run(runners, self.judging)
            passed = [each for each in self._trials.items() if self._spent(each[1]) <= 1]
            self._trials = dict(passed[-1:])
            self._trials[plan] = _Trial(model, runners, Loss(results, self._expected))
        return self._trials[plan]

    def _spent(self, trial: _Trial) -> float:
        margin = max(_MARGIN, _FEWEST_ROWS / sum(call.rows for call in self.judging))
        return (1 + margin) * trial.loss.spent(self._budget, _NEW_DOUBT)

    def _last_plan(self, last: Quantization | None) -> Plan | None:
        """That of an earlier run, if it was for the same layers and budget, and still holds."""
        budget = self._budget.max_error, self._budget.min_agreement
        if not last or (last["max_error"], last["min_agreement"]) != budget:
            return None
        plan = tuple(each["precision"] for each in last["layers"])
        if [each["size"] for each in last["layers"]] != [layer.size for layer in self.layers]:
            return None
        if not last["tuning_rows"] or set(plan) <= {FLOAT}:
            return None
        pairs = zip(self.layers, plan, strict=True)
        if any(precision not in (FLOAT, *self._precisions(layer)) for layer, precision in pairs):
            return None
        return plan if self.trial(plan).loss.spent(self._budget, _OLD_DOUBT) <= 1 else None

    def choose(self, last: Quantization | None) -> Plan:
        if self._weights != FLOAT:
            return (self._weights,) * len(self.layers)
        if plan := self._last_plan(last):
            return plan
        rungs = ladder([self._choices(layer) for layer in self.layers])
        guess = (
            1.3 / math.sqrt(sum(call.rows for call in self.tuning) or 1) / self._budget.max_error
        )
        return fastest(rungs, lambda plan: self._spent(self.trial(plan)), guess)

    def speed_up(self, plan: Plan) -> float:
        """On one thread, for the largest of the calls that judged."""
        call = max(self.judging, key=lambda each: sum(getattr(x, "size", 1) for x in each.inputs))
        best = [math.inf, math.inf]
        for _ in range(_TIMED_ROUNDS):
            for side, runners in enumerate((self._exact, self.trial(plan).runners)):
                start = time.thread_time()
                self.data.run(runners, [call])
                best[side] = min(best[side], time.thread_time() - start)
        return best[0] / best[1] if best[1] and set(plan) - {FLOAT} else 1.0

    def report(self, plan: Plan) -> Quantization:
        (model, _, loss), pairs = self.trial(plan), list(zip(self.layers, plan, strict=True))
        is_narrow = self._weights != FLOAT
        errors = [0 if is_narrow or p == FLOAT else self.quantized(x, p).error for x, p in pairs]
        work = [self._rows[layer] * layer.size for layer in self.layers]
        before, after = (
            sum(bundle.variable(name).nbytes for name in _variables_of(bundle))
            for bundle in (self._model, model)
        )
        if is_narrow:
            saved = 4 - dtypes.to_numpy(self._weights).itemsize
            after = before - saved * sum(layer.size for layer in self.layers)
        return Quantization(
            signature=self.data.signature,
            max_error=self._budget.max_error,
            min_agreement=self._budget.min_agreement,
            tuning_rows=sum(call.rows for call in self.tuning),
            judging_rows=sum(call.rows for call in self.judging),
            errors=loss.errors,
            agreements=loss.agreements,
            top_classes=loss.top_classes,
            float_bytes=before,
            bytes=after,
            layers=[
                QuantizedLayer(
                    name=layer.name or f"layer {number}",
                    size=layer.size,
                    precision=precision,
                    error_share=round(float(errors[number] / (sum(errors) or 1)), 4),
                    work_share=round(work[number] / (sum(work) or 1), 4),
                )
                for number, (layer, precision) in enumerate(pairs)
            ],
        )


def _write(model: _Candidate, source: Source, loaded: Path, out: Path) -> None:
    (out / "cells").mkdir()
    for path in (loaded / "cells").iterdir():
        (out / "cells" / path.name).write_bytes(path.read_bytes())
    origins = read_json(loaded / ORIGINS)
    for name, cell in model.changed.items():
        validate(cell.graph)
        text = json.dumps(cell_to_json(cell), separators=(",", ":"))
        (out / "cells" / f"{name}.json").write_text(text, encoding="ascii")
        origins["cells"][name] = [part.origin for part in cell.parts]
    write_json(out / ORIGINS, origins)
    entries, variables = RawWeights(source, loaded).entries, {}
    for name in _variables_of(model):
        x, key = model.variable(name), None if name in model.arrays else entries[name]["key"]
        variables[name] = Variable(dtypes.name_of(x.dtype), x.shape, key, None if key else x)
    write_variables(variables, out)


def quantize(options: Options, source: Source, done: Done, out: Path) -> None:
    import_plugins(options.source.plugins)
    budget, myelin = options.quantize, options.of(MYELIN)
    assert budget
    last = done[PREVIOUS] / QUANTIZATION_FILE if PREVIOUS in done else None
    with tempfile.TemporaryDirectory(prefix="cellmill-", dir=out.parent) as scratch:
        quantizer = _Quantizer(float_bundle(options, source, done, Path(scratch)), budget, myelin)
        plan = quantizer.choose(read_json(last) if last and last.is_file() else None)
        (model, _, loss), report = quantizer.trial(plan), quantizer.report(plan)
        if loss.spent(budget) > 1:
            raise VerificationError(
                f"{myelin.weights} weights do not keep to the budget; nothing was published: "
                f"{loss_text(report)}.\nSet quantize.max_error and quantize.min_agreement to what "
                "you accept, or leave out myelin.weights, so that each layer gets its own precision"
            )
        write_json(out / QUANTIZATION_FILE, report)
        write_json(out / SPEED_FILE, round(quantizer.speed_up(plan), 2))
        _write(model, source, done["load"], out)
