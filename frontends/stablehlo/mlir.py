"""Copies a module out of jaxlib's MLIR objects. Only the parser's process imports this."""

from __future__ import annotations

import importlib
import re
from typing import Any

import numpy as np

from ...base.errors import FormatError, ModelError, printable
from ...graph import dtypes
from ...graph.dtypes import Array
from .module import HloBlock, HloModule, HloType, Instruction, Name

# These bindings have no usable types.
ir: Any = importlib.import_module("jaxlib.mlir.ir")
stablehlo: Any = importlib.import_module("jaxlib.mlir.dialects.stablehlo")

_DTYPES = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"complex<f{bits}>": f"complex{2 * bits}" for bits in (32, 64)},
    "i1": "bool",
    "bf16": "bfloat16",
}
# The bindings give no buffer for these, so their constants are read from the op's text.
_PRINTED = {"bfloat16": "bfloat16", "complex64": "float32", "complex128": "float64"}
_RECORDS = {
    "#stablehlo.gather<": stablehlo.GatherDimensionNumbers,
    "#stablehlo.scatter<": stablehlo.ScatterDimensionNumbers,
    "#stablehlo.dot<": stablehlo.DotDimensionNumbers,
    "#stablehlo.conv<": stablehlo.ConvDimensionNumbers,
}
_ENUM = re.compile(r"#stablehlo<\w+ (\w+)>")
_PRODUCER = re.compile(rb"StableHLO_v(\d+)\.(\d+)\.(\d+)")
_MAX_DEPTH = 48


def _type(given: Any) -> HloType:
    if not isinstance(given, ir.RankedTensorType) or given.encoding is not None:
        return HloType(str(given), ())
    element = str(given.element_type)
    shape = tuple(None if size < 0 else size for size in given.shape)
    return HloType(_DTYPES.get(element, element), shape)


def _attribute(given: Any) -> Any:
    if isinstance(given, ir.StringAttr):
        return given.value_bytes.decode(errors="replace")
    if isinstance(given, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.FlatSymbolRefAttr):
        return given.value
    if isinstance(given, ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
        return tuple(given)
    if isinstance(given, ir.DenseIntElementsAttr):
        return np.array(given).tolist()
    if isinstance(given, ir.ArrayAttr):
        return tuple(map(_attribute, given))
    if isinstance(given, ir.DictAttr):
        return {each.name: _attribute(each.attr) for each in given}
    text = str(given)
    for prefix, record in _RECORDS.items():
        if text.startswith(prefix):
            fields = [name for name, x in vars(record).items() if isinstance(x, property)]
            return {name: getattr(record(given), name) for name in fields}
    return match[1] if (match := _ENUM.fullmatch(text)) else text


def _printed(op: Any, dtype: str) -> Array:
    """The elements of a constant. MLIR prints many as one hex string, and NaN as its bits."""
    text = op.get_asm(use_local_scope=True, assume_verified=True)
    text = text.partition("dense<")[2].partition(">")[0]
    if text.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(text[3:-1]), dtypes.to_numpy(dtype))
    part = dtypes.to_numpy(_PRINTED[dtype])
    numbers = [
        np.array(int(word, 16), f"u{part.itemsize}").view(part) if "x" in word else float(word)
        for word in re.findall(r"[-+.\w]+", text)
    ]
    return np.array(numbers, part).view(dtypes.to_numpy(dtype))


def _constant(op: Any, declared: HloType) -> Array | None:
    """The elements in their shape, or a scalar if all are one number."""
    if declared.dtype not in dtypes.TENSORS:
        return None
    if declared.dtype in _PRINTED:
        array = _printed(op, declared.dtype)
        return array.reshape(() if array.size == 1 else op.results[0].type.shape)
    value = op.attributes["value"]
    if not isinstance(value, ir.DenseElementsAttr):
        return None
    array = np.asarray(memoryview(value))  # no copy: it keeps MLIR's context alive
    return np.array(array.flat[0]) if array.size and value.is_splat else array


def _location(given: Any) -> str:
    while isinstance(given, ir.CallSiteLoc):
        given = given.callee
    return str(given.name_str) if isinstance(given, ir.NameLoc) else ""


class _Copier:
    def __init__(self) -> None:
        self._names: dict[Any, Name] = {}

    def _define(self, values: Any) -> tuple[tuple[Name, ...], tuple[HloType, ...]]:
        names = tuple(self._names.setdefault(value, len(self._names)) for value in values)
        return names, tuple(_type(value.type) for value in values)

    def _uses(self, op: Any) -> tuple[Name, ...]:
        return tuple(self._names[value] for value in op.operands)

    def block(self, region: Any, depth: int = 0) -> HloBlock:
        if depth > _MAX_DEPTH:
            raise ModelError(f"its regions are nested deeper than the limit of {_MAX_DEPTH}")
        if len(region.blocks) != 1:
            raise FormatError("its StableHLO module has a region that is not one block")
        arguments = self._define(list(region.blocks[0].arguments))
        *ops, last = (each.operation for each in region.blocks[0].operations)
        instructions = tuple(self._instruction(op, depth) for op in ops)
        return HloBlock(*arguments, instructions, self._uses(last))

    def _instruction(self, op: Any, depth: int) -> Instruction:
        kind = op.name.removeprefix("stablehlo.")
        results, types = self._define(list(op.results))
        if kind == "constant":
            attrs = {"value": _constant(op, types[0])}
        else:
            attrs = {name: _attribute(op.attributes[name]) for name in op.attributes}
        if kind == "custom_call":
            kind = f"@{attrs.pop('call_target_name')}"
        regions = tuple(self.block(region, depth + 1) for region in op.regions)
        location = _location(op.location)
        return Instruction(kind, self._uses(op), results, types, attrs, regions, location)


def _why_unreadable(artifact: bytes, diagnostics: list[str]) -> str:
    ours = stablehlo.get_current_version()
    written = _PRODUCER.search(artifact[:64])
    if written and list(map(int, written.groups())) > list(map(int, ours.split("."))):
        theirs = b".".join(written.groups()).decode()
        return (
            f"it holds StableHLO {theirs}, and this jaxlib reads up to {ours}. Convert it where "
            "it was exported, or with a jax as new as that one, which may need a newer Python"
        )
    cause = printable(diagnostics[0][:300]) if diagnostics else "jaxlib cannot parse it"
    return f"its StableHLO module is damaged: {cause}"


def read_module(artifact: bytes) -> HloModule:
    context, diagnostics = ir.Context(), list[str]()
    context.enable_multithreading(False)
    for name in ("stablehlo", "chlo", "sdy"):
        importlib.import_module(f"jaxlib.mlir.dialects.{name}").register_dialect(context)

    def note(diagnostic: Any) -> bool:
        diagnostics.append(str(diagnostic.message))
        return True

    context.attach_diagnostic_handler(note)
    copier, functions, labels = _Copier(), {}, {}
    try:
        parsed = stablehlo.deserialize_portable_artifact(context, artifact)
        for op in (each.operation for each in parsed.body.operations):
            if op.name == "func.func":
                name = op.attributes["sym_name"].value
                functions[name] = copier.block(op.regions[0])
                arguments = op.regions[0].blocks[0].arguments
                labels[name] = tuple(_location(each.location) for each in arguments)
    except FormatError:
        raise
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise FormatError(_why_unreadable(artifact, [*diagnostics, str(error)])) from error
    if "main" not in functions:
        raise FormatError("its StableHLO module has no main function")
    return HloModule(functions, labels)
