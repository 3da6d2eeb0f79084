"""A job: one model's config, resolved against the disk, and fixed for the length of a run."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from ..backends.interface import CompileOptions
from ..backends.table import COMPILERS, XLA
from ..base.digests import remembered_digest, stamp
from ..base.errors import SourceNotReadyError
from ..base.files import json_digest
from ..base.urls import is_url, redacted
from ..formats.case_ranks import case_ranks
from ..frontends.interface import Source
from ..runtime.places import place_of
from ..stages import options as stage_options
from ..stages.catalog import RUNNING, STAGES, code_digest, environment
from .config.extensions import Plugin, Problems, check_plugin, code_of, files_at, find_code
from .config.fields import nearest
from .config.keys import METRICS, TENSOR_METRICS, Config
from .config.reader import RawConfig
from .publish.storage import work_folder
from .publish.versions import Versions
from .sources.copies import Copies
from .sources.follow import Choice, follow

_CASE_SUFFIXES = (".npz", ".conllu")


@dataclass(frozen=True)
class Job:
    """All that one conversion needs to know. `resolve_job` makes it from a config."""

    name: str
    options: stage_options.Options
    source: Source
    source_location: str  # as its owner knows it, with no secret
    originals: dict[Path, str]  # what each folder in the cache is a copy of
    notes: list[str]
    gate: stage_options.GateOptions
    gate_key: str
    user_stages: dict[str, Plugin]
    plugins: dict[str, list[Plugin]]  # users' code that a built-in stage runs
    inputs: dict[Path, str]  # every file from outside the output, with its digest
    output: str
    work: Path
    host: str  # this machine, if no other can see `work`
    publish: bool
    as_of: str  # a dated task's date
    choice: Choice | None  # if the source is the newest of several
    chosen_under: int | None  # the version that was current before it was chosen

    @property
    def stage_names(self) -> list[str]:
        built_in = (name for name in STAGES if name != "quantize" or self.options.quantize)
        return [*built_in, *self.user_stages]

    @cached_property
    def source_digest(self) -> str:
        """A digest of the contents of the model's files.

        A rollback records it, so that converting the same source again does not undo the rollback.
        """
        return json_digest(sorted(self.inputs[path] for path in self.source.files.values()))

    @cached_property
    def digest(self) -> str:
        """A digest of all that decides the result, wherever the source lies.

        It is a parameter of the Luigi tasks, so that Luigi takes equal jobs for the same task.
        """
        settings = dataclasses.asdict(self.options)
        settings["source"] = self.options.source.settings(), self.options.source.columns
        plugins = [*self.user_stages.values(), *(p for ps in self.plugins.values() for p in ps)]
        decisive = {
            "options": settings,
            "source": {name: self.inputs[path] for name, path in self.source.files.items()},
            "inputs": sorted(self.inputs.values()),
            "plugins": [(dataclasses.asdict(plugin.use), plugin.code) for plugin in plugins],
            "environment": environment(self.options, self.source),
            "names": [self.name, *self.user_stages],
            "places": [self.output, self.work, self.host],
            "release": [self.gate_key, self.publish, self.as_of],
        }
        return json_digest(as_json(decisive))

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Stops the run if an input differs, or is written to during the block."""
        before = self._stamps()
        try:
            yield
        except Exception:
            self._stamps(before)  # a half-written file explains any failure better
            raise
        self._stamps(before)

    def _stamps(self, before: Mapping[Path, Any] | None = None) -> dict[Path, Any]:
        stamps = {}
        for path, digest in self.inputs.items():
            with contextlib.suppress(FileNotFoundError):
                if remembered_digest(path) == digest:
                    stamps[path] = stamp(path)[:-1]  # a new hard link is no change
            if path not in stamps or (before and before[path] != stamps[path]):
                raise SourceNotReadyError(
                    f"{path}: changed during the run. Run again when it is finished"
                )
        return stamps


def as_json(value: Any) -> Any:
    """A value as it would be read back from JSON, paths as text."""
    return json.loads(json.dumps(value, default=str))


