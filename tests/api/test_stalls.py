"""Peers that send too much, too slowly, or read nothing."""

import json
import subprocess
import sys
from contextlib import suppress
from functools import partial

import pytest
import uvicorn

from gateway.api import listening
from gateway.api.app import create_app
from gateway.testing._server import BackgroundServer
from tests.api.kit import answer_on, begun

_FLOOD = """
import logging, sys
from gateway.api.logs import server_log
from gateway.settings import ServerSettings

log = logging.getLogger("gateway.test")
with server_log(ServerSettings()):
    for _ in range(25_000):
        log.info("line\\nbreak")
    print("not stalled", flush=True)
    sys.stdin.readline()
    log.info("last")
"""


@pytest.fixture
def url(gateway, monkeypatch):
    monkeypatch.setattr(
        uvicorn, "Config", partial(uvicorn.Config, http=listening.BoundedHeaders, timeout_keep_alive=600)
    )
    server = BackgroundServer(create_app(gateway._running.service))
    yield server.url
    server.stop()


def is_closed(connection):
    with suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


@pytest.mark.parametrize(("headers", "unfinished"), [({}, b"GET /heal"), ({"content_length": 100}, b"part")])
def test_a_stranger_who_stops_half_way_is_disconnected(url, monkeypatch, headers, unfinished):
    with begun(url, "POST", "/v1/resume", **headers) as connection:
        assert answer_on(connection)[0] == 401
        monkeypatch.setattr(listening, "_HEADER_SECONDS", 0.05)
        connection.sendall(unfinished)
        assert is_closed(connection)


def test_trailers_are_bounded_like_headers(url, monkeypatch):
    monkeypatch.setattr(listening, "_HEADER_SECONDS", 600)
    with begun(url, "POST", "/v1/resume", transfer_encoding="chunked") as connection:
        assert answer_on(connection)[0] == 401
        with suppress(ConnectionError):
            connection.sendall(b"0\r\ntrailer: " + b"x" * 2 * listening.HEADER_BYTES)
        assert is_closed(connection)


def test_a_log_that_nobody_reads_stalls_nothing_and_counts_what_it_dropped():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", _FLOOD], **pipes) as process:
        assert process.stdout.readline() == b"not stalled\n"
        lines = [process.stderr.readline() for _ in range(19_000)]
        process.stdin.close()
        *kept, notice, last = (json.loads(line)["message"] for line in [*lines, *process.stderr])
    assert (set(kept), last) == ({"line\nbreak"}, "last")
    assert len(kept) + int(notice.split()[0]) == 25_000
