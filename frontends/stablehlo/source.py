"""The front end for a file that holds a serialized `jax.export`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...base.errors import FormatError
from ..interface import Loaded, Oracle, Source
from ..options import SourceOptions
from .export_file import Export, is_export, read_artifact, read_export

if TYPE_CHECKING:
    from .module import Module


def _read(path: Path) -> tuple[Export, Module]:
    from .parsing import parse

    export = read_export(path)
    artifact = read_artifact(path, export)
    try:
        return export, parse(artifact)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error


class JaxExportSource(Source):
    """One function, whose weights are the constants of its module."""

    kind = "jax_export"
    title = "a serialized jax.export"
    suffixes = (".jaxexport", ".jax_export", ".jax")
    libraries = (*Source.libraries, "jaxlib")

    def __init__(self, options: SourceOptions) -> None:
        super().__init__(options)
        assert options.model is not None
        self.refuse_options("checkpoint", "master_spec", "tags", "inputs", "outputs", "rename")
        self.path = options.model
        self.files["model/export"] = self.path
        self.confine()

    @classmethod
    def recognises(cls, options: SourceOptions) -> bool:
        """JAX gives these files no suffix of their own, so their contents count too."""
        path = options.model
        if path is None or not os.path.isfile(path):
            return False
        return path.suffix.lower() in cls.suffixes or is_export(path)

    @classmethod
    def check_complete(cls, path: Path) -> None:
        read_export(path)

    @classmethod
    def describe(cls, path: Path, shown_as: str) -> tuple[dict[str, Any], list[str]]:
        from .signature import SIGNATURE, input_names, output_names

        export, module = _read(path)
        roles = {
            "input": dict(zip(input_names(export, module), export.inputs, strict=True)),
            "output": dict(zip(output_names(export), export.outputs, strict=True)),
        }
        signature = {
            f"{role}s": {
                n: {"dtype": x.dtype, "shape": list(x.type.shape)} for n, x in named.items()
            }
            for role, named in roles.items()
        }
        description = {
            "kind": cls.kind,
            "path": shown_as,
            "function": export.name,
            "platforms": export.platforms,
            "signatures": {SIGNATURE: signature},
        }
        lines = [f"jax.export {shown_as}", ""]
        lines += [
            f"The function {export.name}, for {', '.join(export.platforms)}",
            f"  {SIGNATURE}",
        ]
        lines += [
            f"    {role:6} {name}: {leaf.dtype}[{', '.join(leaf.shape)}]"
            for role, named in roles.items()
            for name, leaf in named.items()
        ]
        return description, lines

    def load(self) -> Loaded:
        from ...graph.model import ImportedModel
        from .signature import SIGNATURE, import_export, names_of

        export, module = _read(self.path)
        function = import_export(export, module, names_of(export, module, self.options))
        facts = {"function": export.name, "platforms": export.platforms}
        return Loaded(ImportedModel({SIGNATURE: function}, {}), facts=facts)

    def oracle(self, keys: Iterable[str], scratch: Path) -> Oracle:
        from .signature import names_of

        names = names_of(*_read(self.path), self.options)
        settings = str(self.path), names.inputs, names.outputs
        return Oracle(Path(__file__).with_name("oracle.py"), settings, "JAX")