def resolve_job(raw: RawConfig, *, publish: bool = True, as_of: str = "") -> Job:
    config = raw.check()
    problems: Problems = []
    cases = _case_files(config, problems)
    python = _tensorflow_python(config, problems)
    modules = [
        Plugin(stage_options.PluginUse(name), code_of(module), {})
        for name in config.source.plugins
        if (module := find_code(name, "cellmill.plugins", ("source", "plugins"), problems))
    ]
    transformers = [
        check_plugin(use, "cellmill.transformers", "", ("transform", "transformers", i), problems)
        for i, use in enumerate(config.transform.transformers)
    ]
    user_stages = _user_stages(config, problems)
    copies = Copies()
    gate, gate_code, gate_files = _gate(config, copies, problems)
    quantize = _quantize(config, copies, _examples(gate), cases, problems)
    if not is_url(config.output) and Path(config.output).is_file():
        problems.append((("output",), f"{config.output} is a file; expected a folder"))
    raw.refuse(problems)

    versions = Versions(config.output)
    versions.store.require_atomic()
    current = versions.current()
    source, followed = follow(config.source, case_ranks(cases))
    if current and followed.choice and followed.choice.unfinished:
        _refuse_going_back(followed.choice, versions, current)
    work = work_folder(config.output, config.work)
    assets = source.assets
    if assets and work.resolve().is_relative_to(assets.resolve()):
        problem = f"{work} lies in the model's assets, which all enter the bundle; choose another"
        raw.refuse([(("work" if config.work else "output",), problem)])
    files = [*source.files.values(), *cases, *gate_files.values()]
    for each in quantize.data if quantize else ():
        files += dict(files_at(each.path, "")).values()
    for plugin in [*transformers, *user_stages.values()]:
        files += plugin.files.values()
    try:
        inputs = {path: remembered_digest(path) for path in files}
    except FileNotFoundError as cause:
        raise SourceNotReadyError(f"{cause.filename}: does not exist") from cause
    gate_data = {name: inputs[path] for name, path in gate_files.items()}
    verify = config.verify
    options = stage_options.Options(
        source.options,
        _compile_options(config),
        stage_options.TransformOptions(tuple(plugin.use for plugin in transformers)),
        stage_options.VerifyOptions(cases, verify.rtol, verify.atol, python, _examples(gate)),
        quantize,
    )
    return Job(
        name=config.name,
        options=options,
        source=source,
        source_location=followed.location,
        originals=copies.originals | followed.copies.originals,
        notes=followed.notes,
        gate=gate,
        gate_key=json_digest(as_json([dataclasses.asdict(gate), gate_code, gate_data])),
        user_stages=user_stages,
        plugins={
            "load": modules,
            "quantize": modules,
            "transform": transformers,
            "verify": modules,
        },
        inputs=inputs,
        output=config.output,
        work=work,
        host=os.uname().nodename if is_url(config.output) and not config.work else "",
        publish=publish,
        as_of=as_of,
        choice=followed.choice,
        chosen_under=current,
    )


def _refuse_going_back(choice: Choice, versions: Versions, current: int) -> None:
    """An older export must not replace the current version while a newer one is being written."""
    if choice.is_behind(live := versions.source_of(current)):
        raise SourceNotReadyError(
            f"{choice.folder}/{choice.unfinished[0]}: is unfinished, and {choice.name} is older "
            f"than {live}, which is live. Version {current} stays current. Run again when it is "
            "finished, or use 'cellmill rollback'"
        )


def _compile_options(config: Config) -> dict[str, CompileOptions]:
    """Each compiler's options. One that has no section in the config gets its defaults."""
    sections = {name: dict(getattr(config, name, ())) for name in COMPILERS}
    sections[XLA.name]["model_name"] = config.xla.model_name or config.name
    return {name: COMPILERS[name].options(**section) for name, section in sections.items()}


def _examples(gate: stage_options.GateOptions) -> tuple[stage_options.Examples, ...]:
    scored = [m for m in gate.metrics if m.name in TENSOR_METRICS]
    return tuple(
        dict.fromkeys(stage_options.Examples(m.signature, m.data, m.label) for m in scored)
    )


