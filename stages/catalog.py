"""The stages in order, each with what it reads. Asking that imports no heavy library."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from ..backends.myelin import targets
from ..base.errors import ConfigError
from ..base.files import file_digest, files_under, json_digest, read_json
from ..frontends.source import WARMUP, Source
from .options import Components, Options

Done = Mapping[str, Path]

_CODE = (
    "base",
    "protos",
    "formats",
    "graph",
    "specs",
    "bundle",
    "backends",
    "runtime",
    "frontends",
    "stages",
)
_LIBRARIES = {
    "load": ("numpy", "protobuf"),
    "myelin": ("llvmlite",),
    "xla": ("jax", "jaxlib"),
    "convert": ("numpy",),
}


@dataclass(frozen=True)
class Reads:
    """All that shapes a stage's output, and so all that goes into its key."""

    options: Any
    files: dict[str, Path]
    libraries: dict[str, str]
    code: str


@dataclass(frozen=True)
class Stage:
    module: str
    function: str
    reads: Callable[[Options, Source, Done], Reads]

    def run(self, options: Options, source: Source, done: Done, out: Path) -> None:
        module = importlib.import_module(f".{self.module}", __package__)
        getattr(module, self.function)(options, source, done, out)


@cache
def code_version() -> str:
    """A digest of the stages' source, so that no change of theirs can be forgotten in a key."""
    digests = {}
    for package in _CODE:
        (folder,) = importlib.import_module(f"..{package}", __package__).__path__
        for path in Path(folder).rglob("*.py"):
            digests[f"{package}/{path.relative_to(folder).as_posix()}"] = file_digest(path)
    return json_digest(digests)


@cache
def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        raise ConfigError(f"converting needs {library}: run 'pip install {library}'") from None


def library_versions(options: Options, *stages: str) -> dict[str, str]:
    """The versions behind these stages, or behind all. A compiler that is off has none."""
    off = [name for name in ("myelin", "xla") if not getattr(options, name).components]
    names = [name for s in stages or _LIBRARIES if s not in off for name in _LIBRARIES[s]]
    return {name: _version(name) for name in names}


def myelin_targets(options: Options) -> list[str]:
    names = options.myelin.targets or (targets.default_target(),)
    return sorted({targets.resolve(name).name for name in names})


def environment(options: Options) -> dict[str, Any]:
    """What, besides the source and the config, decides a run's result."""
    return {
        "code": code_version(),
        "libraries": library_versions(options),
        "targets": myelin_targets(options),
    }


def selected_cells(backend: str, chosen: Components, loaded: Path) -> dict[str, list[str]]:
    """The chosen components, each with the cells that compile."""
    program = read_json(loaded / "cells" / "program.json")
    names = program["components"] if chosen == "all" else chosen
    unknown = [name for name in names if name not in program["components"]]
    if unknown:
        raise ConfigError(
            f"{backend}.components: the model has no component {', '.join(map(repr, unknown))}. "
            f"It has {', '.join(map(repr, program['components']))}"
        )
    cells: dict[str, list[str]] = {name: [] for name in names}
    for function in program["functions"].values():
        if function["component"] in cells:
            compiled = [s["cell"] for s in function["segments"] if not s["on_host"]]
            cells[function["component"]] += compiled
    return cells


def _outputs(done: Done, stage: str, *prefixes: str) -> dict[str, Path]:
    return {
        f"{stage}/{name}": path
        for name, path in files_under(done[stage]).items()
        if name != "stage.json" and name.startswith(prefixes or "")
    }


def _load_reads(options: Options, source: Source, done: Done) -> Reads:
    places = ("saved_model", "checkpoint", "master_spec", "resource_dirs")
    settings = {key: value for key, value in asdict(options.source).items() if key not in places}
    files = {name: path for name, path in source.files.items() if name != f"model/{WARMUP}"}
    return Reads(settings, files, library_versions(options, "load"), code_version())


def _compile_reads(backend: str, options: Options, done: Done, settings: dict[str, Any]) -> Reads:
    chosen = getattr(options, backend).components
    cells = {c for names in selected_cells(backend, chosen, done["load"]).values() for c in names}
    files = {f"{cell}.json": done["load"] / "cells" / f"{cell}.json" for cell in sorted(cells)}
    return Reads(
        settings if cells else {}, files, library_versions(options, backend), code_version()
    )


def _myelin_reads(options: Options, source: Source, done: Done) -> Reads:
    settings = {"weights": options.myelin.weights, "targets": myelin_targets(options)}
    return _compile_reads("myelin", options, done, settings)


def _xla_reads(options: Options, source: Source, done: Done) -> Reads:
    return _compile_reads("xla", options, done, {"platforms": options.xla.platforms})


def _transform_reads(options: Options, source: Source, done: Done) -> Reads:
    settings = {
        "myelin": options.myelin.components,
        "xla": options.xla.components,
        "model_name": options.xla.model_name,
        **asdict(options.transform),
    }
    files = _outputs(done, "load", "cells/MasterSpec", "cells/program.json")
    files |= _outputs(done, "myelin", "artifacts.json") | _outputs(done, "xla", "artifacts.json")
    return Reads(settings, files, {"protobuf": _version("protobuf")}, code_version())


def _convert_reads(options: Options, source: Source, done: Done) -> Reads:
    files = _outputs(done, "load", "variables.json", "constants/")
    files |= _outputs(done, "myelin", "requests.json") | source.files_in("weights")
    return Reads({}, files, library_versions(options, "convert"), code_version())


def _verify_reads(options: Options, source: Source, done: Done) -> Reads:
    verify = options.verify
    files = dict(source.files)
    for stage in ("load", "myelin", "xla", "transform", "convert"):
        files |= _outputs(done, stage)
    for index, case in enumerate(verify.cases):
        files[f"cases/{index}/{case.name}"] = case
    settings = {
        "rtol": verify.rtol,
        "atol": verify.atol,
        "tensorflow": str(verify.tensorflow or ""),
        "runnable": [t for t in myelin_targets(options) if targets.runs_here(targets.resolve(t))],
    }
    return Reads(settings, files, library_versions(options), code_version())


STAGES: dict[str, Stage] = {
    "load": Stage("load", "load", _load_reads),
    "myelin": Stage("compile", "compile_myelin", _myelin_reads),
    "xla": Stage("compile", "compile_xla", _xla_reads),
    "transform": Stage("transform", "transform", _transform_reads),
    "convert": Stage("convert", "convert", _convert_reads),
    "verify": Stage("verification.stage", "verify", _verify_reads),
}
