"""The load generator: `load.py PORT CLIENTS COUNT SECONDS PATH BODY`, always to 127.0.0.1.

Each client sends its next request when it has its answer, until COUNT are sent or SECONDS are over.
It prints the number of answers and their seconds, and fails if any is not a 200 or is lost. An
HTTP client library would cost more for each request than the server does.
"""

from __future__ import annotations

import asyncio
import json
import sys
import time
from dataclasses import dataclass
from typing import Any

import httptools
import uvloop


@dataclass
class Work:
    request: bytes
    count: int
    deadline: float = 0
    sent: int = 0


class Client(asyncio.Protocol):
    def __init__(self, work: Work) -> None:
        self._work, self._parser = work, httptools.HttpResponseParser(self)
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: Any) -> None:
        self._write = transport.write

    def send(self) -> None:
        work = self._work
        if work.sent < work.count and time.perf_counter() < work.deadline:
            work.sent += 1
            self._write(work.request)
        else:
            self.done.set_result(None)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) == 200:
            self.send()
        else:
            self.done.set_exception(RuntimeError(f"the server answered {status}"))

    def connection_lost(self, _error: Exception | None) -> None:
        if not self.done.done():
            self.done.set_exception(RuntimeError("the server closed a connection"))


async def main(port: str, clients: str, count: str, seconds: str, path: str, body: str) -> None:
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    work = Work(f"{head}Content-Length: {len(body.encode())}\r\n\r\n{body}".encode(), int(count))
    connect = asyncio.get_running_loop().create_connection
    connected = [
        (await connect(lambda: Client(work), "127.0.0.1", int(port)))[1]
        for _ in range(int(clients))
    ]
    start = time.perf_counter()
    work.deadline = start + float(seconds)
    for client in connected:
        client.send()
    await asyncio.wait_for(asyncio.gather(*(each.done for each in connected)), float(seconds) + 60)
    print(json.dumps([work.sent, time.perf_counter() - start]))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
