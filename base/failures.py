"""Turns any exception into one of cellmill's own, with a message for users and an exit code."""

from __future__ import annotations

import errno

from .errors import CellmillError, ConfigError
from .plugins import blame

# The extra that brings a module. An install of the runtime alone lacks the most.
_EXTRAS = {
    "aiohttp": "http",
    "fsspec": "http",
    "llvmlite": "compile",
    "pyarrow": "tables",
    "s3fs": "s3",
    "scipy": "scipy",
    "tokenizers": "text",
    **dict.fromkeys(("grpc_health", "grpc_reflection"), "serve"),
    **dict.fromkeys(
        ("grpc", "httptools", "orjson", "prometheus_client", "uvicorn", "uvloop"), "serve"
    ),
}
_CONVERTER = [f"cellmill.{folder}" for folder in ("compat", "frontends", "pipeline", "stages")]


def missing_package(module: str) -> str:
    """Says that a module is not installed, and which of cellmill's extras has it."""
    problem = f"this needs the Python module {module!r}, which is not installed"
    extra = _EXTRAS.get(module.partition(".")[0])
    return f"{problem}. Install cellmill's extra: 'cellmill[{extra}]'" if extra else problem


def as_cellmill_error(cause: BaseException) -> CellmillError:
    if isinstance(cause, CellmillError):
        return cause
    if isinstance(cause, ModuleNotFoundError) and cause.name in _CONVERTER:
        return ConfigError("this install has cellmill's runtime alone. For this, install all of it")
    is_full = isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT)
    if not is_full and (blamed := blame(cause)):
        return blamed
    if isinstance(cause, OSError):
        parts = [cause.filename, cause.strerror or cause]
        message = ": ".join(str(part) for part in parts if part)
        if is_full:
            message += ". Free some space, for instance with 'cellmill prune', and run again"
    elif isinstance(cause, ModuleNotFoundError):
        message = missing_package(cause.name or "")
    elif isinstance(cause, MemoryError):
        message = "out of memory"
    else:
        message = f"internal fault: {type(cause).__name__}: {cause}. --debug shows where"
    error = CellmillError(message)
    error.__cause__ = cause
    return error
