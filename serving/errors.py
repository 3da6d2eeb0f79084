"""Why a request was not answered, in the terms of both HTTP and gRPC."""

from __future__ import annotations

import logging

from ..backends.cancellation import Cancelled
from ..base.errors import InputError

# For each of gRPC's status codes, the HTTP status that TensorFlow Serving gives it.
_HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "UNAUTHENTICATED": 401,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 429,
    "INTERNAL": 500,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
# Messages quote the request, and gRPC sends them in a header, of which clients take 8 KiB. It
# writes a byte outside ASCII as three.
_MAX_MESSAGE_BYTES = 2000
_MAX_ITEMS = 100_000

_log = logging.getLogger(__name__)


class RequestError(Exception):
    """An error for the client. `code` names one of gRPC's status codes."""

    def __init__(self, message: str, code: str = "INVALID_ARGUMENT", http_status: int = 0) -> None:
        data = message[:_MAX_MESSAGE_BYTES].encode(errors="replace")[:_MAX_MESSAGE_BYTES]
        super().__init__(data.decode(errors="ignore"))
        self.code = code
        self.http_status = http_status or _HTTP_STATUS[code]


def too_large(what: str, limit: int, flag: str = "--max_request_bytes") -> RequestError:
    message = f"{what} is over the limit of {limit:,} bytes, which {flag} sets"
    return RequestError(message, "RESOURCE_EXHAUSTED", 413)


def reply_too_large(limit: int, what: str = "The reply") -> RequestError:
    return too_large(what, limit, "--max_reply_bytes")


def too_slow(what: str) -> RequestError:
    message = f"{what} took longer than --rest_api_timeout_in_ms allows"
    return RequestError(message, "DEADLINE_EXCEEDED")


def check_count(items: int) -> None:
    """For examples, sentences and texts, of which each is an object in memory."""
    if not items:
        raise RequestError("Input is empty.")
    if items > _MAX_ITEMS:
        message = f"The request has {items:,} examples, and the limit is {_MAX_ITEMS:,}"
        raise RequestError(message, "RESOURCE_EXHAUSTED", 413)


def as_refusal(cause: Exception) -> RequestError:
    """What the client is told. The details of the server's own faults go only to the log."""
    if isinstance(cause, RequestError):
        return cause
    if isinstance(cause, InputError):
        return RequestError(str(cause))
    if isinstance(cause, Cancelled):
        return too_slow("The call")
    if isinstance(cause, MemoryError):
        return RequestError(
            "The request needs more memory than the server has", "RESOURCE_EXHAUSTED"
        )
    _log.error("a request failed", exc_info=cause)
    return RequestError(
        f"Internal fault ({type(cause).__name__}): see the server's log", "INTERNAL"
    )
