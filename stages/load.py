"""The load stage: a source becomes a checked MasterSpec, weight-free cells and resources."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..base.errors import ConfigError
from ..base.files import write_json
from ..base.plugins import resolve
from ..bundle.planning import ProgramWriter, write_program
from ..formats.checkpoint.reader import CheckpointReader, tensor_types
from ..formats.messages import parse_binary
from ..formats.saved_model.fingerprint import compute_fingerprint, fingerprint_disagreements
from ..formats.saved_model.reader import SavedModel, read_saved_model
from ..frontends.options import SourceOptions
from ..frontends.source import Source, locate, resource_dirs
from ..frontends.tensorflow import retarget
from ..frontends.weights import write_variables
from ..graph.model import ImportedModel
from ..protos import dragnn_pb2, tensorflow_pb2
from ..specs.text import format_master_spec
from .catalog import Done
from .options import Options


def import_plugins(names: Sequence[str]) -> None:
    """Imports the modules that register a user's ops, host functions and network units."""
    for name in names:
        resolve(name, "cellmill.plugins")


def _import_dragnn(
    options: SourceOptions, source: Source, spec: Path, saved: SavedModel | None
) -> tuple[dragnn_pb2.MasterSpec, ImportedModel]:
    from ..frontends.dragnn.loading import load_dragnn

    unused = [key for key in ("signatures", "shapes", "aliases") if getattr(options, key)]
    if unused:
        raise ConfigError(f"source.{unused[0]} does not apply to a DRAGNN model ({spec})")
    graph = None
    if saved is not None:
        graph = saved.meta_graph(options.tags).graph_def
    elif source.training_graph is not None:
        data, where = source.training_graph.read_bytes(), str(source.training_graph)
        graph = parse_binary(tensorflow_pb2.MetaGraphDef, data, where).graph_def
    location = source.exported or source.weights
    tensors = tensor_types(CheckpointReader(location) if location else None)
    if source.exported is None:
        tensors = retarget.under_model_names(tensors, options.rename)
    return load_dragnn(spec, tensors, graph, resource_dirs(options))


def _import_signatures(
    options: SourceOptions, source: Source, saved: SavedModel
) -> tuple[dragnn_pb2.MasterSpec, ImportedModel]:
    from ..frontends.tensorflow import import_saved_model

    location = source.exported or source.weights
    model = import_saved_model(
        saved,
        CheckpointReader(location) if location else None,
        signatures=options.signatures,
        tags=options.tags,
        shapes=options.shapes,
        aliases=options.aliases,
    )
    assets = source.files_in("model").items()
    model.resources |= {name[6:]: path for name, path in assets if name.startswith("model/assets/")}
    spec = dragnn_pb2.MasterSpec()
    for name in model.functions:
        spec.component.add(name=name).component_builder.registered_name = "SavedModelComponent"
    return spec, model


def import_source(
    options: SourceOptions, source: Source, saved: SavedModel | None
) -> tuple[dragnn_pb2.MasterSpec, ImportedModel]:
    import_plugins(options.plugins)
    if source.master_spec is not None:
        return _import_dragnn(options, source, source.master_spec, saved)
    if saved is None:
        raise ConfigError("the source has neither a SavedModel nor a MasterSpec")
    return _import_signatures(options, source, saved)


def preview(options: SourceOptions) -> dict[str, Any]:
    """What loading would find, with nothing written. It raises what loading would."""
    source = locate(options)
    saved = read_saved_model(source.saved_model) if source.saved_model else None
    _, model = import_source(options, source, saved)
    host = {name: sorted(work) for name, work in ProgramWriter(model).host_work.items()}
    return {"host": host, "warnings": model.warnings}


def load(options: Options, source: Source, done: Done, out: Path) -> None:
    saved = read_saved_model(source.saved_model) if source.saved_model else None
    spec, model = import_source(options.source, source, saved)
    kind = "dragnn" if source.master_spec else "saved_model"
    variables = write_program(model, kind, [component.name for component in spec.component], out)
    (out / "cells" / "MasterSpec").write_text(format_master_spec(spec), encoding="utf-8")

    notes = list(model.warnings)
    exported_keys = {name: v.key for name, v in variables.items() if v.key is not None}
    if source.weights is not None:
        reader = CheckpointReader(source.weights)
        keys = retarget.match_variables(variables, reader, options.source.rename)
        variables |= {name: replace(variables[name], key=key) for name, key in keys.items()}
    if saved is not None and source.master_spec is None and source.exported != source.weights:
        notes += retarget.check_constants(variables, model, saved, options.source)
    write_variables(variables, out)

    for name, path in model.resources.items():
        target = out / "resources" / name.removeprefix("resources/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    facts: dict[str, Any] = {"fingerprint": None, "exported_keys": exported_keys}
    if saved is not None:
        fingerprint = compute_fingerprint(saved)
        facts["fingerprint"] = fingerprint.to_json()
        if stale := fingerprint_disagreements(saved, fingerprint):
            notes.append(
                f"fingerprint.pb disagrees with the model's files ({', '.join(stale)}): they were "
                "changed after the export. The manifest has the fingerprint of the files"
            )
    write_json(out / "source.json", facts)
    write_json(out / "notes.json", notes)
