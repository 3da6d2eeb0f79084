"""Every failure that cellmill reports, each kind with its exit code."""

from __future__ import annotations

from collections.abc import Iterable

from .urls import redacted

__all__ = [
    "CellmillError",
    "ConfigError",
    "FormatError",
    "GateError",
    "InputError",
    "ModelError",
    "SourceNotReadyError",
    "VerificationError",
]


class CellmillError(Exception):
    """The base of all cellmill's errors. Raised directly, it is an internal fault."""

    exit_code = 1

    def __str__(self) -> str:
        return redacted(super().__str__())


class ConfigError(CellmillError):
    """A bad config, flag or argument."""

    exit_code = 2


class InputError(CellmillError, ValueError):
    """Input that a model cannot take: a wrong name, type, size or value."""

    exit_code = 2


class ModelError(CellmillError):
    """A model that is inconsistent or uses something unsupported."""

    exit_code = 3


class FormatError(ModelError, ValueError):
    """A damaged or unsupported file."""


class SourceNotReadyError(CellmillError):
    """A source that is absent, still being written, changing or too old."""

    exit_code = 4


class VerificationError(CellmillError):
    """Compiled code gave another result than the reference."""

    exit_code = 5
    report: object = None  # the verify stage's report, as JSON


class GateError(CellmillError):
    """The gate refused to publish a bundle."""

    exit_code = 5


def listed(heading: str, problems: Iterable[str], most: int | None = None) -> str:
    """One message for several problems, a line each. Those beyond `most` are only counted."""
    lines = list(problems)
    if most is not None and len(lines) > most:
        lines[most:] = [f"and {len(lines) - most:,} more"]
    return "\n  - ".join([heading, *lines])


def printable(text: str) -> str:
    """Escapes control characters, so that a name can neither drive a terminal nor add a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
