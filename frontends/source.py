"""Finds the files of a source model, without reading any weights."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..base.errors import ConfigError, ModelError, SourceNotReadyError, listed
from ..base.files import files_under
from ..formats.checkpoint.location import Location, find_checkpoint
from ..formats.recognise import explain_foreign, saved_model_file
from .dragnn import discovery
from .options import SourceOptions

WARMUP = "assets.extra/tf_serving_warmup_requests"


@dataclass(frozen=True)
class Source:
    saved_model: Path | None  # its folder
    master_spec: Path | None
    training_graph: Path | None  # the .meta file beside a DRAGNN checkpoint
    exported: Location | None  # the SavedModel's own checkpoint
    weights: Location | None  # where the weights come from: that one, unless a newer is given
    files: dict[str, Path]  # all that any stage reads, under names that hold no place

    def files_in(self, *roles: str) -> dict[str, Path]:
        return {name: path for name, path in self.files.items() if name.split("/")[0] in roles}


def _checkpoint_files(role: str, location: Location | None) -> dict[str, Path]:
    # Numbered, so that the step in a checkpoint's name is in no key.
    return {f"{role}/{i}": path for i, path in enumerate(location.files if location else ())}


def _model_files(graph: Path) -> dict[str, Path]:
    folder = graph.parent
    found = {graph.name: graph}
    found |= {
        name: folder / name for name in ("fingerprint.pb", WARMUP) if (folder / name).is_file()
    }
    found |= {f"assets/{name}": path for name, path in files_under(folder / "assets").items()}
    return {f"model/{name}": path for name, path in found.items()}


def _confine(files: dict[str, Path], allowed: list[Path]) -> None:
    places = [place.resolve() for place in allowed]
    outside = [
        f"{path} leads to {path.resolve()}"
        for path in files.values()
        if not any(path.resolve().is_relative_to(place) for place in places)
    ]
    if outside:
        heading = (
            "the model uses files outside its own folders. If that is intended, list their "
            "folder in source.resource_dirs:"
        )
        raise ModelError(listed(heading, outside))


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _not_a_model(path: Path) -> ModelError:
    return ModelError(
        explain_foreign(path)
        or f"{path}: is no model. Give a SavedModel (a folder with saved_model.pb), or a folder "
        "with a DRAGNN MasterSpec and its checkpoint"
    )


def _exported_checkpoint(graph: Path | None) -> Location | None:
    if graph is None or not any((graph.parent / "variables").glob("variables*")):
        return None
    return find_checkpoint(graph.parent / "variables" / "variables")


def locate(options: SourceOptions) -> Source:
    given = [path for path in (options.saved_model, options.checkpoint) if path is not None]
    if not given:
        raise ConfigError("the source needs a saved_model or a checkpoint")
    for path in (options.saved_model, options.master_spec):
        if path is not None and not path.exists():
            raise SourceNotReadyError(f"{path}: does not exist")
    graph = saved_model_file(options.saved_model) if options.saved_model else None
    exported = _exported_checkpoint(graph)
    weights = find_checkpoint(options.checkpoint) if options.checkpoint else exported
    if graph is None and options.saved_model and not options.saved_model.is_dir():
        raise _not_a_model(options.saved_model)
    home = _folder_of(given[0])
    spec = options.master_spec or discovery.find_master_spec(home)
    if graph is None and spec is None:
        if options.saved_model:
            raise _not_a_model(options.saved_model)
        raise ConfigError(
            f"{given[0]}: a checkpoint holds only weights. Add source.saved_model, or "
            "source.master_spec for a DRAGNN model"
        )
    if spec is not None and weights is None:
        found = discovery.find_dragnn_checkpoint(home)
        if found is None:
            raise SourceNotReadyError(f"{home}: has a MasterSpec ({spec.name}) but no checkpoint")
        weights = find_checkpoint(found)

    files = _checkpoint_files("weights", weights)
    if exported != weights:
        files |= _checkpoint_files("exported", exported)
    training_graph = None
    if graph is not None:
        files |= _model_files(graph)
    elif weights is not None and Path(f"{weights.prefix}.meta").is_file():
        training_graph = files["model/graph.meta"] = Path(f"{weights.prefix}.meta")
    if spec is not None:
        files["spec/MasterSpec"] = spec
    named = [*given, *([options.master_spec] if options.master_spec else [])]
    # A path in the config is a place that it names, even if it is a link.
    places = [_folder_of(p) for path in named for p in (path, path.resolve())]
    _confine(files, [*places, *options.resource_dirs])
    if spec is not None:
        resources = discovery.resource_files(spec, resource_dirs(options))
        files |= {f"resources/{name}": path for name, path in resources.items()}
    return Source(graph.parent if graph else None, spec, training_graph, exported, weights, files)


def resource_dirs(options: SourceOptions) -> tuple[Path, ...]:
    """Where a MasterSpec's resources may be, besides its own folder."""
    given = (options.saved_model, options.checkpoint)
    return (*(_folder_of(path) for path in given if path is not None), *options.resource_dirs)
