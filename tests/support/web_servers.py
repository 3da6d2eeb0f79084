"""A web server and a proxy, both on loopback in this process, which fail as a test tells them."""

import contextlib
import http.client
import http.server
import threading
from dataclasses import dataclass, field

HANG_UP = "hang up"  # a reply: the connection closes with no answer


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


def s3_error(status, code):
    return Reply(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())


class Server(http.server.ThreadingHTTPServer):
    """Answers with `answer(request)`, unless `fault(request)` gives a reply first."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.answer = f"http://127.0.0.1:{self.server_port}", answer
        self.reset()

    def reset(self):
        self.fault, self.requests = lambda request: None, []

    def fail(self, times, is_chosen, reply):
        """Gives the next few chosen requests a reply, or the result of calling it."""
        self.faults_left = times

        def fault(request):
            if self.faults_left and is_chosen(request):
                self.faults_left -= 1
                return reply(request) if callable(reply) else reply
            return None

        self.fault = fault

    def handle_error(self, request, client_address):
        """Clients that are killed or give up are part of the tests."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        size = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, dict(self.headers), self.rfile.read(size))
        self.server.requests.append(request)
        is_whole = len(request.body) == size
        reply = self.server.fault(request) or self.server.answer(request) if is_whole else HANG_UP
        self.close_connection = True
        if reply == HANG_UP:
            return
        self.send_response_only(reply.status)
        headers = {"Content-Length": len(reply.body), **reply.headers, "Connection": "close"}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


def passing_to(url):
    """A proxy's answer. It passes on one request at a time: moto's conditions are not atomic."""
    one_at_a_time = threading.Lock()

    def answer(request):
        headers = {name: value for name, value in request.headers.items() if name != "Expect"}
        connection = http.client.HTTPConnection(url.removeprefix("http://"))
        with one_at_a_time, contextlib.closing(connection):
            connection.request(request.method, request.path, request.body, headers)
            response = connection.getresponse()
            kept = {n: v for n, v in response.getheaders() if n.lower() != "transfer-encoding"}
            return Reply(response.status, response.read(), kept)

    return answer


@contextlib.contextmanager
def serving(answer):
    with Server(answer) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
