"""Puts the stages' outputs together as a bundle, and writes its manifest."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from ...backends.table import COMPILERS, MYELIN
from ...base.digests import link_file, remembered_digest
from ...base.files import files_under, read_json, write_json
from ...bundle.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    STORE,
    Manifest,
    Placement,
    SignatureTypes,
    StoredType,
    StoredVariable,
    Verification,
    program_digest,
)
from ...bundle.program import read_functions
from ...frontends.interface import Source
from ...graph.ir import Value
from ..catalog import Done, library_versions
from ..columns import add_columns
from ..options import Options


def assemble(done: Done, folder: Path) -> None:
    files = {
        name: path
        for name, path in files_under(done["load"]).items()
        if name.startswith(("cells/", "resources/", "origins.json"))
    }
    for backend in COMPILERS:
        artifacts = read_json(done[backend] / "artifacts.json")["artifacts"]
        names = [name for artifact in artifacts.values() for name in artifact["files"]]
        if artifacts:
            files |= {f"{backend}/{n}": done[backend] / n for n in ("artifacts.json", *names)}
    files["MasterSpec"] = done["transform"] / "MasterSpec"
    for name in ("ArrayVariableStoreSpec", "ArrayVariableStoreData"):
        files[name] = done["convert"] / name
    for name, path in files.items():
        link_file(path, folder / name)


def _tensors(values: Mapping[str, Value]) -> dict[str, StoredType]:
    return {
        name: {"dtype": v.dtype, "shape": [d if isinstance(d, int) else str(d) for d in v.shape]}
        for name, v in values.items()
    }


def write_manifest(
    options: Options, source: Source, done: Done, folder: Path, report: Verification
) -> None:
    files = {n: remembered_digest(p) for n, p in files_under(folder).items() if n != MANIFEST}
    components = read_json(done["transform"] / "components.json")
    variables = read_json(done["convert"] / "variables.json")
    functions = read_functions(folder)
    signatures = {
        name: SignatureTypes(
            inputs=_tensors(plan.inputs), outputs=_tensors(plan.outputs), state=[*plan.states]
        )
        for name, plan in functions.items()
    }
    add_columns(signatures, functions, options.source.columns, options.verify.examples)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        kind=read_json(folder / "cells" / "program.json")["kind"],
        signatures=signatures,
        components={name: Placement(**entry) for name, entry in components.items()},
        variables={name: StoredVariable(**entry) for name, entry in variables.items()},
        myelin_weights=options.of(MYELIN).weights,
        program_digest=program_digest(files),
        source=read_json(done["load"] / "source.json"),
        libraries={"cellmill": metadata.version("cellmill"), **library_versions(options, source)},
        verification=report,
        files=files,
        store_blake3=remembered_digest(folder / STORE, quick=True),
    )
    write_json(folder / MANIFEST, manifest.to_json())
