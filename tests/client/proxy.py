"""A real HTTP proxy on loopback, which shows what crosses the wire and can lose or replace it."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Drop(Exception):
    """Raised by a hook to close the connection without an answer."""


@dataclass
class Exchange:
    method: str
    path: str
    headers: dict
    body: bytes = field(repr=False)
    port: int = 0
    """The caller's, which tells its connections apart."""
    answer: tuple | None = None
    """Status, headers and body. If `before` sets it, the request goes no further."""

    @property
    def json(self):
        return json.loads(self.body)


class Proxy:
    """`before` and `after` are called with each `Exchange`, on either side of passing it on."""

    def __init__(self, target, tls=None, *, keep_alive=False):
        self.target = target
        self.seen = []
        self.passed_back = {"content-type", "retry-after", "gateway-echo"}
        self.before = self.after = lambda exchange: None
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            disable_nagle_algorithm = True
            protocol_version = "HTTP/1.1" if keep_alive else "HTTP/1.0"

            def do_GET(self):
                with suppress(Drop, ConnectionError):
                    proxy._serve(self)

            do_POST = do_PUT = do_DELETE = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def to(self, ending):
        return [exchange for exchange in self.seen if exchange.path.endswith(ending)]

    def lose_answers(self, ending, times=1):
        """The server acts on the next requests to such a path, and the caller never hears."""
        self.after = _limited(ending, times, _drop)

    def lose_requests(self, ending, times=1):
        self.before = _limited(ending, times, _drop)

    def answer(self, ending, status, body=b"", headers=None, times=1):
        self.before = _limited(
            ending, times, lambda exchange: setattr(exchange, "answer", (status, headers or {}, body))
        )

    def forward(self, exchange):
        connection = HTTPConnection(self.target.removeprefix("http://"), timeout=60)
        try:
            connection.request(exchange.method, exchange.path, exchange.body, exchange.headers)
            response = connection.getresponse()
            headers = {name: value for name in self.passed_back if (value := response.getheader(name))}
            return response.status, headers, response.read()
        finally:
            connection.close()

    def _serve(self, handler):
        headers = {name.lower(): value for name, value in handler.headers.items()}
        body = handler.rfile.read(int(headers.get("content-length", 0)))
        exchange = Exchange(handler.command, handler.path, headers, body, handler.client_address[1])
        self.seen.append(exchange)
        self.before(exchange)
        exchange.answer = exchange.answer or self.forward(exchange)
        self.after(exchange)
        status, headers, body = exchange.answer
        handler.send_response(status)
        for name, value in ({"content-length": len(body)} | headers).items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body)


def _drop(_):
    raise Drop


def _limited(ending, times, act):
    turns = iter(range(times))

    def hook(exchange):
        if exchange.path.endswith(ending) and next(turns, None) is not None:
            act(exchange)

    return hook
