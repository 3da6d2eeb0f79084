"""Counts the requests under way, so that overload costs a quick refusal and not memory."""

from __future__ import annotations

from ..config import Settings
from ..errors import RequestError

_LARGEST_REQUESTS_AT_ONCE = 8


class Admission:
    """HTTP and gRPC share one. Only the event loop's thread changes it."""

    def __init__(self, settings: Settings) -> None:
        self.requests = 0
        self._max_requests = settings.max_requests
        self._free_bytes = _LARGEST_REQUESTS_AT_ONCE * settings.max_request_bytes

    def enter(self, size: int) -> None:
        """Admits a request with its first `size` bytes."""
        if self.requests >= self._max_requests or size > self._free_bytes:
            raise self._overloaded()
        self.requests += 1
        self._free_bytes -= size

    def grow(self, size: int) -> None:
        if size > self._free_bytes:
            raise self._overloaded()
        self._free_bytes -= size

    def leave(self, size: int) -> None:
        self.requests -= 1
        self._free_bytes += size

    def _overloaded(self) -> RequestError:
        message = f"The queue is full, with {self.requests:,} requests under way. Try again later"
        return RequestError(message, "UNAVAILABLE")
