"""Turns any exception into one of cellmill's own, with a message for users and an exit code."""

from __future__ import annotations

import errno

from .errors import CellmillError
from .plugins import blame


def as_cellmill_error(cause: BaseException) -> CellmillError:
    if isinstance(cause, CellmillError):
        return cause
    is_full = isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT)
    if not is_full and (blamed := blame(cause)):
        return blamed
    if isinstance(cause, OSError):
        parts = [cause.filename, cause.strerror or cause]
        message = ": ".join(str(part) for part in parts if part)
        if is_full:
            message += ". Free some space, for instance with 'cellmill prune', and run again"
    elif isinstance(cause, ModuleNotFoundError):
        message = f"this needs the Python module {cause.name!r}, which is not installed"
    elif isinstance(cause, MemoryError):
        message = "out of memory"
    else:
        message = f"internal fault: {type(cause).__name__}: {cause}. --debug shows where"
    error = CellmillError(message)
    error.__cause__ = cause
    return error
