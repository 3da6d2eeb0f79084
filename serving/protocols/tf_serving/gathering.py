"""Answers small row-form `:predict` requests that were read together as if they were one.

For a small model, going from JSON to arrays and back costs more than the model does, and hardly
more for many rows than for one. This is only a short cut. Whatever is unusual or wrong is handed
back, and takes the general path alone.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections import defaultdict
from typing import Any, TypeAlias

import orjson

from ....base.errors import InputError
from ...calls.endpoint import Endpoint
from ...errors import RequestError
from ...models.servable import Servable
from . import inputs, outputs

Answer: TypeAlias = "asyncio.Future[bytes | None]"

MAX_BODY_BYTES = 16 << 10
# After several rounds in which nothing was joined, some requests are not even offered.
_VAIN_ROUNDS = 4
_SKIPPED_REQUESTS = 32


class Gatherer:
    def __init__(self) -> None:
        self.skips = self._vain_rounds = 0
        self._loop = asyncio.get_running_loop()
        self._offered: dict[Servable, list[tuple[bytes, Answer]]] = defaultdict(list)
        self._tasks: set[asyncio.Task[None]] = set()

    def offer(self, servable: Servable, body: bytes) -> Answer:
        """The future gives the response's body, or None if the request is handed back."""
        if not self._offered:
            self._loop.call_soon(self._gather)
        answer = self._loop.create_future()
        self._offered[servable].append((body, answer))
        return answer

    def _gather(self) -> None:
        offered, self._offered = self._offered, defaultdict(list)
        self._vain_rounds += 1
        if self._vain_rounds > _VAIN_ROUNDS:
            self.skips = _SKIPPED_REQUESTS
        for servable, requests in offered.items():
            if not requests[1:]:
                _hand_back([requests[0][1]])
                continue
            task = self._loop.create_task(self._answer_all(servable, requests))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _answer_all(self, servable: Servable, requests: list[tuple[bytes, Answer]]) -> None:
        try:
            with contextlib.suppress(RequestError, InputError):
                await self._answer(*self._join(servable, requests))
        finally:
            _hand_back([answer for _, answer in requests if not answer.done()])

    def _join(
        self, servable: Servable, requests: list[tuple[bytes, Answer]]
    ) -> tuple[Endpoint, list[Any], list[int], list[Answer]]:
        """The rows of the requests that are like the first, with where each request's end."""
        endpoint, signature = None, None
        rows: list[Any] = []
        ends, joined, others = [], [], []
        for body, answer in requests:
            try:
                document = orjson.loads(body)
                own, name = document["instances"], document.get("signature_name", "")
            except (ValueError, TypeError, KeyError):
                others.append(answer)
                continue
            if endpoint is None and type(name) is str:
                endpoint, signature = servable.endpoint(name), name
                if not endpoint.max_joined_rows:
                    break
            if (
                endpoint is not None
                and name == signature
                and type(own) is list
                and 0 < len(own) <= endpoint.max_joined_rows - len(rows)
                and "inputs" not in document
            ):
                rows += own
                ends.append(len(rows))
                joined.append(answer)
            else:
                others.append(answer)
        if endpoint is None or not joined[1:]:
            raise RequestError("nothing to join")
        _hand_back(others)
        return endpoint, rows, ends, joined

    async def _answer(
        self, endpoint: Endpoint, rows: list[Any], ends: list[int], answers: list[Answer]
    ) -> None:
        arrays = inputs.predict_inputs({"instances": rows}, endpoint)
        self.skips = self._vain_rounds = 0
        results = await endpoint.lane.run(arrays, len(answers))
        for answer, body in zip(answers, outputs.split_predictions(results, ends), strict=True):
            if not answer.done():
                answer.set_result(body)


def _hand_back(answers: list[Answer]) -> None:
    for answer in answers:
        if not answer.done():
            answer.set_result(None)
