"""What each step of a run did, for a run that spans several processes, any of which may die."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..base import errors
from ..base.errors import CellmillError
from ..base.failures import as_cellmill_error
from ..base.isolation import ProcessDied
from ..base.plugins import PluginError
from .progress import showing_progress
from .result import Result
from .workspace import Workspace

_ENDING, _STEP = ".ending", ".step"  # no stage's name starts with a dot

Ending = tuple[Result, CellmillError | None]


class Journal:
    """A scratch folder of small JSON files. It also tells `prune` that a conversion is running."""

    def __init__(self, model: str) -> None:
        self._model = model
        self.folder: Path | None = None
        self._ending: Ending | None = None

    def open(self, workspace: Workspace) -> None:
        workspace.sweep()
        self.folder, self._ending = workspace.hold("run"), None

    def write(self, name: str, value: Any) -> None:
        if self.folder:
            (self.folder / name).write_text(json.dumps(value))

    def read(self, name: str) -> Any:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return self.folder and json.loads((self.folder / name).read_bytes())
        return None

    def ending(self) -> Ending | None:
        """How the run ended, in whichever process of this worker."""
        if self._ending is None and (written := self.read(_ENDING)):
            result, kind = written
            return result, getattr(errors, kind)(result["error"]) if kind else None
        return self._ending

    def close(self, result: Result, error: CellmillError | None) -> None:
        self._ending = result, error
        kinds = (kind.__name__ for kind in type(error).__mro__ if kind in vars(errors).values())
        with contextlib.suppress(OSError):
            self.write(_ENDING, [result, next(kinds, None)])

    def located(self, error: CellmillError) -> CellmillError:
        """Adds the model and the step under way to an error that cannot know them."""
        step = self.read(_STEP)
        error.args = (f"{self._model}: {f'in {step}, ' if step else ''}{error}",)
        return error

    @contextlib.contextmanager
    def step(self, title: str) -> Iterator[None]:
        self.write(_STEP, title)
        try:
            with showing_progress(self._model, f"in {title}"):
                yield
        except (Exception, SystemExit) as cause:  # a plug-in's `exit(0)` is no success
            error = as_cellmill_error(cause)
            if isinstance(error, PluginError | ProcessDied):
                self.located(error)
            raise error from error.__cause__
        with contextlib.suppress(OSError):
            self.write(_STEP, None)
