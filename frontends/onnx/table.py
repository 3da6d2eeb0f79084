"""The table of ONNX ops, and how a node finds its definition."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, defs, helper

from ...graph.extensions import ONNX_OPS
from ..op_table import Entry, OpTable, Refusal, Unsupported
from .reader import subgraphs

OLDEST_OPSET, NEWEST_OPSET = 7, 29
_TOO_NEW = f"it has changed since opset {NEWEST_OPSET}. Export for that one or an earlier"

TABLE = OpTable(
    "op",
    [f"{__package__}.ops"],
    plugins=ONNX_OPS,
    reasons={
        r"ai\.onnx\.preview\.training\..*": "it trains a model. Export one for inference",
        r"(org\.pytorch\.aten\.)?ATen|.*\.PythonOp": "it calls PyTorch. Export with dynamo=True",
        r"com\.microsoft\.nchwc\..*|com\.ms\.internal\..*": (
            "ONNX Runtime wrote it for one processor. Give the model that it optimised"
        ),
    },
)
register = TABLE.register

Opsets = Mapping[str, int]
Functions = Mapping[tuple[str, str, str], onnx.FunctionProto]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def functions_of(model: onnx.ModelProto) -> Functions:
    return {(_domain(each.domain), each.name, each.overload): each for each in model.functions}


def full_name(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else node.op_type


def place_of(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def plain(attribute: AttributeProto) -> Any:
    """An attribute's value. Tensors and graphs stay protos."""

    def text(item: Any) -> Any:
        return item.decode(errors="surrogateescape") if isinstance(item, bytes) else item

    value = helper.get_attribute_value(attribute)
    return tuple(map(text, value)) if isinstance(value, list) else text(value)


@dataclass(frozen=True)
class Definition:
    """What converts an op: a row of the table, or else the function that its schema gives."""

    name: str
    version: int
    entry: Entry | None
    schema: Any  # an `OpSchema`, whose stubs lack some members, or None
    defaults: Mapping[str, AttributeProto]

    def check(self, attributes: Mapping[str, AttributeProto]) -> None:
        """Refuses attributes that the schema or the table does not know."""
        declared, given = self.schema.attributes if self.schema else {}, {}
        absent = [n for n, each in declared.items() if each.required and n not in attributes]
        problems = [f"it lacks {name}" for name in absent]
        for name, each in attributes.items():
            if self.schema and name not in declared:
                problems.append(f"it has no attribute {name!r}")
            elif self.schema and each.type != declared[name].type.value:
                problems.append(f"its attribute {name!r} has the wrong type")
            elif not each.ref_attr_name:
                given[name] = plain(each)
        problems += TABLE.objections(self.name, given) if self.entry else []
        if problems:
            raise Refusal("; ".join(problems))


@cache
def _schema(op: str, opset: int, domain: str) -> Any:
    try:
        return defs.get_schema(op, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def definition_of(node: onnx.NodeProto, opsets: Opsets) -> Definition:
    name, domain = full_name(node), _domain(node.domain)
    if domain not in opsets:
        raise Refusal(f"the model imports no opset for the domain {domain!r}")
    opset, entry = opsets[domain], TABLE.get(name)
    schema = _schema(node.op_type, opset, domain)
    if not domain and opset > defs.onnx_opset_version():
        raise Refusal(f"opset {opset} is newer than the installed onnx package. Upgrade that")
    if schema and not domain:
        later = _schema(node.op_type, max(opset, OLDEST_OPSET), domain)
        if later and later.since_version != schema.since_version:
            raise Refusal(f"opset {opset} is older than {OLDEST_OPSET}. Use onnx.version_converter")
        # A later opset may have changed what the op means.
        entry = entry if schema.since_version <= NEWEST_OPSET else None
    elif not domain and defs.has(node.op_type) and entry:
        # ONNX Runtime has had some ops, such as LayerNormalization, since before ONNX did.
        newer = (_schema(node.op_type, n, domain) for n in range(opset, NEWEST_OPSET + 1))
        schema = next(filter(None, newer), None)
    has_body = schema and (schema.has_function or schema.has_context_dependent_function)
    if not entry and not has_body:
        raise Refusal(TABLE.objections(name, {})[0] if not TABLE.get(name) else _TOO_NEW)
    declared = schema.attributes.items() if schema else ()
    defaults = {n: each.default_value for n, each in declared if each.default_value.type}
    return Definition(name, schema.since_version if schema else opset, entry, schema, defaults)


def local_function(node: onnx.NodeProto, functions: Functions) -> onnx.FunctionProto | None:
    """The model's own function that a node calls. ONNX's ops cannot be redefined."""
    if defs.has(node.op_type, _domain(node.domain)):
        return None
    return functions.get((_domain(node.domain), node.op_type, node.overload))


def check_supported(model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto]) -> int:
    """Raises for all unsupported nodes at once. Gives their number with functions inlined."""
    functions, unsupported = functions_of(model), Unsupported()
    counts: dict[int, int | None] = {}  # by function; None while it is being checked

    def count(nodes: Iterable[onnx.NodeProto], opsets: Opsets) -> int:
        total = 0
        for node in nodes:
            total += 1 + sum(count(graph.node, opsets) for graph in subgraphs(node))
            try:
                if (function := local_function(node, functions)) is None:
                    definition_of(node, opsets).check({x.name: x for x in node.attribute})
                    continue
                known = {*function.attribute, *(each.name for each in function.attribute_proto)}
                if unknown := [each.name for each in node.attribute if each.name not in known]:
                    raise Refusal(f"it has no attribute {unknown[0]!r}")
                if id(function) not in counts:
                    counts[id(function)] = None
                    inner = {**opsets, **opsets_of(function.opset_import)}
                    counts[id(function)] = count(function.node, inner)
                if (inlined := counts[id(function)]) is None:
                    raise Refusal("this function calls itself")
                total += inlined
            except Refusal as refusal:
                unsupported.add(full_name(node), place_of(node), str(refusal))
        return total

    total = count(nodes, opsets_of(model.opset_import))
    if unsupported:
        raise unsupported.error()
    return total
