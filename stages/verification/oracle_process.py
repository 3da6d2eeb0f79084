"""The process in which a source's own framework runs, and the choice of whether to start it.

Importing a framework takes as long as a small conversion, so the pipeline starts the process with
the first stage. That is why this module imports no heavy library.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ...base.errors import ConfigError
from ...frontends.interface import Source
from ..catalog import installed
from ..options import VerifyOptions

_QUIET = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "CUDA_VISIBLE_DEVICES": "",
    "JAX_PLATFORMS": "cpu",
    "ORT_DISABLE_TELEMETRY": "1",
}


class OracleEndedError(Exception):
    """The process ended without a reply. The text is the end of what it printed."""


class OracleProcess:
    """Runs `oracle_main.py` with a front end's script."""

    def __init__(self, python: Path, script: Path, release: str | None) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # As text, so that neither this folder nor the working one is searched for modules.
        program = Path(__file__).with_name("oracle_main.py").read_text(encoding="utf-8")
        try:
            self._process = subprocess.Popen(
                [python, "-c", program, script, release or ""],
                cwd=os.sep,
                env={**os.environ, **_QUIET},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
            )
        except OSError as error:
            raise ConfigError(
                f"verify.tensorflow: cannot run {python}: {error.strerror}"
            ) from error

    def ask(self, request: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin, protocol=4)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            self._process.wait()
            self._log.seek(0)
            raise OracleEndedError(self._log.read().decode(errors="replace")[-1500:]) from None

    def close(self) -> None:
        self._process.kill()
        with self._log, contextlib.suppress(BrokenPipeError), self._process:
            pass


def why_not_asked(options: VerifyOptions, source: Source) -> str | None:
    """None if the source's framework is to be asked, and otherwise the words for the summary."""
    if source.oracle is None:
        if isinstance(options.tensorflow, Path):
            raise ConfigError(f"verify.tensorflow cannot run {source.title}. Use verify.cases")
        return "not compared with its framework, which cannot be run"
    if isinstance(options.tensorflow, Path):
        return None
    title, versions = source.oracle.title, installed(source.oracle.packages).values()
    if options.tensorflow is None:
        return f"not compared with {title}, as verify.tensorflow is false"
    if not versions:
        return f"not compared with {title}, which is not installed"
    if (release := source.release()) and release not in versions:
        here = " and ".join(versions)
        return f"not compared with {title} {release}, which saved it: this Python has {here}"
    return None


_running: ContextVar[OracleProcess | None] = ContextVar("oracle", default=None)


@contextlib.contextmanager
def oracle_process(options: VerifyOptions, source: Source) -> Iterator[OracleProcess | None]:
    """The process of an enclosing block, or a new one. None if the framework is not asked."""
    if _running.get() or why_not_asked(options, source):
        yield _running.get()
        return
    assert source.oracle
    python = options.tensorflow if isinstance(options.tensorflow, Path) else Path(sys.executable)
    process = OracleProcess(python, source.oracle.script, source.release())
    token = _running.set(process)
    try:
        yield process
    finally:
        _running.reset(token)
        process.close()
