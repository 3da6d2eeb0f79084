"""The front end for Keras files."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...base.errors import ConfigError, ModelError, SourceNotReadyError, printable
from ...base.files import files_under
from ..interface import Loaded, Oracle, Source
from ..options import SourceOptions
from .files import forms

if TYPE_CHECKING:
    from .files.reader import KerasFile


def _files(role: str, path: Path) -> dict[str, Path]:
    if not path.is_dir():
        return {f"{role}/file": path}
    names = [forms.CONFIG, forms.METADATA, forms.WEIGHTS]
    names += [f"assets/{name}" for name in files_under(path / "assets")]
    return {f"{role}/{name}": path / name for name in names if (path / name).is_file()}


class KerasSource(Source):
    """A `.keras` or `.h5` file, perhaps with the weights of another."""

    kind = "keras"
    title = "a Keras file (.keras or .h5)"
    suffixes = forms.SUFFIXES
    libraries = ("numpy", "h5py")

    def __init__(self, options: SourceOptions) -> None:
        super().__init__(options)
        self.refuse_options("master_spec", "tags", "inputs", "outputs", "rename")
        self.refuse_options("accept_stale_constants")
        if set(options.signatures or ()) - {"serving_default"}:
            raise ConfigError(
                printable(
                    "signatures: a Keras model has only ['serving_default'], "
                    f"not {list(options.signatures or ())}"
                )
            )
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
                ".h5 or .keras file"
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
        from .importer import check_has_weights

        file = KerasFile(path)
        if file.weights is not None or file.form == "archive":
            check_has_weights(file)

    @classmethod
    def describe(cls, path: Path, shown_as: str) -> tuple[dict[str, Any], list[str]]:
        from .description import describe

        return describe(path, shown_as)

    def load(self) -> Loaded:
        from .files.reader import KerasFile
        from .importer import import_model

        with closing(KerasFile(self.model)) as file:
            with closing(KerasFile(self.checkpoint) if self.checkpoint else file) as weights:
                model = import_model(file, weights, self.options)
            return Loaded(model, facts={"keras": file.version})

    def open_weights(self) -> KerasFile:
        from .files.reader import KerasFile

        file = KerasFile(self.checkpoint or self.model)
        file.check_weights()
        return file

    def oracle(self, keys: Iterable[str], scratch: Path) -> Oracle:
        from .oracle import keras_oracle

        return keras_oracle(self, scratch)
