"""Lets one thread end a model's call that another is running, such as a loop that never ends."""

from __future__ import annotations

import ctypes
from contextvars import ContextVar

from ..base.errors import CellmillError


class Cancelled(CellmillError):
    """The call was ended by `Cancellation.cancel`. It changed none of the model's state."""

    def __init__(self, message: str = "the call was cancelled") -> None:
        super().__init__(message)


class Cancellation:
    """Calls made inside `with cancellation:` raise `Cancelled` once `cancel` has been called.

    They look before each iteration of a loop, so a model without loops runs to its end.
    """

    def __init__(self) -> None:
        self.flag = ctypes.c_int64(0)  # native code reads it

    def cancel(self) -> None:
        """Any thread may call this, at any time."""
        self.flag.value = 1

    def __enter__(self) -> Cancellation:
        self._token = CURRENT.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        CURRENT.reset(self._token)


CURRENT: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def stop_if_cancelled() -> None:
    if (current := CURRENT.get()) and current.flag.value:
        raise Cancelled
