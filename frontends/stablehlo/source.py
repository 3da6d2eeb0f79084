"""The front end for a file that holds a serialized `jax.export`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...base.errors import FormatError
from ..interface import DEFAULT_SIGNATURE, TENSOR_KEYS, FileSource, Loaded, Oracle
from .export_file import JaxExport, is_export, read_artifact, read_export

if TYPE_CHECKING:
    from ...bundle.reader import Bundle
    from .module import HloModule


def _read(path: Path) -> tuple[JaxExport, HloModule]:
    from .parsing import parse

    export = read_export(path)
    artifact = read_artifact(path, export)
    try:
        return export, parse(artifact)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error


class JaxExportSource(FileSource):
    """One function, whose weights are the constants of its module."""

    kind = "jax_export"
    title = "a serialized jax.export"
    suffixes = (".jaxexport", ".jax_export", ".jax")
    libraries = (*FileSource.libraries, "jaxlib")
    role = "model"
    takes = TENSOR_KEYS
    oracle = Oracle("JAX", Path(__file__).with_name("oracle.py"), ("jax",))

    @classmethod
    def begins_as_one(cls, path: Path) -> bool:
        return is_export(path)

    @classmethod
    def check_complete(cls, path: Path) -> None:
        read_export(path)

    @classmethod
    def describe(cls, path: Path, shown_as: str) -> tuple[dict[str, Any], list[str]]:
        from .description import describe_export

        return describe_export(*_read(path), shown_as)

    def load(self) -> Loaded:
        from ...graph.model import ImportedModel
        from .signature import import_export, names_of

        self.refuse_other_signatures()
        export, module = _read(self.path)
        function = import_export(export, module, names_of(export, module, self.options))
        facts = {"function": export.name, "platforms": export.platforms}
        return Loaded(ImportedModel({DEFAULT_SIGNATURE: function}, {}), facts=facts)

    def oracle_settings(self, bundle: Bundle, scratch: Path) -> Any:
        plan = bundle.functions[DEFAULT_SIGNATURE]
        return str(self.path), list(plan.inputs), list(plan.outputs)
