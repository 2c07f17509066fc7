"""Introspection as RFC 7662 has it, beside the JSON form. tests/oidc tries it with a client that we did not write."""

import json

import httpx
import pytest

from gateway.client._credentials import unverified_claims
from tests.api.kit import answer_on, begun
from tests.client.support import ASSESS, expired

PATH, FORM = "/v1/grants/introspect", {"content-type": "application/x-www-form-urlencoded"}


@pytest.fixture
def grant(gateway):
    return gateway.client(on_behalf_of="ann").start("t", 0, record={"next_actions": [ASSESS]}).renew_grant()


@pytest.fixture
def stranger(gateway):
    with httpx.Client(base_url=gateway.url, trust_env=False, timeout=60) as client:
        yield client


def test_every_form_of_the_request_gets_the_same_answer(gateway, http, stranger, grant):
    tool, form = gateway.identity("tool", roles=[]), {"token": grant, "token_type_hint": "refresh_token", "more": "x"}
    answers = [
        http.post(PATH, json={"token": grant}),
        http.post(PATH, content="\n" + json.dumps({"token": grant}), headers=FORM),  # as `curl -d` sends it
        http.post(PATH, data=form | {"client_secret": ""}),
        http.post(PATH, content=f"token={grant}%0D%0A", headers={"content-type": f"{FORM['content-type']}; x=y"}),
        stranger.post(PATH, data=form, auth=("spiffe://example/tool", tool)),
        stranger.post(PATH, data=form | {"client_id": "anything", "client_secret": tool}),
    ]
    claims = unverified_claims(grant)
    same = ("iss", "aud", "jti", "iat", "exp", "scope", "sub_iss", "tenant", "task", "epoch")
    expected = {name: claims[name] for name in same} | {
        **{"active": True, "token_type": "Bearer", "sub": "ann", "act": {"sub": "agent"}},
        **{"scopes": ["claims:read"], "audience": "tools"},
        **dict.fromkeys(["effect_key", "action_digest", "idempotency_key"]),
    }
    assert [answer.json() for answer in answers] == [expected] * len(answers)
    assert {answer.headers["cache-control"] for answer in answers} == {"no-store"}


def test_an_effects_grant_names_its_action_and_its_key(gateway, http):
    def ask(effect):
        answer, claims = http.post(PATH, data={"token": effect.grant}).json(), unverified_claims(effect.grant)
        return [answer[name] == claims[name] for name in ("effect_key", "action_digest", "idempotency_key")]

    assert gateway.client().start("t", 0).effect("assess", ASSESS, run=ask) == [True] * 3


def test_an_inactive_token_says_nothing_more(gateway, http, stranger, grant):
    outsider = gateway.in_tenant("other").identity()
    answers = [stranger.post(PATH, data={"token": grant}, auth=("tool", outsider))]
    gateway.operator().pause("t")
    answers += [http.post(PATH, data={"token": token}) for token in (grant, "nonsense é", gateway.identity())]
    assert [(answer.status_code, answer.json()) for answer in answers] == [(200, {"active": False})] * 4


def test_only_an_identity_token_is_a_secret(gateway, stranger, grant):
    form = {"token": grant}
    answers = [stranger.post(PATH, data=form, auth=("tool", secret)) for secret in ("", grant, expired(gateway))]
    answers += [
        stranger.post(PATH, data=form, headers={"authorization": f"Basic {text}"}) for text in ("!", "dG9vbA==")
    ]
    answers += [stranger.post(PATH, data=form | more) for more in ({}, {"client_id": "tool"}, {"client_secret": grant})]
    assert {(answer.status_code, answer.json()["error"]) for answer in answers} == {(401, "invalid_client")}
    assert [answer.headers["www-authenticate"].split()[0] for answer in answers] == ["Basic"] * 5 + ["Bearer"] * 3


def test_no_other_call_takes_basic_or_a_form(gateway, http, stranger, grant):
    basic = "tool", gateway.identity()
    assert stranger.get("/v1/tasks", auth=basic).status_code == 401
    assert stranger.post(PATH, json={"token": grant}, auth=basic).status_code == 401
    assert stranger.post(PATH, content=json.dumps({"token": grant}), headers=FORM, auth=basic).status_code == 401
    assert http.post("/v1/resume", data={"token": grant}).json()["code"] == "invalid"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "has no token"),
        ("token=&token_type_hint=access_token", "has no token"),
        ("token=a&token=b", "given twice"),
        ("token=%ff", "UTF-8"),
        ("token=a" + "&x=1" * 50, "up to 50 fields"),
        ("token=a&client_secret=b", "send one"),
    ],
)
def test_a_malformed_form_is_an_invalid_request(http, body, cause):
    answer = http.post(PATH, content=body, headers=FORM)
    assert (answer.status_code, answer.headers["content-type"]) == (400, "application/json")
    assert (answer.json()["error"], answer.json()["code"]) == ("invalid_request", "invalid")
    assert cause in answer.json()["error_description"]


def test_little_is_read_from_a_stranger_and_nothing_after_a_bad_bearer_token(gateway):
    large = {"content_type": FORM["content-type"], "content_length": 128 * 1024 + 1}
    for headers, status in (({}, 413), ({"authorization": "Bearer bad"}, 401)):
        with begun(gateway.url, "POST", PATH, **large, **headers) as connection:
            assert answer_on(connection)[0] == status


def test_a_revoked_tool_is_denied(gateway, stranger, grant):
    gateway.operator().revoke(subject="tool")
    answer = stranger.post(PATH, data={"token": grant}, auth=("tool", gateway.identity("tool")))
    assert (answer.status_code, answer.json()["error"]) == (403, "access_denied")
    assert [reason["code"] for reason in answer.json()["reasons"]] == ["identity_revoked"]
