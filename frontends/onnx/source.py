"""The front end for an ONNX file."""

from __future__ import annotations

import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..interface import TENSOR_KEYS, FileSource, Loaded, Oracle
from ..options import SourceOptions

if TYPE_CHECKING:
    from ...bundle.reader import Bundle
    from .reader import OnnxFile

# A model begins with its IR version, and then its producer or its graph.
_START = re.compile(rb"\x08[\x03-\x20][\x12\x3a]")
_ORACLE = "ONNX Runtime" if find_spec("onnxruntime") else "onnx.reference"


def _open(path: Path) -> OnnxFile:
    from .reader import OnnxFile

    return OnnxFile(path)


class OnnxSource(FileSource):
    """A model with one function. Its weights are in the file, or in external data beside it."""

    kind = "onnx"
    title = "an ONNX model"
    suffixes = (".onnx",)
    libraries = (*FileSource.libraries, "onnx")
    role = "weights"
    takes = (*TENSOR_KEYS, "inputs", "outputs")
    oracle = Oracle(_ORACLE, Path(__file__).with_name("oracle.py"), ("onnxruntime", "onnx"))

    def __init__(self, options: SourceOptions) -> None:
        super().__init__(options)
        self.refuse_other_signatures()
        file = _open(self.path)
        self.files |= {f"weights/data/{name}": path for name, path in file.data_files().items()}
        self.confine()
        file.check_complete()

    @classmethod
    def begins_as_one(cls, path: Path) -> bool:
        with path.open("rb") as file:
            return bool(_START.match(file.read(3)))

    @classmethod
    def check_complete(cls, path: Path) -> None:
        _open(path).check_complete()

    @classmethod
    def companions(cls, path: Path) -> list[str]:
        """The files of external data that a model names, relative to its folder."""
        return list(_open(path).data_files())

    @classmethod
    def describe(cls, path: Path, shown_as: str) -> tuple[dict[str, Any], list[str]]:
        from .description import describe

        return describe(_open(path), shown_as)

    def load(self) -> Loaded:
        from .description import facts_of
        from .signature import import_model

        file = _open(self.path)
        return Loaded(import_model(file, self.options), facts=facts_of(file.model))

    def open_weights(self) -> OnnxFile:
        return _open(self.path)

    def oracle_settings(self, bundle: Bundle, scratch: Path) -> Any:
        from .signature import signature_of
        from .table import full_name

        file = _open(self.path)
        signature = signature_of(file.model, self.options)
        is_cut = bool(self.options.inputs or self.options.outputs)
        return {
            "path": str(self.path),
            "data": {name: str(path) for name, path in file.data_files().items()},
            "inputs": {name: info.name for name, info in signature.inputs.items()},
            "outputs": {name: info.name for name, info in signature.outputs.items()},
            "types": [info.SerializeToString() for info in signature.inputs.values()],
            "nodes": [tuple(node.output) for node in signature.nodes] if is_cut else None,
            "ops": sorted({full_name(node) for node in signature.nodes}),
        }
