"""The front end for Keras files."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...base.errors import ModelError, SourceNotReadyError
from ...base.files import files_under
from ..interface import TENSOR_KEYS, Loaded, Oracle, Source
from ..options import SourceOptions
from .files import forms

if TYPE_CHECKING:
    from ...bundle.reader import Bundle
    from .files.reader import KerasFile


def _files(role: str, path: Path) -> dict[str, Path]:
    if not path.is_dir():
        shards = forms.shards_of(path) if forms.form_of(path) == "shards" else []
        return {f"{role}/file": path} | {f"{role}/shard{n}": x for n, x in enumerate(shards)}
    names = [forms.CONFIG, forms.METADATA, forms.WEIGHTS]
    names += [f"assets/{name}" for name in files_under(path / "assets")]
    return {f"{role}/{name}": path / name for name in names if (path / name).is_file()}


class KerasSource(Source):
    """A `.keras` or `.h5` file, perhaps with the weights of another."""

    kind = "keras"
    title = "a Keras file (.keras or .h5)"
    suffixes = forms.SUFFIXES
    libraries = ("numpy", "h5py")
    takes = (*TENSOR_KEYS, "checkpoint")
    oracle = Oracle("Keras", Path(__file__).parent / "oracle" / "script.py", ("keras", "tf-keras"))

    def __init__(self, options: SourceOptions) -> None:
        super().__init__(options)
        self.refuse_other_signatures()
        if options.model is None:
            raise ModelError(
                f"{options.checkpoint}: holds Keras weights. Give their model as source.model"
            )
        self.model, self.checkpoint = options.model, options.checkpoint
        if self.checkpoint and not self.checkpoint.exists():
            raise SourceNotReadyError(f"{self.checkpoint}: does not exist")
        if self.checkpoint and not forms.is_keras(self.checkpoint):
            raise ModelError(
                f"{self.checkpoint}: source.checkpoint for a Keras model must be a .weights.h5, "
                ".weights.json, .h5 or .keras file"
            )
        self.files |= _files("model", self.model) if self.checkpoint else {}
        self.files |= _files("weights", self.checkpoint or self.model)
        self.confine()

    @classmethod
    def recognises(cls, options: SourceOptions) -> bool:
        path = options.model or options.checkpoint
        return path is not None and forms.is_keras(path)

    @classmethod
    def missing_part(cls, path: Path, *, needs_weights: bool) -> str | None:
        if path.is_dir() and needs_weights and not (path / forms.WEIGHTS).is_file():
            return f"has no {forms.WEIGHTS} yet"
        return None

    @classmethod
    def check_complete(cls, path: Path) -> None:
        from .files.reader import KerasFile

        file = KerasFile(path)
        if file.weights is not None or file.form == "archive":
            file.check_has_weights()

    @classmethod
    def describe(cls, path: Path, shown_as: str) -> tuple[dict[str, Any], list[str]]:
        from .description import describe

        return describe(path, shown_as)

    def load(self) -> Loaded:
        from .files.reader import KerasFile
        from .importer import import_model

        with (
            closing(KerasFile(self.model)) as file,
            closing(KerasFile(self.checkpoint) if self.checkpoint else file) as weights,
        ):
            return import_model(file, weights, self.options)

    def open_weights(self) -> KerasFile:
        from .files.reader import KerasFile

        file = KerasFile(self.checkpoint or self.model)
        file.verify_checksum()
        return file

    def release(self) -> str | None:
        from .files.reader import KerasFile

        with closing(KerasFile(self.model)) as file:
            return file.version

    def oracle_settings(self, bundle: Bundle, scratch: Path) -> Any:
        from .oracle import keras_oracle

        return keras_oracle(self, bundle, scratch)
