"""The load stage: a source becomes a checked MasterSpec, weight-free cells and resources."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from ..base.files import write_json
from ..base.plugins import module_of, resolve
from ..base.registrations import recording_uses
from ..bundle.planning import ProgramWriter, write_program
from ..bundle.program import second_names
from ..frontends.interface import Loaded, Source, import_plugins
from ..frontends.weights import write_variables
from ..protos.dragnn_pb2 import MasterSpec
from ..specs.text import format_master_spec
from .catalog import REGISTERED_FILE, UNCONFIRMED_FILE, Done
from .options import Options


def _read(source: Source) -> Loaded:
    import_plugins(source.options.plugins)
    return source.load()


def _master_spec(loaded: Loaded, program: ProgramWriter) -> MasterSpec:
    if loaded.spec is not None:
        return loaded.spec
    spec = MasterSpec()
    for name in dict.fromkeys(each.component for each in program.functions.values()):
        spec.component.add(name=name).component_builder.registered_name = "SavedModelComponent"
    return spec


def preview(source: Source) -> dict[str, Any]:
    """What loading would find, with nothing written. It raises what loading would."""
    loaded = _read(source)
    model, program = loaded.model, source.plan(loaded)
    host = {name: sorted(work) for name, work in program.host_work.items()}
    same_as = {name: to for name, to in second_names(program.functions).items() if name in host}
    return {"host": host, "same_as": same_as, "warnings": [*model.warnings, *program.notes]}


def load(options: Options, source: Source, done: Done, out: Path) -> None:
    with recording_uses() as registered:
        loaded = _read(source)
    for name in source.options.plugins:  # these are in the key
        registered.pop(module_of(resolve(name, "cellmill.plugins")), None)
    if registered:
        write_json(out / REGISTERED_FILE, registered)
    model, program = loaded.model, source.plan(loaded)
    spec = _master_spec(loaded, program)
    write_program(program, source.kind, [component.name for component in spec.component], out)
    (out / "cells" / "MasterSpec").write_text(format_master_spec(spec), encoding="utf-8")
    write_variables(source.bind_weights(loaded, program.reached), out)
    for name, path in model.resources.items():
        target = out / "resources" / name.removeprefix("resources/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    write_json(out / "source.json", loaded.facts)
    write_json(out / UNCONFIRMED_FILE, loaded.needs_comparison)
    write_json(out / "notes.json", [*model.warnings, *program.notes])
