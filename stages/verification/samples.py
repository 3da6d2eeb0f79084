"""The calls that verification makes: the user's cases, the model's warm-up requests, and more."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...base.errors import ConfigError, InputError, ModelError
from ...base.names import alias_of
from ...bundle.program import FunctionPlan
from ...bundle.reader import Bundle
from ...formats.messages import parse_binary
from ...formats.records import read_records
from ...formats.tensors import tensor_from_proto
from ...graph import dtypes
from ...graph.dtypes import Array
from ...runtime.signature import arguments, as_array, with_signature
from ..options import Examples
from .inputs.given import read_case, read_examples

# TensorFlow Serving refuses a warm-up file with more.
_MAX_WARMUP_RECORDS = 1000
# Of the gate's data, which may be large, the first rows are taken.
_MOST_ROWS = 1000
_MOST_ELEMENTS = 1 << 19


@dataclass(frozen=True)
class Sample:
    """One call of a function. Samples of one kind run in order and carry their state."""

    kind: Literal["case", "gate", "warm-up", "generated"]
    label: str
    function: str
    inputs: list[Array]
    expected: dict[str, Array] = field(default_factory=dict)
    results: dict[str, Array] = field(default_factory=dict)  # the reference's, once it has run

    @property
    def is_real(self) -> bool:
        """Whether its inputs are like those to come. Warm-up requests are often made up."""
        return self.kind in ("case", "gate")


def alike_functions(bundle: Bundle) -> list[list[str]]:
    """The signatures, grouped where they are the same program."""
    alike: dict[Hashable, list[str]] = {}
    for name, plan in bundle.functions.items():
        names = tuple(plan.inputs), tuple(plan.outputs), tuple(plan.defaults)
        alike.setdefault((plan.segments, plan.results, names), []).append(name)
    return list(alike.values())


def case_samples(bundle: Bundle, paths: Sequence[Path], aliases: Mapping[str, str]) -> list[Sample]:
    samples = []
    for path in paths:
        case = read_case(path, bundle.functions, aliases)
        plan = bundle.functions[case.signature]
        try:
            inputs = arguments(plan, case.inputs)
            expected = {
                name: as_array(array, plan.outputs[name].dtype)
                for name, array in case.outputs.items()
            }
        except (InputError, ValueError) as error:
            raise ConfigError(f"{path}: {with_signature(error, case.signature, plan)}") from error
        samples.append(Sample("case", path.name, case.signature, inputs, expected))
    return samples


def _first_rows(plan: FunctionPlan, inputs: list[Array]) -> list[Array]:
    """Cuts the inputs short, if those with a free size all have the same one first."""
    shapes = [value.shape for value in plan.inputs.values()]
    firsts = {shape[0] for shape in shapes if shape and not isinstance(shape[0], int)}
    if len(firsts) != 1 or any(firsts.intersection(shape[1:]) for shape in shapes):
        return inputs
    are_rows = [bool(firsts.intersection(shape[:1])) for shape in shapes]
    width = sum(math.prod(x.shape[1:]) for x, cut in zip(inputs, are_rows, strict=True) if cut)
    count = min(_MOST_ROWS, max(2, _MOST_ELEMENTS // max(1, width)))
    return [x[:count] if cut and x.ndim else x for x, cut in zip(inputs, are_rows, strict=True)]


def gate_samples(bundle: Bundle, files: Sequence[Examples]) -> list[Sample]:
    """Calls on the gate's data. Data that does not fit is left for the gate to refuse."""
    samples = []
    for each in dict.fromkeys(files):
        if found := read_examples(bundle, each.signature, each.path, each.label):
            name, plan = found[0], bundle.functions[found[0]]
            with suppress(InputError):
                inputs = _first_rows(plan, arguments(plan, found[1]))
                samples.append(Sample("gate", f"the gate's {each.path.name}", name, inputs))
    return samples


def _examples(given: Any) -> dict[str, Array]:
    """The serialized examples that TensorFlow Serving feeds for a classify or regress request."""
    shared = given.example_list_with_context
    records = [example.SerializeToString() for example in given.example_list.examples]
    records += [shared.context.SerializeToString() + e.SerializeToString() for e in shared.examples]
    return {"inputs": np.array(records, object)}


def _requests(log: Any) -> Iterator[tuple[str, dict[str, Array]]]:
    kind = log.WhichOneof("log_type")
    if kind in ("predict_log", "predict_streamed_log"):
        requests = (
            [log.predict_log.request] if kind == "predict_log" else getattr(log, kind).request
        )
        for request in requests:
            tensors = {name: tensor_from_proto(proto) for name, proto in request.inputs.items()}
            yield request.model_spec.signature_name, tensors
    elif kind in ("classify_log", "regress_log"):
        request = getattr(log, kind).request
        yield request.model_spec.signature_name, _examples(request.input)
    elif kind == "multi_inference_log":
        request = log.multi_inference_log.request
        for task in request.tasks:
            yield task.model_spec.signature_name, _examples(request.input)
    else:
        yield f"<{kind}>", {}


def warmup_samples(
    bundle: Bundle, path: Path, aliases: Mapping[str, str], notes: list[str]
) -> list[Sample]:
    from ...protos import serving_pb2

    samples, unused = [], set()
    for index, record in enumerate(read_records(path)):
        label = f"warm-up request {index}"
        if index == _MAX_WARMUP_RECORDS:
            notes.append(f"only the first {index} warm-up requests were used")
            break
        log = parse_binary(serving_pb2.PredictionLog, record, f"{path}: {label}")
        for name, tensors in _requests(log):
            name = name or "serving_default"
            if name not in bundle.functions:
                unused.add(name)
                continue
            plan = bundle.functions[name]
            try:
                inputs = arguments(plan, {alias_of(key, aliases): x for key, x in tensors.items()})
            except InputError as error:
                raise ModelError(f"{path}: {label} does not fit {name!r}: {error}") from error
            samples.append(Sample("warm-up", label, name, inputs))
    notes += [
        f"warm-up requests for {name!r} were not used: it is not converted"
        for name in sorted(unused)
    ]
    return samples


def is_free_of_nan(arrays: Sequence[Array]) -> bool:
    floats = [x for x in arrays if dtypes.name_of(x.dtype) in dtypes.FLOATS]
    return not any(np.isnan(x).any() for x in floats)


def only_nan(samples: Sequence[Sample]) -> list[str]:
    """The outputs that were NaN in every element, for every sample."""
    results = [(name, x) for sample in samples for name, x in sample.results.items() if x.size]
    return sorted({name for name, _ in results} - {name for name, x in results if (x == x).any()})
