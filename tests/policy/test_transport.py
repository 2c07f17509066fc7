import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from gateway.policy.runtime import transport
from tests.policy.kit import ALLOW, ECHO, write_policy


def answer(body, *headers):
    return b"\r\n".join([b"HTTP/1.1 200 OK", b"Content-Length: %d" % len(body), *headers, b"", body])


@pytest.fixture
def scripted():
    """A session whose new connections each get the next of these answers, and the server's ends of them."""
    with ExitStack() as cleanup:

        def scripted(*answers):
            ends = []

            def connect(_):
                ours, theirs = socket.socketpair()
                theirs.sendall(answers[len(ends)])
                ends.append(cleanup.enter_context(theirs))
                return ours

            return cleanup.enter_context(closing(transport.Session(connect, "opa"))), ends

        yield scripted


def ask(session, timeout=5):
    return session.post("/", {}, timeout).json()


def test_one_connection_serves_many_decisions(start, monkeypatch):
    engine = start()
    engine.decide({})
    monkeypatch.setattr(socket, "socket", None)
    assert [engine.decide({"amount": amount}).allow for amount in (1, 500, 2)] == [True, False, True]


def test_concurrent_decisions_each_get_their_own_answer_whatever_its_size(start, folder):
    write_policy(folder, rego=ECHO)
    engine, asked = start(), [[f"{number}é" * 10 ** (number % 6)] for number in range(60)]
    with ThreadPoolExecutor(8) as pool:
        decisions = pool.map(lambda scopes: engine.decide({"answer": ALLOW | {"scopes": scopes}}), asked)
        assert [decision.scopes for decision in decisions] == asked


@pytest.mark.parametrize("event", ["closed", "spoke unasked", "said it would close"])
def test_idle_connection_is_dropped_once_the_server(scripted, event):
    headers = [b"Connection: close"] if event == "said it would close" else []
    session, ends = scripted(answer(b"1", *headers), answer(b"2"))
    assert ask(session) == 1
    if event == "closed":
        ends[0].close()
    elif event == "spoke unasked":
        ends[0].sendall(answer(b"99"))
    assert ask(session) == 2


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (answer(b"1") + answer(b"99"), ValueError),
        (answer(b"1", b"Content-Length: 2"), ValueError),
        (answer(b"1" * 300), ValueError),
        (b"SSH-2.0\r\n", ValueError),
        (answer(b"11")[:-1], TimeoutError),
    ],
    ids=["two answers", "two lengths", "too large", "not HTTP", "unfinished"],
)
def test_gated_bad_answer_fails_and_its_connection_is_not_used_again(scripted, monkeypatch, bad, error):
    monkeypatch.setattr(transport, "MAX_ANSWER_BYTES", 200)
    session, _ = scripted(bad, answer(b"2"))
    with pytest.raises(error):
        ask(session, 0.3)
    assert ask(session) == 2


def test_interim_answer_is_passed_over(scripted):
    session, _ = scripted(b"HTTP/1.1 100 Continue\r\n\r\n" + answer(b"1"))
    assert ask(session) == 1
