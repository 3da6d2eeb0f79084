"""Reads the real inputs that quantisation is tuned and judged on, and makes calls of them."""

from __future__ import annotations

import hashlib
import itertools
import pickle
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...base.errors import ConfigError, InputError
from ...bundle.program import FunctionPlan
from ...bundle.reader import Bundle
from ...formats.table_files import holds_table
from ...graph.dtypes import Array
from ...graph.host.random import fixed_draws
from ...graph.ir import Value
from ...runtime.callers import AssignedVariables
from ...runtime.function import FunctionRunner
from ...runtime.npz import inputs_among, read_npz
from ...runtime.signature import arguments, chosen_signature, with_signature
from ..options import Examples
from ..verification.annotations import annotations_of

_MOST_ROWS = 20_000  # of one file
_MASKS = ("attention_mask", "padding_mask", "input_mask", "mask")
# The most rows, token ids and other numbers of one call, whose values calibration keeps in memory.
_CALL_ROWS, _CALL_IDS, _CALL_NUMBERS = 64, 256, 1 << 16

Runners = Mapping[str, FunctionRunner]
Results = dict[str, list[Array]]  # by output: each row's values, without padding


class Call(NamedTuple):
    inputs: list[Any]
    rows: int
    mask: Array | None = None  # [rows, tokens]: false for padding


def _is_like(value: Value, tokens: Value) -> bool:
    """Whether a tensor has an entry for each token. Fixed sizes may be equal by chance."""
    is_telling = value.rank > 2 or not isinstance(tokens.shape[1], int)
    return value.shape[:2] == tokens.shape and is_telling


def _padding_input(plan: FunctionPlan) -> str | None:
    """The input whose zeros mark padding: a mask, or else the only one, if it holds ids."""
    matrices = {name: value for name, value in plan.inputs.items() if value.rank == 2}
    if len(plan.inputs) == 1:
        return next((name for name, value in matrices.items() if "int" in value.dtype), None)
    return next((name for name in matrices if name.lower() in _MASKS), None)


