"""The HTTP session under opa-python-client: no proxy, redirect or retry, one deadline, and unix sockets."""

import json as json_module
import socket
import ssl
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import urllib3
from urllib3.connection import HTTPConnection

from gateway.model.errors import ConfigurationError

MAX_ANSWER_BYTES = 16 << 20
_CONNECTIONS_KEPT = 64


class BadStatus(Exception):
    def __init__(self, status: int, body: bytes) -> None:
        self.status = status
        self.body = body


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = field(repr=False)

    def raise_for_status(self) -> None:
        if self.status != 200:
            raise BadStatus(self.status, self.body)

    def json(self) -> Any:
        return json_module.loads(self.body)


class Session:
    """As much of `requests.Session` as a decision uses. It reads nothing from the environment."""

    def __init__(self, pool: urllib3.HTTPConnectionPool, token: str | None = None) -> None:
        self._pool = pool
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})

    def post(self, url: str, json: Any, timeout: float) -> Response:
        deadline = time.monotonic() + timeout
        # Not orjson, which refuses integers beyond 64 bits and writes NaN as null.
        request = json_module.dumps(json, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
        response = self._pool.urlopen(
            "POST",
            url,
            request,
            self._headers,
            retries=False,
            redirect=False,
            timeout=urllib3.Timeout(total=timeout),
            preload_content=False,
            decode_content=False,
        )
        body = bytearray()
        try:
            # A socket's timeout starts again with each byte, so it alone would not stop an answer that trickles in.
            while time.monotonic() < deadline:
                if not (part := response.read1(1 << 16)):
                    return Response(response.status, bytes(body))
                body += part
                if len(body) > MAX_ANSWER_BYTES:
                    raise ValueError("the answer is too large")
            raise TimeoutError
        except BaseException:
            response.close()  # the rest of this answer must never be read as the next one
            raise
        finally:
            response.release_conn()

    def close(self) -> None:
        self._pool.close()


def over_tcp(url: str, token: str | None = None, ca_file: Path | None = None) -> Session:
    options: dict[str, Any] = {"maxsize": _CONNECTIONS_KEPT}
    if url.startswith("https:"):
        try:
            options["ssl_context"] = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise ConfigurationError(
                f"cannot use opa_ca_file {ca_file} ({error.strerror}); name a file of PEM certificates"
            ) from None
    return Session(urllib3.connection_from_url(url, **options), token)


def over_unix_socket(path: Path) -> Session:
    return Session(_UnixPool("localhost", maxsize=_CONNECTIONS_KEPT, path=str(path)))


class _UnixConnection(HTTPConnection):
    def __init__(self, *arguments: Any, path: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._path)


class _UnixPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _UnixConnection
