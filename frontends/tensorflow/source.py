"""The front end for SavedModels."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...base.files import files_under
from ...formats.checkpoint.location import Location, find_checkpoint
from ...formats.recognise import SAVED_MODEL_NAMES, WARMUP_FILE, saved_model_file
from ..interface import TENSOR_KEYS, Loaded, Oracle, Source
from ..options import SourceOptions

if TYPE_CHECKING:
    from ...bundle.contents import Contents
    from ...bundle.reader import Bundle
    from ...formats.checkpoint.reader import CheckpointReader
    from ...formats.saved_model.reader import SavedModel
    from ...graph.model import Variable

_VARIABLE_OPS = (b"VarHandleOp", b"VariableV2")
TENSORFLOW = Oracle(
    "TensorFlow",
    Path(__file__).parent / "oracle" / "script.py",
    ("tensorflow", "tensorflow-cpu", "tensorflow-macos", "intel-tensorflow", "tf-nightly"),
)


def checkpoint_files(role: str, location: Location | None) -> dict[str, Path]:
    # Numbered, so that the step in a checkpoint's name is in no key.
    return {f"{role}/{i}": path for i, path in enumerate(location.files if location else ())}


class CheckpointSource(Source):
    """A source whose weights are in a TensorFlow checkpoint, and which may have a SavedModel."""

    def __init__(self, options: SourceOptions) -> None:
        super().__init__(options)
        self.graph = saved_model_file(options.model) if options.model else None
        self.exported: Location | None = None  # the SavedModel's own checkpoint
        if self.graph:
            folder = self.graph.parent
            if any((folder / "variables").glob("variables*")):
                self.exported = find_checkpoint(folder / "variables" / "variables")
            self.assets = folder / "assets"
            self.warmup = folder / WARMUP_FILE if (folder / WARMUP_FILE).is_file() else None
            for name in (self.graph.name, "fingerprint.pb", WARMUP_FILE):
                self.files |= {f"model/{name}": folder / name} if (folder / name).is_file() else {}
            self.files |= {f"model/assets/{n}": p for n, p in files_under(self.assets).items()}
        self.weights = find_checkpoint(options.checkpoint) if options.checkpoint else self.exported
        if self.weights != self.exported:
            self.files |= checkpoint_files("exported", self.exported)
        self.files |= checkpoint_files("weights", self.weights)
        self.checkpoint = self.weights.prefix if self.weights else None

    @classmethod
    def missing_part(cls, path: Path, *, needs_weights: bool) -> str | None:
        if (graph := saved_model_file(path)) is None:
            return None
        variables = graph.parent / "variables"
        if graph.stat().st_size == 0:
            return f"has an empty {graph.name}"
        if not needs_weights or (variables / "variables.index").is_file():
            return None
        if any(variables.glob("variables*")):
            return None if (variables / "variables").is_file() else "has no variables.index yet"
        program = graph.read_bytes()
        return "has no variables yet" if any(op in program for op in _VARIABLE_OPS) else None

    @classmethod
    def check_complete(cls, path: Path) -> None:
        from ...formats.checkpoint.reader import CheckpointReader
        from ...formats.saved_model.reader import read_saved_model

        if saved_model_file(path) and (prefix := read_saved_model(path).checkpoint):
            CheckpointReader(prefix).check_complete()

    @classmethod
    def describe(cls, path: Path, shown_as: str) -> tuple[dict[str, Any], list[str]]:
        from .description import describe_files

        return describe_files(path, shown_as)

    @classmethod
    def contents(cls, options: SourceOptions) -> Contents:
        """From the files alone, so that a model need not convert to be compared."""
        from ...bundle.contents import file_contents

        assert options.model is not None
        return file_contents(options.model, options.tags)

    @property
    def saved(self) -> SavedModel | None:
        """The SavedModel, parsed anew, so that the caller may edit its graph."""
        from ...formats.saved_model.reader import read_saved_model

        return read_saved_model(self.graph.parent) if self.graph else None

    def open_weights(self, *, exported: bool = False) -> CheckpointReader | None:
        """With `exported`, the checkpoint that the graph was saved with, if there is one."""
        from ...formats.checkpoint.reader import CheckpointReader

        location = (exported and self.exported) or self.weights
        return CheckpointReader(location) if location else None

    def bind_weights(self, loaded: Loaded, used: dict[str, Variable]) -> dict[str, Variable]:
        from ...formats.saved_model.fingerprint import (
            compute_fingerprint,
            fingerprint_disagreements,
        )
        from .retarget import match_variables

        loaded.facts["fingerprint"] = None
        if saved := self.saved:
            fingerprint = compute_fingerprint(saved)
            loaded.facts["fingerprint"] = fingerprint.to_json()
            if stale := fingerprint_disagreements(saved, fingerprint):
                loaded.model.warnings.append(
                    f"fingerprint.pb disagrees with the model's files ({', '.join(stale)}): they "
                    "were changed after the export. The manifest has the fingerprint of the files"
                )
        reader = self.open_weights()
        keys = match_variables(used, reader, self.options.rename) if reader is not None else {}
        return used | {name: replace(used[name], key=key) for name, key in keys.items()}


class SavedModelSource(CheckpointSource):
    """A SavedModel, perhaps with the weights of a newer checkpoint. A signature is a function."""

    kind = "saved_model"
    title = "a SavedModel (a folder with saved_model.pb)"
    suffixes = (".pb", ".pbtxt", ".index")
    markers = (*SAVED_MODEL_NAMES, "variables")
    takes = (
        *TENSOR_KEYS,
        *("checkpoint", "tags", "inputs", "outputs", "rename", "accept_stale_constants"),
    )
    oracle = TENSORFLOW

    def __init__(self, options: SourceOptions) -> None:
        super().__init__(options)
        self.confine()

    @classmethod
    def recognises(cls, options: SourceOptions) -> bool:
        return bool(options.model and saved_model_file(options.model))

    def load(self) -> Loaded:
        from .cells import import_saved_model
        from .signatures.elementwise import elementwise_signatures

        saved = self.saved
        assert saved is not None
        model = import_saved_model(saved, self.open_weights(exported=True), **vars(self.options))
        model.resources |= {
            name.removeprefix("model/"): path
            for name, path in self.files.items()
            if name.startswith("model/assets/")
        }
        facts: dict[str, Any] = {"left_out": model.left_out}
        if not self.options.inputs and not self.options.outputs:
            facts["elementwise"] = elementwise_signatures(saved.meta_graph(self.options.tags))
        return Loaded(model, facts={key: fact for key, fact in facts.items() if fact})

    def bind_weights(self, loaded: Loaded, used: dict[str, Variable]) -> dict[str, Variable]:
        from .retarget import check_constants

        bound = super().bind_weights(loaded, used)
        if self.exported != self.weights and (saved := self.saved):
            loaded.model.warnings += check_constants(bound, loaded.model, saved, self.options)
        return bound

    def oracle_settings(self, bundle: Bundle, scratch: Path) -> Any:
        from .oracle import saved_model_oracle

        return saved_model_oracle(self, bundle, scratch)
