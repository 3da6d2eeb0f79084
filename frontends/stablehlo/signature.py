"""Names the inputs and outputs of an exported function, and imports it as one signature."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...base.errors import ConfigError, FormatError, ModelError, printable
from ...graph import dtypes
from ...graph.builder import Builder
from ...graph.model import Function
from ...graph.nn.complex_numbers import from_value, to_value
from ...graph.passes import prune_cell
from ...graph.sizes import Dim
from ..interface import DEFAULT_SIGNATURE
from ..naming import Naming, Sizes
from ..options import SourceOptions
from .export_file import JaxExport, Leaf, TreePath
from .module import HloModule
from .translation import call_module

# With symbolic sizes or several platforms, `main` only checks and then calls this.
_WRAPPED = "_wrapped_jax_export_main"


def _dotted(path: TreePath) -> str:
    return ".".join(map(str, path))


def _parameters(export: JaxExport, module: HloModule) -> dict[int | str, str]:
    """What each positional argument was called in Python, where the module says so."""
    labels = module.labels.get(_WRAPPED, module.labels["main"])
    found = {}
    for place, label in zip(reversed(export.kept), reversed(labels), strict=False):
        kind, position, *_ = export.inputs[place].path
        if kind == 0 and (word := re.match(r"\w+", label)):
            found[position] = word[0]
    uses = Counter(found.values())  # those of `*args` share a name
    return {p: name if uses[name] == 1 else f"{name}_{p}" for p, name in found.items()}


def input_names(export: JaxExport, module: HloModule) -> list[str]:
    paths = [leaf.path for leaf in export.inputs]
    if all(path[:2] == (0, 0) and len(path) > 2 and isinstance(path[2], str) for path in paths):
        return [_dotted(path[2:]) for path in paths]  # the only argument is a dict
    names = _parameters(export, module)
    return [
        _dotted((key if kind else names.get(key, f"args_{key}"), *rest))
        for kind, key, *rest in paths
    ]


def output_names(export: JaxExport) -> list[str]:
    paths = [leaf.path or (0,) for leaf in export.outputs]
    return [("output_" if isinstance(path[0], int) else "") + _dotted(path) for path in paths]


@dataclass(frozen=True)
class Names:
    """The bundle's names for the function's flattened arguments and results, in their order."""

    inputs: list[str]
    outputs: list[str]
    shapes: dict[int, Sizes]  # what the config gives, by the input's place


def names_of(export: JaxExport, module: HloModule, options: SourceOptions) -> Names:
    naming, given = Naming(options.shapes, options.aliases), input_names(export, module)
    inputs, outputs = naming.renamed(given), naming.renamed(output_names(export))
    shapes = [
        naming.shape(old, new, leaf.type.shape)
        for old, new, leaf in zip(given, inputs, export.inputs, strict=True)
    ]
    naming.check()
    return Names(inputs, outputs, {place: shape for place, shape in enumerate(shapes) if shape})


def _shapes(b: Builder, leaves: Sequence[Leaf], given: Mapping[int, Sizes]) -> list[list[Dim]]:
    """Axes that the export spells alike share a symbol, or the size that the config gives one."""
    known: dict[str, Dim] = {}
    for place, shape in given.items():
        for spelt, size in zip(leaves[place].shape, shape, strict=True):
            if size is not None and known.setdefault(spelt, size) != size:
                raise ConfigError(printable(f"shapes: {spelt} is both {known[spelt]} and {size}"))
    for leaf in leaves:
        for spelt, size in zip(leaf.shape, leaf.type.shape, strict=True):
            if spelt not in known:
                known[spelt] = b.new_symbol() if size is None else size
    return [[known[spelt] for spelt in leaf.shape] for leaf in leaves]


def import_export(export: JaxExport, module: HloModule, names: Names) -> Function:
    named = zip((*names.inputs, *names.outputs), (*export.inputs, *export.outputs), strict=True)
    if odd := [name for name, leaf in named if leaf.dtype not in dtypes.TENSORS]:
        raise ModelError(
            printable(
                f"{odd} must be arrays of bools, or of numbers with a NumPy type or bfloat16. "
                "Pass a random key as jax.random.key_data(key)"
            )
        )
    b = Builder()
    shapes = _shapes(b, export.inputs, names.shapes)
    inputs = [b.input(leaf.dtype, s) for leaf, s in zip(export.inputs, shapes, strict=True)]
    results = call_module(
        b, module, export.platforms, [from_value(b, inputs[p]) for p in export.kept]
    )
    if len(results) != len(names.outputs):
        raise FormatError("its results do not fit its StableHLO module")
    cell = prune_cell(b.finish([to_value(b, x) for x in results]))
    return Function(DEFAULT_SIGNATURE, cell, tuple(names.inputs), tuple(names.outputs))
