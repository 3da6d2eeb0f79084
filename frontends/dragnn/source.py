"""The front end for DRAGNN models."""

from __future__ import annotations

from pathlib import Path

from ...base.errors import SourceNotReadyError
from ...formats.checkpoint.location import find_checkpoint
from ...formats.recognise import saved_model_file
from ..interface import Loaded, folder_of
from ..options import SourceOptions
from .bridge import CheckpointSource, checkpoint_files, under_model_names
from .discovery import find_dragnn_checkpoint, find_master_spec, resource_files


def _homes(options: SourceOptions) -> list[Path]:
    return [folder_of(path) for path in (options.model, options.checkpoint) if path]


def _master_spec(options: SourceOptions) -> Path | None:
    if options.model and not options.model.is_dir() and not saved_model_file(options.model):
        return None
    return options.master_spec or find_master_spec(_homes(options)[0])


class DragnnSource(CheckpointSource):
    """A MasterSpec with its lexicons, and a training checkpoint or an exported SavedModel."""

    kind = "dragnn"
    title = "a DRAGNN model (a folder with a MasterSpec and its checkpoint)"
    takes = ("checkpoint", "master_spec", "tags", "rename", "accept_stale_constants")

    def __init__(self, options: SourceOptions) -> None:
        super().__init__(options)
        spec, homes = _master_spec(options), _homes(options)
        assert spec is not None
        self.spec, self.resource_dirs = spec, (*homes, *options.resource_dirs)
        if self.weights is None:
            if (found := find_dragnn_checkpoint(homes[0])) is None:
                problem = f"has a MasterSpec ({spec.name}) but no checkpoint"
                raise SourceNotReadyError(f"{homes[0]}: {problem}")
            self.weights, self.checkpoint = find_checkpoint(found), found
            self.files |= checkpoint_files("weights", self.weights)
        if self.graph is None and Path(f"{self.checkpoint}.meta").is_file():
            self.files["model/graph.meta"] = Path(f"{self.checkpoint}.meta")
        self.files["spec/MasterSpec"] = spec
        self.confine()
        resources = resource_files(spec, self.resource_dirs)
        self.files |= {f"resources/{name}": path for name, path in resources.items()}

    @classmethod
    def recognises(cls, options: SourceOptions) -> bool:
        return _master_spec(options) is not None

    @classmethod
    def missing_part(cls, path: Path, *, needs_weights: bool) -> str | None:
        if needs_weights and not saved_model_file(path) and not find_dragnn_checkpoint(path):
            return "has no checkpoint"
        return super().missing_part(path, needs_weights=needs_weights)

    def load(self) -> Loaded:
        from ...formats.checkpoint.reader import tensor_types
        from ...formats.messages import parse_binary
        from ...protos.tensorflow_pb2 import MetaGraphDef
        from .loading import load_dragnn

        graph = self.saved.meta_graph(self.options.tags).graph_def if self.saved else None
        if training := self.files.get("model/graph.meta"):
            graph = parse_binary(MetaGraphDef, training.read_bytes(), str(training)).graph_def
        tensors = tensor_types(self.open_weights(exported=True))
        if self.exported is None:
            tensors = under_model_names(tensors, self.options.rename)
        spec, model = load_dragnn(self.spec, tensors, graph, self.resource_dirs)
        return Loaded(model, spec)
