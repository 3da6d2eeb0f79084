"""The directory that holds a stage's output: its key, whether it is complete, and building it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..base.digests import remembered_digest
from ..base.errors import CellmillError, FormatError
from ..base.files import files_under, json_digest, read_json, write_json
from ..base.options import create
from ..base.plugins import plugin_error
from ..base.registrations import are_registered
from ..stages.catalog import PREVIOUS, REGISTERED_FILE, STAGES, Reads, code_digest
from ..stages.options import PluginUse
from .config.extensions import Plugin
from .job import Job, as_json
from .publish import trimming
from .sources.copies import naming
from .workspace import Workspace

STAGE_FILE = "stage.json"
TRIMMED = "its big files were freed after publishing, and no intact version has them"
_NOT_BUILT = "not built yet"
_NAMES_SHOWN = 3
_NUMBERED = re.compile(r"/\d+$")  # weights/0 and weights/1 are "weights" to a reader


class _KeyUnknown(Exception):
    """A stage reads the output of one that is not complete."""


class _Paths(dict[str, Path]):
    def __missing__(self, name: str) -> Path:
        raise _KeyUnknown(name)


@dataclass(frozen=True)
class StageDirectory:
    """Where a stage's output belongs, whether or not it has been built."""

    name: str
    recipe: dict[str, Any]  # all that goes into the key
    key: str
    path: Path

    def description(self, folder: Path) -> dict[str, Any]:
        """What `stage.json` must hold, given the files in a folder."""
        files = {name: _digest(folder, path) for name, path in files_under(folder).items()}
        files.pop(STAGE_FILE, None)
        return {"key": self.key, **self.recipe, "files": files}

    def trimmed(self) -> dict[str, str]:
        """The digests of the files whose space was freed after publishing, by name."""
        files = files_under(self.path).items()
        return {name: _digest(self.path, p) for name, p in files if trimming.is_trimmed(p)}

    def is_complete(self, *, whole: bool = False) -> bool:
        """Whether later stages' keys may rest on it. With `whole`, whether they can read it too."""
        try:
            if read_json(self.path / STAGE_FILE) != self.description(self.path):
                return False
            if self.ran_other_code():
                return False
            return not self.trimmed() or (not whole and any(trimming.versions_from(self.path)))
        except (FormatError, OSError):
            return False

    def ran_other_code(self) -> bool:
        """Whether it used a registered op, layer or unit that this process has in another form."""
        file = self.path / REGISTERED_FILE
        return self.name in STAGES and file.is_file() and not are_registered(read_json(file))

    def can_be_restored(self) -> bool:
        trimmed = self.trimmed()
        return not trimmed or trimming.find_copies(self.path, trimmed.values()) is not None

    def restore(self) -> bool:
        """Brings back the trimmed files of a complete stage, and says whether it could."""
        trimmed = self.trimmed()
        return not trimmed or trimming.restore(self.path, trimmed)


def _digest(stage: Path, file: Path) -> str:
    """The digest of a stage's file, as it was before any trimming."""
    if trimming.is_trimmed(file):
        with contextlib.suppress(FormatError, KeyError, TypeError):
            return str(read_json(stage / STAGE_FILE)["files"][file.relative_to(stage).as_posix()])
    return remembered_digest(file)


Completed = dict[str, StageDirectory]  # a job's first stages, in order


def _paths(done: Completed) -> _Paths:
    return _Paths({name: stage.path for name, stage in done.items()})


def digest_in(done: Completed, file: Path) -> str:
    """The digest of a file, which may belong to one of these stages."""
    stage = next((each.path for each in done.values() if file.is_relative_to(each.path)), None)
    return _digest(stage, file) if stage else remembered_digest(file)


def read_by(name: str, done: Completed) -> list[str]:
    """The stages whose files a stage may read when it runs."""
    return list(itertools.takewhile(name.__ne__, done)) if name in STAGES else ["verify"]


def _user_stage_reads(plugin: Plugin, done: Completed) -> Reads:
    bundle = files_under(_paths(done)["verify"] / "bundle")
    files = {f"bundle/{file}": path for file, path in bundle.items()} | plugin.files
    # A `Path` option counts by its contents, not by its place.
    named = {file.partition("/")[0] for file in plugin.files}
    options = {key: value for key, value in plugin.use.options.items() if key not in named}
    return Reads({"use": plugin.use.use, **options}, files, {})


def directory_of(job: Job, name: str, done: Completed) -> StageDirectory:
    """Where a stage belongs. The stages that it reads must be in `done`."""
    plugins = job.plugins.get(name, [])
    code: list[Any] = [plugin.code for plugin in plugins]
    if name in STAGES:
        reads = STAGES[name].reads(job.options, job.source, _paths(done))
        code.append(code_digest(STAGES[name].code))
    else:
        reads = _user_stage_reads(job.user_stages[name], done)
        code.append(job.user_stages[name].code)
    files = dict(reads.files)
    for index, plugin in enumerate(plugins):
        files |= {f"plugins/{index}/{file}": path for file, path in plugin.files.items()}
    recipe = {
        "stage": name,
        "code": json_digest(code),
        "libraries": reads.libraries,
        "options": as_json(reads.options),
        "inputs": {file: job.inputs.get(p) or digest_in(done, p) for file, p in files.items()},
    }
    # The order of options can matter: the first alias that matches wins.
    key = json_digest([recipe, json.dumps(recipe["options"])])
    return StageDirectory(name, recipe, key, Workspace(job.work).stages / name / key)


