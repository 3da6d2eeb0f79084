"""The server's log: a time on every line, as text or as JSON, and no secret of a URL."""

from __future__ import annotations

import datetime
import json
import logging
import traceback

from ..base.errors import printable
from ..base.urls import redacted


class _Formatter(logging.Formatter):
    """A record's `fields`, if it has them, become keys of the JSON or `key=value` in the text."""

    def __init__(self, as_json: bool, worker: int | None) -> None:
        super().__init__()
        self._as_json, self._worker = as_json, {} if worker is None else {"worker": worker}

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        time, level = moment.isoformat(timespec="milliseconds"), record.levelname.lower()
        message, fields = record.getMessage(), {**getattr(record, "fields", {}), **self._worker}
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's message may quote a request, so only --debug shows it.
            is_debug = logging.getLogger("cellmill").isEnabledFor(logging.DEBUG)
            stack = "".join(traceback.format_tb(error.__traceback__))
            message += f"\nTraceback:\n{stack}{repr(error) if is_debug else type(error).__name__}"
        message = redacted(message.strip())
        if self._as_json:
            return json.dumps({"time": time, "level": level, "message": message, **fields})
        tail = "".join(f" {key}={value}" for key, value in fields.items() if value != "")
        return "\n".join(printable(f"{time} {level}: {line}{tail}") for line in message.split("\n"))


def start_log(log_format: str, worker: int | None = None) -> None:
    """Sends this process's log, with its libraries' and Python's warnings, to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(log_format == "json", worker))
    logging.getLogger("cellmill").handlers.clear()
    logging.getLogger().handlers = [handler]
    logging.captureWarnings(True)
