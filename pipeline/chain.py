"""A job's stage directories: their keys, whether they are complete, and how they are built."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..base.atomic import move
from ..base.digests import folder_digests, remembered_digest
from ..base.errors import CellmillError, FormatError
from ..base.files import files_under, json_digest, read_json, sync_tree, write_json
from ..base.options import create
from ..stages.catalog import STAGES, Reads, code_digest
from ..stages.options import PluginUse
from .job import Job, as_json
from .sources.follow import naming
from .workspace import Workspace

STAGE_FILE = "stage.json"
_NOT_BUILT = "not built yet"
_NAMES_SHOWN = 3
_NUMBERED = re.compile(r"/\d+$")  # weights/0 and weights/1 are "weights" to a reader


class _KeyUnknown(Exception):
    """A stage reads the output of one that is not complete."""


class _Done(dict[str, Path]):
    def __missing__(self, name: str) -> Path:
        raise _KeyUnknown(name)


@dataclass(frozen=True)
class StageDirectory:
    name: str
    recipe: dict[str, Any]  # all that goes into the key
    key: str
    path: Path

    def description(self, folder: Path) -> dict[str, Any]:
        """What `stage.json` must hold, given the files in a folder."""
        files = folder_digests(folder)
        files.pop(STAGE_FILE, None)
        return {"key": self.key, **self.recipe, "files": files}

    def is_complete(self) -> bool:
        try:
            return bool(read_json(self.path / STAGE_FILE) == self.description(self.path))
        except (FormatError, OSError):
            return False


class Chain:
    """One look at the disk: what was found complete is not checked again by this object."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.workspace = Workspace(job.work)
        self.done: dict[str, StageDirectory] = {}

    def _paths(self) -> _Done:
        return _Done({name: stage.path for name, stage in self.done.items()})

    def _reads(self, name: str) -> Reads:
        job, done = self.job, self._paths()
        if name in STAGES:
            return STAGES[name].reads(job.options, job.source, done)
        plugin = job.user_stages[name]
        bundle = files_under(done["verify"] / "bundle")
        files = {f"bundle/{file}": path for file, path in bundle.items()} | plugin.files
        # A `Path` option counts by its contents, not by its place.
        named = {file.partition("/")[0] for file in plugin.files}
        options = {key: value for key, value in plugin.use.options.items() if key not in named}
        return Reads({"use": plugin.use.use, **options}, files, {})

    def directory(self, name: str) -> StageDirectory:
        """Where a stage belongs. The stages that it reads must have been found complete."""
        reads, plugins = self._reads(name), self.job.plugins.get(name, [])
        files = dict(reads.files)
        for index, plugin in enumerate(plugins):
            files |= {f"plugins/{index}/{file}": path for file, path in plugin.files.items()}
        known = self.job.inputs
        code = code_digest(STAGES[name].code) if name in STAGES else self.job.user_stages[name].code
        recipe = {
            "stage": name,
            "code": json_digest([code, *(plugin.code for plugin in plugins)]),
            "libraries": reads.libraries,
            "options": as_json(reads.options),
            "inputs": {
                file: known.get(path) or remembered_digest(path) for file, path in files.items()
            },
        }
        # The order of options can matter: the first alias that matches wins.
        key = json_digest([recipe, json.dumps(recipe["options"])])
        return StageDirectory(name, recipe, key, self.workspace.stages / name / key)

    def is_complete(self, through: str | None = None) -> bool:
        """Whether a stage is complete, and all before it. The default is the last."""
        for name in self.job.stage_names:
            if name not in self.done:
                stage = self.directory(name)
                if not stage.is_complete():
                    return False
                self.done[name] = stage
            if name == through:
                break
        return True

    def build(self, stage: StageDirectory) -> None:
        """Runs a stage whose inputs are complete. If a rival finishes first, its result stands."""
        name = stage.name
        with self.workspace.scratch("stage") as scratch:
            out = scratch / name
            out.mkdir()
            self._run(name, out)
            write_json(out / STAGE_FILE, stage.description(out))
            sync_tree(out)
            with self.workspace.locked():
                if not stage.is_complete():
                    self.workspace.discard(stage.path)
                    move(out, stage.path)
        self.done[name] = stage

    def _run(self, name: str, out: Path) -> None:
        job = self.job
        with naming(job.originals), job.unchanged():
            if name in STAGES:
                STAGES[name].run(job.options, job.source, self._paths(), out)
            else:
                _run_user_stage(job.user_stages[name].use, self.done["verify"].path / "bundle", out)

    def notes(self) -> list[str]:
        files = [stage.path / "notes.json" for name, stage in self.done.items() if name in STAGES]
        return [*self.job.notes, *(n for file in files if file.is_file() for n in read_json(file))]

    def plan(self, scratch: Path) -> Iterator[tuple[str, StageDirectory | None, str | None]]:
        """Each stage, its directory if its key can be known yet, and why it would run if so.

        Load compiles nothing and decides the compilers' keys, so it is tried out in `scratch`.
        """
        for name in self.job.stage_names:
            try:
                stage = self.directory(name)
            except _KeyUnknown as awaited:
                is_new = not any((self.workspace.stages / name).glob("*"))
                yield name, None, _NOT_BUILT if is_new else f"if {awaited} gives it new input"
                continue
            is_complete = stage.is_complete()
            if is_complete:
                self.done[name] = stage
            elif name == "load":
                self._run(name, scratch)
                self.done[name] = dataclasses.replace(stage, path=scratch)
            yield name, stage, None if is_complete else why_it_runs(stage)


def _run_user_stage(use: PluginUse, bundle: Path, out: Path) -> None:
    try:
        create(use.use, "cellmill.stages", use.options).run(bundle, out)
    except (CellmillError, OSError):
        raise
    except Exception as cause:
        problem = f"{type(cause).__name__}: {cause}. --debug shows where"
        raise CellmillError(f"the stage {use.use} failed: {problem}") from cause
    if (out / STAGE_FILE).exists():
        raise CellmillError(f"the stage {use.use} wrote {STAGE_FILE}; that name is cellmill's")


def why_it_runs(stage: StageDirectory) -> str:
    """How a stage differs from the one of its name that was built last."""
    if stage.path.exists():
        return "its directory is damaged"
    others = sorted(stage.path.parent.glob(f"*/{STAGE_FILE}"), key=lambda p: p.stat().st_mtime_ns)
    with contextlib.suppress(IndexError, FormatError, KeyError, TypeError):
        last = read_json(others[-1])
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
