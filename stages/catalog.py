"""The table of stages, in order, each with all that it reads. It imports no heavy library."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from ..backends.interface import Compiler
from ..backends.myelin.targets import have_dot
from ..backends.table import COMPILERS, MYELIN, XLA
from ..base.errors import ConfigError
from ..base.files import file_digest, files_under, json_digest, read_json
from ..frontends.interface import Source
from .options import Examples, Options

Done = Mapping[str, Path]  # the directories of the stages that are complete
REGISTERED_FILE = "registered.json"  # the users' code that load ran, and that no key holds
UNCONFIRMED_FILE = "needs_comparison.json"
QUANTIZATION_FILE = "quantization.json"
SPEED_FILE = "speed_up.json"  # a measurement, so it is in no key and no bundle
PREVIOUS = "previous"  # in `Done`: the running stage's directory from its last run, in no key

# The source that stages run, as folders and modules. A test traces them to check these lists.
_EVERY_STAGE = ("base", "stages.catalog", "stages.options", "backends.interface")
_COMPILING = ("graph", "formats.dtypes", "bundle.program", "bundle.artifacts", "stages.compile")
_READING = ("protos", "formats", "graph", "specs", "bundle", "frontends")
RUNNING = (*_READING, "backends", "runtime")


@dataclass(frozen=True)
class Reads:
    """All besides code that shapes a stage's output, and so goes into its key."""

    options: Any
    files: dict[str, Path]
    libraries: dict[str, str]


@dataclass(frozen=True)
class Stage:
    """A function of the options, the source and the earlier stages, that fills a directory."""

    module: str
    function: str
    reads: Callable[[Options, Source, Done], Reads]
    code: tuple[str, ...]
    arguments: tuple[Any, ...] = ()  # given to the function first

    def run(self, options: Options, source: Source, done: Done, out: Path) -> None:
        module = importlib.import_module(f".{self.module}", __package__)
        getattr(module, self.function)(*self.arguments, options, source, done, out)


@cache
def code_files(part: str) -> dict[str, Path]:
    """The source files of one of cellmill's folders or modules."""
    package, *inner = part.split(".")
    (folder,) = importlib.import_module(f"..{package}", __package__).__path__
    place = Path(folder, *inner)
    files = place.rglob("*.py") if place.is_dir() else [place.with_suffix(".py")]
    return {f"{package}/{path.relative_to(folder).as_posix()}": path for path in files}


@cache
def _part_digest(part: str) -> str:
    return json_digest({name: file_digest(path) for name, path in code_files(part).items()})


def code_digest(parts: Iterable[str]) -> str:
    """A digest of these parts of cellmill's source, and of those that every stage runs."""
    return json_digest([_part_digest(part) for part in (*_EVERY_STAGE, *parts)])


@cache
def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        raise ConfigError(f"converting needs {library}: run 'pip install {library}'") from None


def _versions(libraries: Iterable[str]) -> dict[str, str]:
    return {name: _version(name) for name in libraries}


def installed(packages: Iterable[str]) -> dict[str, str]:
    """The versions of those that this Python has."""
    found = {}
    for name in packages:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _oracle_versions(options: Options, source: Source) -> dict[str, str]:
    oracle = source.oracle if options.verify.tensorflow else None
    return installed(oracle.packages) if oracle else {}


def _switched_on(options: Options) -> list[Compiler[Any]]:
    return [compiler for compiler in COMPILERS.values() if options.of(compiler).components]


def library_versions(options: Options, source: Source) -> dict[str, str]:
    """The versions behind all stages. A compiler that is off has none."""
    compiling = [name for compiler in _switched_on(options) for name in compiler.libraries]
    return _versions([*source.libraries, *compiling])


def environment(options: Options, source: Source) -> dict[str, Any]:
    """What, besides the source and the config, decides a run's result."""
    return {
        "code": [code_digest(stage.code) for stage in STAGES.values()],
        "libraries": library_versions(options, source),
        "oracle": _oracle_versions(options, source),
        "targets": [each.targets(options.of(each)) for each in _switched_on(options)],
    }


def selected_cells(compiler: Compiler[Any], options: Options, loaded: Path) -> dict[str, list[str]]:
    """The components chosen for a compiler, each with the cells that compile."""
    program = read_json(loaded / "cells" / "program.json")
    chosen = options.of(compiler).components
    names = program["components"] if chosen == "all" else chosen
    unknown = [name for name in names if name not in program["components"]]
    if unknown:
        raise ConfigError(
            f"{compiler.name}.components: the model has no component "
            f"{', '.join(map(repr, unknown))}. It has {', '.join(map(repr, program['components']))}"
        )
    cells: dict[str, list[str]] = {name: [] for name in names}
    for function in program["functions"].values():
        if function["component"] in cells:
            for plan in (function, *function.get("variants", ())):
                compiled = [s["cell"] for s in plan["segments"] if not s["on_host"]]
                cells[function["component"]] += compiled
    return cells


def cells_to_compile(compiler: Compiler[Any], options: Options, loaded: Path) -> list[str]:
    return sorted(
        {c for cells in selected_cells(compiler, options, loaded).values() for c in cells}
    )


