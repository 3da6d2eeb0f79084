"""What Luigi shows of a conversion: its parameters, how it ended, and the exit code."""

# Luigi's functions have no annotations.
# mypy: disable-error-code="no-untyped-call, untyped-decorator, call-arg"

from __future__ import annotations

import atexit
import itertools
import json
import logging
import multiprocessing
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, ClassVar

import luigi

from ...base.errors import CellmillError, printable_lines
from ...base.files import json_digest
from ...base.urls import redacted
from ..result import Result, summary

_FAILURE_CODES = ("task_failed", "missing_data", "scheduling_error", "not_run", "already_running")
_PROGRAM = Path(sys.argv[0] if sys.argv else "")
_IS_LUIGI = _PROGRAM.stem == "luigi" or _PROGRAM.parts[-2:] == ("luigi", "__main__.py")

_log = logging.getLogger("luigi-interface")
_announced: set[tuple[str, str | None]] = set()
# The luigi command's forked workers append their results to this, and it prints them as it exits.
_endings = None
if _IS_LUIGI and multiprocessing.current_process().name == "MainProcess":
    _endings = tempfile.TemporaryFile("ab+", buffering=0)  # noqa: SIM115


class Overrides(luigi.ListParameter):
    """Texts that may hold a URL's secret. Luigi logs parameters, and its scheduler stores them."""

    _hidden: ClassVar[dict[str, str]] = {}

    def serialize(self, texts: Any) -> Any:
        shown = [x if redacted(x) == x else f"{redacted(x)} {json_digest(x)[:8]}" for x in texts]
        self._hidden.update(zip(shown, texts, strict=True))
        return super().serialize(shown)

    def parse(self, text: str) -> Any:
        return tuple(self._hidden.get(each, each) for each in super().parse(text))


def set_exit_codes(family_pattern: str) -> None:
    """Makes the luigi command exit 1 on failure, and not 0, if it was asked for such a task."""
    if _IS_LUIGI and any(
        re.fullmatch(family_pattern, word) and before not in ("--of", "--module")
        for before, word in itertools.pairwise(sys.argv)
    ):
        config = luigi.configuration.get_config()
        for code in _FAILURE_CODES:
            if not config.has_option("retcode", code):
                config.set("retcode", code, "1")


def announce(result: Result) -> None:
    """Tells how a conversion ended: after the luigi command's own summary, or else in its log."""
    if _endings:
        _endings.write(json.dumps(result).encode() + b"\n")
    elif result["error"]:
        _log.error("%s", _text(result))
    elif _is_news(result):
        _log.info("%s", _text(result))


def _is_news(result: Result) -> bool:
    """Luigi looks at a finished task again, which is no second ending."""
    is_new = (key := (result["name"], result["error"] or result["bundle"])) not in _announced
    _announced.add(key)
    return is_new


def _text(result: Result) -> str:
    error = [f"error: {printable_lines(result['error'])}"] if result["error"] else []
    return "\n".join([*summary(result), *error])


@atexit.register
def _print_endings() -> None:
    if _endings:
        _endings.seek(0)
        for result in filter(_is_news, map(json.loads, _endings.read().splitlines())):
            print(_text(result), file=sys.stderr)


def _drop_traceback(record: logging.LogRecord) -> bool:
    """A refusal is no crash, and `announce` gives its message."""
    if record.exc_info and isinstance(record.exc_info[1], CellmillError):
        record.exc_info = None
    return True


_log.addFilter(_drop_traceback)
