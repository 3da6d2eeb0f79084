"""Describes an ONNX model, for `cellmill inspect`."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from onnx import ModelProto, TensorProto, ValueInfoProto

from ...base.errors import ModelError, printable
from ..interface import DEFAULT_SIGNATURE
from .reader import OnnxFile, dtype_of, walk
from .signature import axes_of, fed_inputs
from .table import full_name, opsets_of


def _type_name(info: ValueInfoProto) -> str:
    number = info.type.tensor_type.elem_type
    try:
        return dtype_of(number)
    except ModelError:
        if number and number in TensorProto.DataType.values():
            return TensorProto.DataType.Name(number).lower()
        return (info.type.WhichOneof("value") or "unknown").removesuffix("_type")


def _typed(info: ValueInfoProto) -> dict[str, Any]:
    axes = axes_of(info)
    shape = None if axes is None else [axis if isinstance(axis, int) else None for axis in axes]
    return {"dtype": _type_name(info), "shape": shape}


def _line(role: str, info: ValueInfoProto) -> str:
    axes = axes_of(info)
    shape = "" if axes is None else f"[{', '.join('?' if a is None else str(a) for a in axes)}]"
    return f"    {role:6} {info.name}: {_type_name(info)}{shape}"


def facts_of(model: ModelProto) -> dict[str, Any]:
    opsets = {domain or "ai.onnx": n for domain, n in opsets_of(model.opset_import).items()}
    return {"producer": f"{model.producer_name} {model.producer_version}".strip(), "opsets": opsets}


def describe(file: OnnxFile, shown_as: str) -> tuple[dict[str, Any], list[str]]:
    model = file.model
    roles = {"input": fed_inputs(model.graph), "output": list(model.graph.output)}
    signature = {f"{role}s": {x.name: _typed(x) for x in infos} for role, infos in roles.items()}
    facts = facts_of(model)
    ops = dict(Counter(map(full_name, walk(model.graph.node))).most_common())
    weights = sum(math.prod(tensor.dims) for tensor in model.graph.initializer)
    description = {
        "kind": "onnx",
        "path": shown_as,
        **facts,
        "parameters": weights,
        "external_data": list(file.data_files()),
        "ops": ops,
        "signatures": {DEFAULT_SIGNATURE: signature},
    }
    lines = [
        f"ONNX model {shown_as}",
        "",
        f"Written by {facts['producer'] or 'an unnamed program'}, for "
        + ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items()),
        f"{weights:,} parameters in " + ", ".join([file.path.name, *file.data_files()]),
        "Ops: " + ", ".join(f"{count:,} {name}" for name, count in ops.items()),
        f"  {DEFAULT_SIGNATURE}",
        *(_line(role, info) for role, infos in roles.items() for info in infos),
    ]
    return description, list(map(printable, lines))
