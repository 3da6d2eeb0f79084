"""Puts the stages' outputs together as a bundle, and writes its manifest."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from ...backends.table import COMPILERS, MYELIN
from ...base.digests import link_file, remembered_digest
from ...base.files import files_under, read_json, write_json
from ...bundle.manifest import (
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
from ...bundle.reader import Bundle
from ...formats.bundles import FORMAT_VERSION, MANIFEST
from ...frontends.interface import Source
from ...frontends.weights import RawWeights
from ...graph.ir import Value
from ..catalog import QUANTIZATION_FILE, Done, library_versions
from ..columns import add_columns
from ..convert import write_store
from ..options import Options


def _model_files(stage: Path) -> dict[str, Path]:
    wanted = ("cells/", "resources/", "origins.json")
    return {name: path for name, path in files_under(stage).items() if name.startswith(wanted)}


def assemble(options: Options, done: Done, folder: Path) -> None:
    files = _model_files(done["load"]) | _model_files(done[options.model_stage])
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
    components = read_json(done["transform"] / "components.json")
    variables = read_json(done["convert"] / "variables.json")
    files = {n: remembered_digest(p) for n, p in files_under(folder).items() if n != MANIFEST}
    manifest = _manifest(options, source, done, folder, components, variables)._replace(
        myelin_weights=options.of(MYELIN).weights,
        program_digest=program_digest(files),
        verification=report,
        files=files,
        store_blake3=remembered_digest(folder / STORE, quick=True),
        quantization=read_json(done["quantize"] / QUANTIZATION_FILE) if options.quantize else None,
    )
    write_json(folder / MANIFEST, manifest.to_json())


def float_bundle(options: Options, source: Source, done: Done, folder: Path) -> Bundle:
    """The model as it was loaded, in a scratch bundle that only the reference runs."""
    for name, path in _model_files(done["load"]).items():
        link_file(path, folder / name)
    variables = write_store(RawWeights(source, done["load"]), [], folder)
    hosts = read_json(folder / "cells" / "program.json")["host"]
    components = {name: {"backends": [], "refused": {}, "host": x} for name, x in hosts.items()}
    manifest = _manifest(options, source, done, folder, components, variables)
    write_json(folder / MANIFEST, manifest.to_json())
    return Bundle(folder, check=False)


def empty_report(options: Options) -> Verification:
    rtol, atol = options.verify.rtol, options.verify.atol
    return Verification(passed=True, rtol=rtol, atol=atol, artifacts={}, comparisons=[])


def _manifest(
    options: Options,
    source: Source,
    done: Done,
    folder: Path,
    components: Mapping[str, Any],
    variables: Mapping[str, Any],
) -> Manifest:
    """One that lists no files, for float32 weights that are not yet verified."""
    functions = read_functions(folder)
    signatures = {
        name: SignatureTypes(
            inputs=_tensors(plan.inputs), outputs=_tensors(plan.outputs), state=[*plan.states]
        )
        for name, plan in functions.items()
    }
    add_columns(signatures, functions, options.source.columns, options.verify.examples)
    return Manifest(
        format_version=FORMAT_VERSION,
        kind=read_json(folder / "cells" / "program.json")["kind"],
        signatures=signatures,
        components={name: Placement(**entry) for name, entry in components.items()},
        variables={name: StoredVariable(**entry) for name, entry in variables.items()},
        myelin_weights="float32",
        program_digest="",
        source=read_json(done["load"] / "source.json"),
        libraries={"cellmill": metadata.version("cellmill"), **library_versions(options, source)},
        verification=empty_report(options),
        files={},
    )