def _outputs(done: Done, stages: Iterable[str], *prefixes: str) -> dict[str, Path]:
    return {
        f"{stage}/{name}": path
        for stage in stages
        for name, path in files_under(done[stage]).items()
        if name not in ("stage.json", SPEED_FILE) and name.startswith(prefixes or "")
    }


def _load_reads(options: Options, source: Source, done: Done) -> Reads:
    return Reads(options.source.settings(), source.files, _versions(source.libraries))


def _example_files(examples: Iterable[Examples]) -> dict[str, Path]:
    return {
        f"examples/{index}/{name}": path
        for index, (_, place, _) in enumerate(examples)
        for name, path in (files_under(place) if place.is_dir() else {"": place}).items()
    }


def _quantize_reads(options: Options, source: Source, done: Done) -> Reads:
    budget = options.quantize
    assert budget
    settings = {
        **asdict(budget),
        "data": [(each.signature, each.path.name, each.label) for each in budget.data],
        "columns": options.source.columns,
        "weights": options.of(MYELIN).weights,
        "has_dot": have_dot(options.of(MYELIN).targets),
    }
    files = _outputs(done, ["load"]) | source.files_in("weights")
    files |= _example_files([*budget.data, *options.verify.examples])  # the gate's name the columns
    return Reads(settings, files, _versions(["numpy", *MYELIN.libraries]))


def _compile_reads(compiler: Compiler[Any], options: Options, source: Source, done: Done) -> Reads:
    cells = cells_to_compile(compiler, options, done["load"])
    if not cells:
        return Reads({}, {}, {})
    files = {f"{cell}.json": done[options.model_stage] / "cells" / f"{cell}.json" for cell in cells}
    return Reads(compiler.settings(options.of(compiler)), files, _versions(compiler.libraries))


def _transform_reads(options: Options, source: Source, done: Done) -> Reads:
    settings = {name: each.components for name, each in options.compilers.items()}
    files = _outputs(done, ["load"], "cells/MasterSpec", "cells/program.json")
    return Reads(
        {**settings, "model_name": options.of(XLA).model_name, **asdict(options.transform)},
        files | _outputs(done, COMPILERS, "artifacts.json"),
        _versions(["protobuf"]),
    )


def _convert_reads(options: Options, source: Source, done: Done) -> Reads:
    files = _outputs(done, [options.model_stage], "variables.json", "constants/")
    files |= _outputs(done, COMPILERS, "packed_weights.json") | source.files_in("weights")
    return Reads({}, files, _versions(["numpy"]))


def _verify_reads(options: Options, source: Source, done: Done) -> Reads:
    verify = options.verify
    stages = ["load", options.model_stage, *COMPILERS, "transform", "convert"]
    files = source.files | _outputs(done, stages) | _example_files(verify.examples)
    for index, case in enumerate(verify.cases_in_order):
        files[f"cases/{index}/{case.name}"] = case
    # Asking a back end that needs its own process would bring its library into this one.
    asked = [each for each in _switched_on(options) if not each.needs_own_process]
    settings: dict[str, Any] = {
        "random": options.source.random,
        "aliases": list(options.source.aliases.items()),  # cases and warm-up requests go by them
        "columns": options.source.columns,
        "rtol": verify.rtol,
        "atol": verify.atol,
        "slim": options.of(MYELIN).slim,
        "weights": options.of(MYELIN).weights,  # in the manifest, even where nothing is packed
        "examples": [(e.signature, e.path.suffixes, e.label) for e in verify.examples],
        "tensorflow": str(verify.tensorflow or ""),
        "oracle": _oracle_versions(options, source),
        "runnable": [t for c in asked for t in c.targets(options.of(c)) if c.runs_here(t)],
    }
    if verify.tensorflow:  # it opens the source by these
        settings["source"] = options.source.settings()
    return Reads(settings, files, library_versions(options, source))


def compile_stage(compiler: Compiler[Any]) -> Stage:
    code = (*_COMPILING, f"backends.{compiler.name}")
    return Stage("compile", "compile_cells", partial(_compile_reads, compiler), code, (compiler,))


STAGES: dict[str, Stage] = {
    "load": Stage("load", "load", _load_reads, (*_READING, "stages.load")),
    "quantize": Stage(
        "quantization.stage",
        "quantize",
        _quantize_reads,
        (
            *RUNNING,
            "stages.columns",
            "stages.convert",
            "stages.verification",
            "stages.quantization",
        ),
    ),
    **{name: compile_stage(compiler) for name, compiler in COMPILERS.items()},
    "transform": Stage(
        "transform",
        "transform",
        _transform_reads,
        ("protos", "formats", "specs", "stages.transform"),
    ),
    "convert": Stage(
        "convert", "convert", _convert_reads, (*_READING, "backends", "stages.convert")
    ),
    "verify": Stage(
        "verification.stage",
        "verify",
        _verify_reads,
        (*RUNNING, "stages.columns", "stages.convert", "stages.verification"),
    ),
}
