"""Converts exports with `cellmill convert`, in a process of its own.

The compilers' memory and faults stay out of the server, which need not even import them.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from ...base.errors import CellmillError, ConfigError, ModelError, SourceNotReadyError
from ...base.files import json_digest
from ...formats.bundles import CURRENT
from ...runtime.remote import cache_root

_COMMAND = [sys.executable, "-P", "-m", f"{__name__.partition('.serving.')[0]}.cli.main"]
_SPARE_VERSIONS = 2
_ONE_AT_A_TIME = threading.Lock()

_log = logging.getLogger(__name__)


class Converter:
    """The exports of one folder share an output in the cache, so a retraining compiles nothing."""

    def __init__(self, location: str, changes: Sequence[str], stopped: threading.Event) -> None:
        self.output = cache_root() / "served" / json_digest([location, *changes])[:32]
        self.changes, self._stopped = changes, stopped
        # Whether the gate's verdict on an export may depend on the one before it.
        self.compares = any("margin" in each or "checks" in each for each in changes)

    def convert(self, export: str, baseline: Path | None) -> Path:
        """The bundle, if the export passes verification, and the gate against an earlier bundle."""
        cache_root().mkdir(mode=0o700, parents=True, exist_ok=True)
        self.output.mkdir(parents=True, exist_ok=True)
        # Signatures may change, as they may in TensorFlow Serving.
        changes = ("xla.components=none", "gate.waive=[signatures]", *self.changes)
        flags = [f"--output={self.output}", "--no-publish", "--json"]
        with self.output.with_suffix(".lock").open("a") as lock:  # servers may share a cache
            fcntl.flock(lock, fcntl.LOCK_EX)
            # The gate compares with the output's current version, which has no other use here.
            (self.output / CURRENT).unlink(missing_ok=True)
            if baseline is not None:
                (self.output / CURRENT).write_text(baseline.name)
            code, out, errors = self._run(
                "convert", export, *flags, *map("--set={}".format, changes)
            )
        try:
            result = json.loads(out.splitlines()[-1])
        except (ValueError, IndexError):
            result = {"error": errors.strip()[-1000:] or f"the conversion ended with {code}"}
        if code == 0 and result.get("bundle"):
            return Path(result["bundle"])
        if code == SourceNotReadyError.exit_code:
            raise SourceNotReadyError(result["error"])
        if code == ConfigError.exit_code:
            raise ConfigError(result["error"])
        # Codes above 1 are verdicts on the model. The others may not come again.
        raise (ModelError if code > 1 else CellmillError)(result["error"])

    def prune(self, in_use: int) -> None:
        """Frees the disk of old conversions. A loaded version works on without its files."""
        code, _, errors = self._run("prune", str(self.output), f"--keep={in_use + _SPARE_VERSIONS}")
        if code and not self._stopped.is_set():
            _log.warning("old conversions were not removed: %s", errors.strip())

    def _run(self, *arguments: str) -> tuple[int, str, str]:
        with (
            _ONE_AT_A_TIME,
            subprocess.Popen(
                [*_COMMAND, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                errors="replace",
                process_group=0,
            ) as child,
        ):
            while True:
                if self._stopped.is_set():
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)  # a killed run leaves its output whole
                with contextlib.suppress(subprocess.TimeoutExpired):
                    out, errors = child.communicate(timeout=0.2)
                    return child.returncode, out, errors
