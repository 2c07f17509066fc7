import secrets

import pytest

from gateway.model import limits
from gateway.service import service
from tests.api.kit import answer_on, begun
from tests.promises.kit import fake_token, outcome

SAVE = "/v1/tasks/t/checkpoints"


@pytest.mark.parametrize("identity", ["", "Bearer a.b.c", "Basic abc"])
def test_a_stranger_is_answered_before_any_of_the_body_is_asked_for(gateway, identity):
    with begun(gateway.url, "POST", SAVE, authorization=identity, content_length=1000, expect="100-continue") as sent:
        assert sent.recv(12) == b"HTTP/1.1 401"


def test_a_token_that_was_good_a_moment_ago_is_refused_once_it_expires(own_gateway):
    headers = {"authorization": f"Bearer {own_gateway.identity(lifetime=60)}"}
    with begun(own_gateway.url, "GET", "/v1/tasks", **headers) as sent:
        assert answer_on(sent)[0] == 200
    own_gateway.clock.advance(hours=1)
    with begun(own_gateway.url, "GET", "/v1/tasks", **headers) as sent:
        assert answer_on(sent)[0] == 401


@pytest.mark.parametrize(("path", "size"), [(SAVE, 66 * limits.MIB + 1), ("/v1/resume", 2 * limits.MIB + 1)])
def test_a_declared_size_past_the_limit_is_refused_without_the_body(gateway, path, size):
    with begun(gateway.url, "POST", path, authorization=f"Bearer {gateway.identity()}", content_length=size) as sent:
        status, problem = answer_on(sent)
    assert (status, problem["code"]) == (413, "too_large")


def test_a_body_of_no_declared_size_is_refused_as_it_passes_the_limit(gateway):
    headers = {"authorization": f"Bearer {gateway.identity()}", "transfer_encoding": "chunked"}
    with begun(gateway.url, "POST", "/v1/resume", **headers) as sent:
        sent.sendall(b"%x\r\n%b" % (10 * limits.MIB, b" " * (limits.SMALL_BODY_BYTES + 1)))
        assert answer_on(sent)[0] == 413


@pytest.mark.parametrize(
    "body",
    [
        '{"state": "SECRET',
        '["SECRET"]',
        '{"state": 1, "SECRET": 1}',
        '{"state": {"SECRET": NaN}}',
        '{"state": {"SECRET": 1, "SECRET": 2}}',
        '{"state": "SECRET\\ud800"}',
        '{"state": 1, "tags": "SECRET"}',
        '{"state": 1, "scopes": ["SECRET has spaces"]}',
        '{"state": 1, "record": {"next_actions": [{"name": "SECRET!"}]}}',
        '{"base": "a", "lease": "a", "changes": [{"op": "SECRET", "path": []}]}',
        pytest.param('{"state": ' + "[" * 100_000 + '"SECRET"', id="deep"),
        pytest.param('{"SECRET": ' + "9" * 100_000 + "}", id="long number"),
    ],
)
def test_a_refused_value_is_422_and_is_not_echoed(http, body):
    secret = fake_token()
    answer = http.post(SAVE, content=body.replace("SECRET", secret))
    assert outcome(answer) == (422, "invalid")
    assert secret[4:] not in answer.text


def test_no_part_of_a_url_or_a_header_is_echoed(http):
    secret = fake_token()
    answers = [
        http.get(f"/{secret}"),
        http.patch(f"/v1/tasks/{secret}"),
        http.get(f"/v1/tasks/{secret}"),
        http.get(f"/v1/tasks/{secret}%20"),
        http.get("/v1/tasks", params={"limit": secret}),
        http.get("/v1/tasks", params=[(secret, 1), (secret, 2)]),
        http.get("/v1/tasks", headers={"authorization": f"Bearer {secret}", "x-request-id": secret}),
        http.post(SAVE, json={"state": 1}, headers={"content-encoding": secret}),
        http.post(SAVE, json={"state": 1}, headers={"idempotency-key": secret * 10}),
    ]
    assert [answer.status_code for answer in answers] == [404, 405, 404, 422, 422, 422, 401, 422, 422]
    for answer in answers:
        assert secret[4:] not in answer.text + str(answer.headers)
        assert answer.headers["content-type"] == "application/problem+json"
        assert answer.headers["cache-control"] == "no-store"
    assert len({answer.headers["x-request-id"] for answer in answers}) == len(answers)


def test_a_bugs_message_reaches_neither_the_caller_nor_the_log(http, monkeypatch, caplog):
    def broken(_, ask):
        raise KeyError(ask.state)

    monkeypatch.setitem(service.USE_CASES, "save", broken)
    answer = http.post(SAVE, json={"state": (state := secrets.token_hex())})
    assert outcome(answer) == (500, "internal")
    assert "KeyError" in caplog.text
    assert state not in answer.text + caplog.text


def test_a_body_with_a_byte_order_mark_and_crlf_reads_like_a_clean_one(http):
    assert http.post(SAVE, content=b'\xef\xbb\xbf {\r\n"state": 1\r\n}\r\n').status_code == 201
    assert http.get(f"{SAVE}/latest").json()["state"] == 1
