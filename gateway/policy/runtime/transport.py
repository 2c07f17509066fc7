"""The HTTP session under opa-python-client: no proxy, redirect or retry, one deadline, and unix sockets.

It puts llhttp straight on a socket, since a general HTTP client spends as long on a request as OPA does on its answer.
"""

import json as json_module
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httptools

from gateway.model.outbound import tls_context

MAX_ANSWER_BYTES = 16 << 20
_CONNECTIONS_KEPT = 64
# Not orjson, which refuses integers beyond 64 bits and writes NaN as null.
_to_json = json_module.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class BadStatus(Exception):
    def __init__(self, status: int, body: bytes) -> None:
        self.status = status
        self.body = body


class Response:
    """One answer. The parser fills it in through the `on_` methods."""

    def __init__(self) -> None:
        self.status = 0
        self.keep_alive = False
        self._body = bytearray()
        self._parser = httptools.HttpResponseParser(self)

    def read_from(self, connection: socket.socket, deadline: float) -> None:
        received = 0
        try:
            while not self.status:
                # A socket's timeout starts again with each byte, so it alone would not stop an answer that trickles in.
                connection.settimeout(_seconds_until(deadline))
                if not (part := connection.recv(1 << 16)):
                    raise ConnectionError("the answer was cut short")
                if (received := received + len(part)) > MAX_ANSWER_BYTES:
                    raise ValueError("the answer is too large")
                self._parser.feed_data(part)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise ValueError("this is not one HTTP answer") from None
        finally:
            del self._parser  # it refers back to this object

    def on_message_begin(self) -> None:
        if self.status:
            raise ValueError("a second answer to one question")

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # 1xx only announces the answer
            self.status, self.keep_alive = status, self._parser.should_keep_alive()

    def raise_for_status(self) -> None:
        if self.status != 200:
            raise BadStatus(self.status, bytes(self._body))

    def json(self) -> Any:
        return json_module.loads(self._body.decode())


class Session:
    """As much of `requests.Session` as a decision uses. It reads nothing from the environment."""

    def __init__(self, connect: Callable[[float], socket.socket], host: str, token: str | None = None) -> None:
        self._connect = connect
        authorization = f"Authorization: Bearer {token}\r\n" if token else ""
        self._headers = f"Host: {host}\r\nContent-Type: application/json\r\n{authorization}"
        self._idle: deque[socket.socket] = deque()
        self._closed = False

    def post(self, url: str, json: Any, timeout: float) -> Response:
        deadline = time.monotonic() + timeout
        body = _to_json(json).encode()
        head = f"POST {url} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n".encode("ascii")
        connection, response = self._kept_connection() or self._connect(timeout), Response()
        try:
            connection.settimeout(_seconds_until(deadline))
            connection.sendall(head + body)
            response.read_from(connection, deadline)
        except BaseException:
            connection.close()  # the rest of this answer must never be read as the next one
            raise
        if response.keep_alive and len(self._idle) < _CONNECTIONS_KEPT:
            self._idle.append(connection)
        else:
            connection.close()
        if self._closed:
            self.close()
        return response

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _kept_connection(self) -> socket.socket | None:
        with suppress(IndexError):
            while not _is_quiet(connection := self._idle.pop()):
                connection.close()
            return connection
        return None


def over_tcp(url: str, token: str | None = None, ca_file: Path | None = None) -> Session:
    address = urlsplit(url)
    tls = tls_context(ca_file, "opa_ca_file") if address.scheme == "https" else None

    def connect(timeout: float) -> socket.socket:
        connection = socket.create_connection((address.hostname, address.port or (443 if tls else 80)), timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return tls.wrap_socket(connection, server_hostname=address.hostname) if tls else connection

    return Session(connect, address.netloc, token)


def over_unix_socket(path: Path) -> Session:
    def connect(timeout: float) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(timeout)
            connection.connect(str(path))
        except OSError:
            connection.close()
            raise
        return connection

    return Session(connect, "localhost")


def _is_quiet(connection: socket.socket) -> bool:
    """False once the server has closed an idle connection, or has sent something that nobody asked for."""
    try:
        connection.settimeout(0)
        connection.recv(1)
    except OSError as error:
        return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
    return False


def _seconds_until(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left