class Data:
    """The rows of some files, each as a call of its own, in a fixed random order."""

    def __init__(self, bundle: Bundle, files: Sequence[Examples]) -> None:
        self._bundle, self.signature = bundle, ""
        self._batched: set[int] = set()  # the inputs along which rows may be joined
        calls: dict[bytes, Call] = {}  # equal rows count once, or they would both tune and judge
        for file in files:
            try:
                for call in itertools.islice(self._read(file), _MOST_ROWS):
                    calls[hashlib.sha256(pickle.dumps(call.inputs)).digest()] = call
            except InputError as error:
                raise ConfigError(f"quantize.data: {file.path}: {error}") from error
        self.calls = list(calls.values())
        random.Random(0).shuffle(self.calls)
        self.functions = [self.signature] if self.signature else list(bundle.functions)

    def _read(self, file: Examples) -> Iterator[Call]:
        if self._bundle.manifest.takes_sentences:
            from ...runtime.dragnn.conllu import read_file

            yield from (Call([block], 1) for block in read_file(file.path) if block.words)
            return
        signature, given = self._inputs(file)
        if self.signature in ("", signature):  # the gate may have data for others too
            self.signature, plan = signature, self._bundle.functions[signature]
            try:
                inputs = arguments(plan, given)
            except InputError as error:
                raise InputError(str(with_signature(error, signature, plan))) from error
            yield from self._rows(plan, inputs, [name in given for name in plan.inputs])

    def _inputs(self, file: Examples) -> tuple[str, dict[str, Array]]:
        functions = self._bundle.functions
        if holds_table(file.path):
            from ...runtime.tables.feeding import table_inputs

            return table_inputs(self._bundle, file.signature, file.path, _MOST_ROWS, file.label)
        given = inputs_among(read_npz(file.path))
        named = (name for name in functions if file.path.name.startswith(f"{name}."))
        wanted = file.signature or max(named, key=len, default=None)
        if wanted is None and "text" in given and "text" in functions:
            wanted = "text"
        signature = chosen_signature(functions, wanted)
        labels = {"labels", file.label} - {*functions[signature].inputs}
        return signature, {name: x for name, x in given.items() if name not in labels}

    def _rows(self, plan: FunctionPlan, inputs: list[Array], given: list[bool]) -> Iterator[Call]:
        types = list(plan.inputs.values())
        places = [i for i, x in enumerate(inputs) if given[i] and x.ndim]
        if not places:
            yield Call(inputs, 1)
            return
        first, count = types[places[0]], len(inputs[places[0]])
        if all(inputs[i].ndim == types[i].rank + 1 for i in places):  # a model with no batch axis
            for row in range(min(len(inputs[i]) for i in places)):
                yield Call([x[row, ...] if i in places else x for i, x in enumerate(inputs)], 1)
            return
        size = first.shape[0] if first.rank and isinstance(first.shape[0], int) else None
        places = [i for i in places if types[i].rank and len(inputs[i]) == count]
        if size is None and not plan.grouping:
            self._batched = set(places)
        size = size or 1
        for start in range(0, count - size + 1, size):
            part = [x[start : start + size] if i in places else x for i, x in enumerate(inputs)]
            yield self._unpadded(plan, Call(part, size))

    def _unpadded(self, plan: FunctionPlan, call: Call) -> Call:
        """Cuts off the padding at the end, if the length is free, and marks the rest."""
        if (name := _padding_input(plan)) is None:
            return call
        mask, tokens = call.inputs[list(plan.inputs).index(name)] != 0, plan.inputs[name]
        if mask.ndim != 2 or not mask.any():
            return call
        if len(plan.inputs) == 1:  # an id of 0 amid others is a token, and the model may see all
            return call._replace(mask=np.logical_or.accumulate(mask[:, ::-1], 1)[:, ::-1])
        users = [x for x in plan.inputs.values() if str(tokens.shape[1]) in str(x.shape)]
        if isinstance(tokens.shape[1], int) or any(x.shape != tokens.shape for x in users):
            return call._replace(mask=mask)
        end = np.flatnonzero(mask.any(0))[-1] + 1
        pairs = zip(call.inputs, plan.inputs.values(), strict=True)
        return Call([x[:, :end] if v in users else x for x, v in pairs], call.rows, mask[:, :end])

    def batches(self, calls: Sequence[Call]) -> Iterator[Call]:
        """The same rows in fewer calls: those of equal shapes are joined."""
        if not self._batched:
            yield from calls
            return
        alike: dict[Any, list[Call]] = {}
        for call in calls:
            key = [x.shape if i in self._batched else id(x) for i, x in enumerate(call.inputs)]
            alike.setdefault((*key, call.mask is None), []).append(call)
        for group in alike.values():
            widest = max((group[0].inputs[i] for i in self._batched), key=np.size)
            most = _CALL_NUMBERS if widest.dtype.kind == "f" or widest.ndim > 2 else _CALL_IDS
            size = min(_CALL_ROWS, max(1, most // max(1, widest.size)))
            for start in range(0, len(group), size):
                some = group[start : start + size]
                columns = enumerate(zip(*(call.inputs for call in some), strict=True))
                inputs = [np.concatenate(xs) if i in self._batched else xs[0] for i, xs in columns]
                masks = [call.mask for call in some if call.mask is not None]
                yield Call(inputs, len(some), np.concatenate(masks) if masks else None)

    def has_tokens(self, value: Value) -> bool:
        """Whether a call's mask applies to a tensor of this type."""
        plan = self._bundle.functions.get(self.signature)
        name = plan and _padding_input(plan)
        return bool(plan and name and _is_like(value, plan.inputs[name]))

    def run(self, runners: Runners, calls: Sequence[Call]) -> Results:
        results: Results = {}
        if not self.signature:
            for _, found in annotations_of(self._bundle, runners, [c.inputs[0] for c in calls]):
                for name, column in found.items():
                    results.setdefault(name, []).append(column)
            return results
        state, runner = AssignedVariables(self._bundle.variable), runners[self.signature]
        for call in calls:
            try:
                with fixed_draws(0):
                    outputs = state.call(runner, call.inputs)
            except InputError as error:
                raise ConfigError(f"quantize.data: the model refuses a row: {error}") from error
            for (name, value), x in zip(runner.plan.outputs.items(), outputs, strict=True):
                # What the mean row is taken over: the last axis, if it is one of features.
                has_features = value.rank > 1 and isinstance(value.shape[-1], int)
                x = x if has_features else x[..., None]
                rows = list(x) if value.rank and len(x) == call.rows else [x]
                if call.mask is not None and self.has_tokens(value):
                    rows = [row[kept] for row, kept in zip(rows, call.mask, strict=True)]
                results.setdefault(name, []).extend(rows)
        return results
