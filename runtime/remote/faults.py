"""Tells what a storage client's exception means: absent, taken, forbidden or unavailable.

The exception's own type does not say. fsspec reports every HTTP failure as a missing file, and s3fs
gives some replies of S3 a type and others none. The server's status is in the chain of causes.
"""

from __future__ import annotations

import errno
import socket
from collections.abc import Iterator
from typing import Any

from ...base.urls import redacted

UNAVAILABLE = errno.EAGAIN  # the one kind that is worth another try

_BY_STATUS = {
    **dict.fromkeys((404, 410), errno.ENOENT),
    **dict.fromkeys((401, 403, 407), errno.EACCES),
    **dict.fromkeys((408, 429, 500, 502, 503, 504), UNAVAILABLE),
    409: UNAVAILABLE,  # two writes met, and neither need have won
    412: errno.EEXIST,  # the only condition that cellmill sets is "if absent"
}
# By name, since botocore and aiohttp may not be installed. The first that matches decides.
_BY_CLASS = {
    "SSLError": errno.EIO,
    "FileNotFoundError": errno.ENOENT,
    "NotADirectoryError": errno.ENOENT,
    "FileExistsError": errno.EEXIST,
    "PermissionError": errno.EACCES,
    "NoCredentialsError": errno.EACCES,
    "TimeoutError": UNAVAILABLE,
    "ConnectionError": UNAVAILABLE,
    "ClientConnectionError": UNAVAILABLE,
    "ClientPayloadError": UNAVAILABLE,
    "HTTPClientError": UNAVAILABLE,
    "IncompleteReadError": UNAVAILABLE,
    socket.gaierror.__name__: UNAVAILABLE,
}
_TEXTS = {
    errno.ENOENT: "does not exist",
    errno.EEXIST: "exists already",
    errno.EACCES: "access is forbidden ({}). Check the credentials and what they may do",
    UNAVAILABLE: "is unavailable ({}). Run again later",
    errno.EIO: "cannot be used ({})",
}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _reply(error: Any) -> tuple[Any, str]:
    """The HTTP status that an exception carries, if any, and the server's word for it."""
    if isinstance(response := getattr(error, "response", None), dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status, response.get("Error", {}).get("Code", "")
    return getattr(error, "status", None), getattr(error, "message", "")


def _meaning(error: BaseException) -> tuple[int, str]:
    chain = list(_causes(error))
    for status, word in map(_reply, chain):
        if isinstance(status, int) and status >= 400:
            # S3 gives these two the status of a bad request.
            by_word = {"RequestTimeout": UNAVAILABLE, "ExpiredToken": errno.EACCES}
            kind = by_word.get(word) or _BY_STATUS.get(status, errno.EIO)
            return kind, f"HTTP {status} {'' if word == str(status) else word}".strip()
    # What fsspec calls a missing file is one only if nothing else went wrong first.
    if isinstance(error, FileNotFoundError) and len(chain) > 1:
        del chain[0]
    names = {kind.__name__ for each in chain for kind in type(each).__mro__}
    kind = next((kind for name, kind in _BY_CLASS.items() if name in names), errno.EIO)
    return kind, str(chain[0]) or type(chain[0]).__name__


def as_os_error(error: Exception, url: str) -> OSError:
    """The error as the subclass of OSError that a local file would give, naming the URL."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return OSError(error.errno, error.strerror, error.filename)  # this machine's disk
    kind, detail = _meaning(error)
    return OSError(kind, _TEXTS[kind].format(redacted(detail)), url)