def completed(job: Job, through: str | None = None) -> Completed:
    """The stages that are complete now, up to the first that is not, or else to `through`."""
    done: Completed = {}
    for name in job.stage_names:
        if through in done or not (stage := directory_of(job, name, done)).is_complete():
            break
        done[name] = stage
    return done


def build(job: Job, stage: StageDirectory, done: Completed) -> None:
    """Runs a stage. If another process finishes the same one first, its result stands.

    Nothing is synced: a stage's files are checked at each use, so a power cut only costs a rerun.
    """
    workspace = Workspace(job.work)
    with workspace.scratch("stage") as scratch:
        out = scratch / stage.name
        out.mkdir()
        _run(job, stage.name, done, out)
        write_json(out / STAGE_FILE, stage.description(out))
        with workspace.locked():
            if not stage.is_complete(whole=True):
                workspace.discard(stage.path)
                stage.path.parent.mkdir(parents=True, exist_ok=True)
                out.replace(stage.path)


def _run(job: Job, name: str, done: Completed, out: Path) -> None:
    with naming(job.originals), job.unchanged():
        if name in STAGES:
            last = _built_last(Workspace(job.work).stages / name)
            paths = {**_paths(done), **({PREVIOUS: last} if last else {})}
            STAGES[name].run(job.options, job.source, paths, out)
        else:
            _run_user_stage(job.user_stages[name].use, done["verify"].path / "bundle", out)


def notes_of(job: Job, done: Completed) -> list[str]:
    """What finding the source and running these stages had to tell the user."""
    files = [stage.path / "notes.json" for name, stage in done.items() if name in STAGES]
    notes = [*job.notes, *(note for file in files if file.is_file() for note in read_json(file))]
    return notes + [
        f"the stage {name} ({plugin.use.use}) wrote no file"
        for name, plugin in job.user_stages.items()
        if name in done and files_under(done[name].path).keys() == {STAGE_FILE}
    ]


def plan(
    job: Job, done: Completed, scratch: Path
) -> Iterator[tuple[str, StageDirectory | None, str | None]]:
    """Each stage, its directory if its key can be known yet, and why it would run if so.

    It fills `done`. Load compiles nothing and decides the compilers' keys, so it is tried out in
    `scratch`.
    """
    for name in job.stage_names:
        try:
            stage = directory_of(job, name, done)
        except _KeyUnknown as awaited:
            is_new = not any((Workspace(job.work).stages / name).glob("*"))
            yield name, None, _NOT_BUILT if is_new else f"if {awaited} gives it new input"
            continue
        is_complete = stage.is_complete()
        if is_complete:
            done[name] = stage
        elif name == "load":
            _run(job, name, done, scratch)
            done[name] = dataclasses.replace(stage, path=scratch)
        yield name, stage, None if is_complete else why_it_runs(stage)


def _run_user_stage(use: PluginUse, bundle: Path, out: Path) -> None:
    try:
        create(use.use, "cellmill.stages", use.options).run(bundle, out)
    except (CellmillError, OSError):
        raise  # an OSError may be a full disk, and is told apart later
    except Exception as cause:
        raise plugin_error(use.use, cause) from cause
    if (out / STAGE_FILE).exists():
        raise CellmillError(f"the stage {use.use} wrote {STAGE_FILE}; that name is cellmill's")


def _built_last(folder: Path) -> Path | None:
    """The newest of the directories of one stage."""
    with contextlib.suppress(ValueError, FileNotFoundError):
        return max(folder.glob(f"*/{STAGE_FILE}"), key=lambda p: p.stat().st_mtime_ns).parent
    return None


def why_it_runs(stage: StageDirectory) -> str:
    """How a stage differs from the one of its name that was built last."""
    if stage.path.exists():
        with contextlib.suppress(FormatError, AttributeError):
            if stage.ran_other_code():
                return "a registered op, layer or unit changed"
        return TRIMMED if stage.trimmed() else "its directory is damaged"
    with contextlib.suppress(FormatError, KeyError, TypeError):
        last = read_json((_built_last(stage.path.parent) or stage.path) / STAGE_FILE)
        reasons = ["code changed"] if last["code"] != stage.recipe["code"] else []
        for part in ("options", "libraries", "inputs"):
            old, new = last[part], stage.recipe[part]
            keys = (key for key in new | old if old.get(key) != new.get(key))
            if changed := list(dict.fromkeys(_NUMBERED.sub("", key) for key in keys)):
                more = len(changed) - _NAMES_SHOWN
                names = ", ".join(changed[:_NAMES_SHOWN]) + (f" and {more} more" * (more > 0))
                reasons.append(f"{part} changed: {names}")
        if reasons:
            return "; ".join(reasons)
    return _NOT_BUILT