def _quantize(
    config: Config,
    copies: Copies,
    examples: tuple[stage_options.Examples, ...],
    cases: tuple[Path, ...],
    problems: Problems,
) -> stage_options.QuantizeOptions | None:
    section = config.quantize
    if section.data is False:
        return None
    if section.data is True:
        tagged = [_fetched(copies, m.data) for m in config.gate.metrics if m.name in METRICS]
        paths = [path for path in tagged if path and path.exists()] or list(cases)
        data = examples or tuple(stage_options.Examples(None, path, None) for path in paths)
        problem = (
            "needs real inputs, to tune on and to measure the error. Give an .npz with an array "
            "in/<name> for each input, or a table: --quantize FILE, or quantize.data"
        )
    else:
        path, problem = _fetched(copies, section.data), f"{redacted(section.data)} does not exist"
        label = next((each.label for each in examples if each.label), None)
        data = (stage_options.Examples(None, path, label),) if path and path.exists() else ()
    if not data:
        problems.append((("quantize", "data"), problem))
    return stage_options.QuantizeOptions(data, section.max_error, section.min_agreement)


def _fetched(copies: Copies, location: str) -> Path | None:
    with contextlib.suppress(FileNotFoundError):
        return copies.whole(place_of(location))
    return None


def _case_files(config: Config, problems: Problems) -> tuple[Path, ...]:
    cases: list[Path] = []
    for index, pattern in enumerate(config.verify.cases):
        # The config's own folder may have brackets in its name, and is no part of the pattern.
        home = next(place for place in (pattern, *pattern.parents) if place.exists())
        matches = glob.glob(str(pattern.relative_to(home)), root_dir=home, recursive=True)
        found = []
        for match in [pattern] if pattern == home else sorted(home / name for name in matches):
            found += _cases_in(match) if match.is_dir() else [match]
        if not found:
            problems.append(
                (("verify", "cases", index), f"no .npz or .conllu file matches {pattern}")
            )
        cases += found
    return tuple(dict.fromkeys(cases))


def _cases_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in _CASE_SUFFIXES)


def _tensorflow_python(config: Config, problems: Problems) -> Path | Literal["auto"] | None:
    chosen = config.verify.tensorflow
    if chosen == "auto":
        return "auto"
    if isinstance(chosen, bool):
        return Path(sys.executable) if chosen else None
    python = chosen / "bin" / "python" if chosen.is_dir() else chosen
    if not python.is_file():
        problems.append(
            (("verify", "tensorflow"), f"expected auto, true or a Python, not {python}")
        )
    return python


def _user_stages(config: Config, problems: Problems) -> dict[str, Plugin]:
    stages: dict[str, Plugin] = {}
    for index, use in enumerate(config.stages):
        name = use.name or re.split(r"[.:]", use.use)[-1].lower()
        if name in (*STAGES, *stages):
            problems.append((("stages", index), f"{name!r} is another stage's name; set name"))
        stages[name] = check_plugin(use, "cellmill.stages", "run", ("stages", index), problems)
    return stages


def _gate(
    config: Config, copies: Copies, problems: Problems
) -> tuple[stage_options.GateOptions, list[Any], dict[str, Path]]:
    """The gate's options, the code that it runs, and the files that it reads."""
    code: list[Any] = [code_digest([*RUNNING, "stages.gate"])]
    files: dict[str, Path] = {}
    metrics, checks = [], []
    for index, metric in enumerate(config.gate.metrics):
        at = ("gate", "metrics", index)
        if metric.name not in METRICS:
            advice: Problems = []
            code.append(code_of(find_code(metric.name, "cellmill.metrics", (*at, "name"), advice)))
            if advice and ":" not in metric.name:
                advice = [((*at, "name"), f"unknown metric; {nearest(metric.name, METRICS)}")]
            problems += advice
        data = _fetched(copies, metric.data)
        if data is None or not data.exists():
            problems.append(((*at, "data"), f"{metric.data} does not exist"))
            continue
        files |= dict(files_at(data, f"metrics/{index}"))
        metrics.append(stage_options.MetricOptions(**{**dict(metric), "data": data}))
    for index, use in enumerate(config.gate.checks):
        plugin = check_plugin(use, "cellmill.gates", "check", ("gate", "checks", index), problems)
        code.append(plugin.code)
        files |= {f"checks/{index}/{name}": path for name, path in plugin.files.items()}
        checks.append(plugin.use)
    return stage_options.GateOptions(config.gate.waive, tuple(metrics), tuple(checks)), code, files
