"""Describes a serialized `jax.export`, for `cellmill inspect`."""

from __future__ import annotations

from typing import Any

from ..interface import DEFAULT_SIGNATURE
from .export_file import JaxExport
from .module import HloModule
from .signature import input_names, output_names


def describe_export(
    export: JaxExport, module: HloModule, shown_as: str
) -> tuple[dict[str, Any], list[str]]:
    roles = {
        "input": dict(zip(input_names(export, module), export.inputs, strict=True)),
        "output": dict(zip(output_names(export), export.outputs, strict=True)),
    }
    signature = {
        f"{role}s": {n: {"dtype": x.dtype, "shape": list(x.type.shape)} for n, x in named.items()}
        for role, named in roles.items()
    }
    description = {
        "kind": "jax_export",
        "path": shown_as,
        "function": export.name,
        "platforms": export.platforms,
        "signatures": {DEFAULT_SIGNATURE: signature},
    }
    lines = [f"jax.export {shown_as}", ""]
    lines += [
        f"The function {export.name}, for {', '.join(export.platforms)}",
        f"  {DEFAULT_SIGNATURE}",
    ]
    lines += [
        f"    {role:6} {name}: {leaf.dtype}[{', '.join(leaf.shape)}]"
        for role, named in roles.items()
        for name, leaf in named.items()
    ]
    return description, lines
