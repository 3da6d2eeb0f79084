"""Calls between the supervisor and a worker, in both directions and several at a time."""

from __future__ import annotations

import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from multiprocessing.connection import Connection
from typing import Any

from ...base.errors import CellmillError
from ...base.failures import as_cellmill_error

_log = logging.getLogger(__name__)


class Gone(CellmillError):
    """The process at the other end has ended."""


class Channel:
    def __init__(
        self,
        connection: Connection,
        functions: Mapping[str, Callable[..., object]],
        on_end: Callable[[], object],
    ) -> None:
        """The other end may call `functions`, each time on a new thread."""
        self._connection, self._functions, self._on_end = connection, functions, on_end
        self._pending: dict[int, Future[Any]] = {}
        self._numbers, self._lock = itertools.count(), threading.Lock()
        threading.Thread(target=self._read, daemon=True).start()

    def ask(self, function: str, *arguments: object) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._pending[number := next(self._numbers)] = future
        if not self._send(number, function, arguments):
            self._settle(number, Gone("a worker has ended"))
        return future

    def _send(self, *message: object) -> bool:
        with self._lock, contextlib.suppress(OSError):
            self._connection.send(message)
            return True
        return False

    def _read(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                number, function, content = self._connection.recv()
                if function is None:
                    self._settle(number, content)
                else:
                    call = number, function, content
                    threading.Thread(target=self._answer, args=call, daemon=True).start()
        with self._lock:
            self._connection.close()
        for number in list(self._pending):
            self._settle(number, Gone("a worker has ended"))
        self._on_end()

    def _answer(self, number: int, function: str, arguments: tuple[object, ...]) -> None:
        try:
            result = self._functions[function](*arguments)
        except Exception as cause:
            _log.debug("", exc_info=True)
            result = as_cellmill_error(cause)
        self._send(number, None, result)

    def _settle(self, number: int, result: object) -> None:
        if future := self._pending.pop(number, None):
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
