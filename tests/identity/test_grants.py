import codecs
import json
import subprocess
import sys
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, Request
from fastapi.testclient import TestClient
from pydantic import BaseModel

from gateway.grants import Grant, GrantMismatch, GrantUnverifiable, GrantVerifier, InvalidGrant, verify_grant
from gateway.grants.fastapi import require_grant
from gateway.identity.tokens import sign_grant, sign_resume_token
from gateway.model.errors import ConfigurationError
from tests.identity.helpers import NOW, PAYMENT, Server, grant_claims, resume_claims

CALL = {"scope": "payments:write", "action": "payments.send", "arguments": PAYMENT}
JWKS, INTROSPECT = "/.well-known/jwks.json", "/v1/grants/introspect"


@pytest.fixture
def grant(keys):
    return lambda **changes: sign_grant(grant_claims(**changes), keys, keys.deployment)


@pytest.fixture
def verifier(keys, clock):
    return GrantVerifier(keys.jwks(), tenant="acme", clock=clock)


@pytest.fixture
def gateway(keys):
    with Server() as server:
        server.routes |= {JWKS: keys.jwks, INTROSPECT: lambda: {"active": True}}
        yield server


@pytest.fixture
def online(gateway, clock):
    with GrantVerifier(gateway.url, identity=lambda: "tool-identity", clock=clock) as made:
        yield made


def test_a_grant_covers_its_action_however_the_json_is_spelt(keys, grant, clock):
    call = CALL | {"arguments": {"to": "account-1", "amount": 100.0}}
    assert verify_grant(grant(), keys.jwks(), **call, clock=clock) == grant_claims()


@pytest.mark.parametrize(
    ("claims", "call", "code"),
    [
        ({}, {"arguments": PAYMENT | {"amount": 1000}}, "action_mismatch"),
        ({}, {"arguments": PAYMENT | {"amount": "100"}}, "action_mismatch"),
        ({}, {"arguments": PAYMENT | {"memo": None}}, "action_mismatch"),
        ({}, {"arguments": PAYMENT | {"amount": 2**70}}, "action_mismatch"),
        ({}, {"arguments": PAYMENT | {"amount": float("nan")}}, "action_mismatch"),
        ({}, {"action": "payments.refund"}, "action_mismatch"),
        ({"action_digest": None}, {}, "action_mismatch"),
        ({}, {"scope": "payments"}, "scope_missing"),
        ({}, {"scope": ["payments:write", "claims:read"]}, "scope_missing"),
        ({"tenant": "other"}, {}, "tenant_mismatch"),
    ],
)
def test_narrow_a_grant_covers_nothing_else(verifier, grant, claims, call, code):
    with pytest.raises(GrantMismatch) as refusal:
        verifier.verify(grant(**claims), **CALL | call)
    assert refusal.value.code == code


def test_narrow_an_effects_grant_does_not_open_a_tool_that_checks_only_scope(verifier, grant):
    assert verifier.verify(grant(action_digest=None), scope="payments:write").task == "claim-4711"
    with pytest.raises(GrantMismatch):
        verifier.verify(grant(), scope="payments:write")
    assert verifier.verify(grant(), scope="payments:write", any_action=True).effect_key == "payout"


@pytest.mark.parametrize("half", [{"action": "payments.send"}, {"arguments": PAYMENT}])
def test_half_a_comparison_is_a_programming_error(verifier, grant, half):
    with pytest.raises(TypeError):
        verifier.verify(grant(), scope="payments:write", **half)


def test_only_a_live_grant_for_this_audience_is_valid(verifier, grant, keys, other_keys):
    assert verifier.verify(grant(expires_at=NOW - 4), **CALL).idempotency_key == "k1"
    for token, cause in [
        (grant(expires_at=NOW - 5), "expired"),
        (grant(issued_at=NOW + 6), "not valid yet"),
        (grant(audience="other"), "audience"),
        (sign_grant(grant_claims(), other_keys, keys.deployment), "another deployment"),
        (sign_resume_token(resume_claims(), keys, keys.deployment), "is a resume token"),
        ("", "not a signed JWT"),
    ]:
        with pytest.raises(InvalidGrant, match=cause):
            verifier.verify(token, **CALL)


@pytest.mark.parametrize("source", ["file", "url", "jwks url"])
def test_a_rotation_is_followed_at_once_and_a_withdrawn_key_in_time(keys, grant, gateway, clock, tmp_path, source):
    sources = {"file": tmp_path / "keys/public.jwks.json", "url": gateway.url + "/", "jwks url": gateway.url + JWKS}
    with GrantVerifier(sources[source], clock=clock) as verifier:
        old, kid = grant(expires_at=NOW + 900), keys.signer("token").public.kid
        verifier.verify(old, **CALL)
        keys.rotate()
        assert verifier.verify(grant(), **CALL).id == verifier.verify(old, **CALL).id
        keys.mark_compromised(kid, {})
        clock.now += 60
        with pytest.raises(InvalidGrant, match="withdrawn"):
            verifier.verify(old, **CALL)


def test_fetches_are_limited_and_an_outage_has_a_bounded_grace(grant, other_keys, gateway, clock):
    with GrantVerifier(gateway.url, clock=clock) as verifier:
        for _ in range(20):
            with pytest.raises(InvalidGrant):
                verifier.verify(sign_grant(grant_claims(), other_keys, other_keys.deployment), **CALL)
        assert gateway.count(JWKS) == 2
        gateway.down = True
        clock.now += 359
        verifier.verify(grant(expires_at=NOW + 900), **CALL)
        clock.now += 1
        with pytest.raises(GrantUnverifiable):
            verifier.verify(grant(expires_at=NOW + 900), **CALL)


def test_a_key_file_saved_on_windows_reads(keys, grant, clock, tmp_path):
    path = tmp_path / "saved.json"
    path.write_bytes(codecs.BOM_UTF8 + json.dumps(keys.jwks(), indent=1).replace("\n", "\r\n").encode())
    assert verify_grant(grant(), str(path), **CALL, clock=clock).tenant == "acme"


def test_a_mistaken_set_up_stops_start_up(keys, tmp_path):
    for source, options in [
        ({"keys": []}, {}),
        (tmp_path / "absent.json", {}),
        (tmp_path / "keys/keyring.json", {}),
        ("http://gateway.example", {}),
        (keys.jwks(), {"identity": "tool-identity"}),
        (keys.jwks(), {"url": "https://gateway.example"}),
    ]:
        with pytest.raises(ConfigurationError):
            GrantVerifier(source, **options)


def test_introspection_sends_the_grant_under_the_tools_identity_every_time(online, gateway, grant):
    online.verify(grant(), **CALL)
    _, headers, body = gateway.requests[-1]
    assert (headers["Authorization"], json.loads(body)) == ("Bearer tool-identity", {"token": grant()})
    gateway.routes[INTROSPECT] = lambda: {"active": False}
    with pytest.raises(InvalidGrant) as refusal:
        online.verify(grant(), **CALL)
    assert refusal.value.code == "grant_inactive"


@pytest.mark.parametrize(
    "answer",
    [{}, {"active": "true"}, {"active": 1}, [True], (401, {}, b'{"active":true}'), (307, {"Location": JWKS}, b"")],
)
def test_introspection_fails_closed(online, gateway, grant, answer):
    gateway.routes[INTROSPECT] = lambda: answer
    with pytest.raises(GrantUnverifiable):
        online.verify(grant(), **CALL)


@pytest.mark.parametrize("identity", [lambda: 1 / 0, "two\nlines", ""])
def test_introspection_fails_closed_without_a_usable_identity(gateway, grant, clock, identity):
    with pytest.raises(GrantUnverifiable):
        verify_grant(grant(), gateway.url, **CALL, identity=identity, clock=clock)


class Payment(BaseModel):
    amount: int
    to: str


@pytest.fixture
def tool(online):
    app = FastAPI()
    rule = {"scope": "payments:write", "action": "payments.send"}
    from_body = Depends(require_grant(online, **rule, max_body_bytes=200))

    async def from_path(request):
        return await request.json() | request.path_params

    @app.post("/typed")
    def typed(payment: Payment, grant: Annotated[Grant, from_body]):
        return [payment.amount, grant.idempotency_key]

    @app.post("/raw")
    async def raw(request: Request, grant: Annotated[Grant, from_body]):
        return [(await request.json())["amount"], grant.idempotency_key]

    @app.post("/accounts/{to}", dependencies=[Depends(require_grant(online, **rule, arguments=from_path))])
    def by_path(to: str):
        return to

    @app.post("/balance", dependencies=[Depends(require_grant(online, scope="payments:write"))])
    def balance():
        return 5

    def post(path, token, body=json.dumps(PAYMENT), media_type="application/json"):  # noqa: B008
        headers = {"Content-Type": media_type} | ({"Authorization": f"Bearer {token}"} if token else {})
        return client.post(path, content=body, headers=headers)

    with TestClient(app) as client:
        yield post


@pytest.mark.parametrize("path", ["/typed", "/raw"])
def test_the_dependency_answers_for_each_outcome(tool, grant, gateway, path):
    assert tool(path, grant()).json() == [100, "k1"]
    missing = tool(path, None)
    assert (missing.status_code, missing.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert tool(path, grant(audience="other")).status_code == 401
    changed = tool(path, grant(), json.dumps(PAYMENT | {"amount": 1000}))
    assert (changed.status_code, changed.json()["detail"]["code"]) == (403, "action_mismatch")
    assert tool(path, grant(), json.dumps(PAYMENT) + " " * 200).status_code == 413
    gateway.down = True
    assert tool(path, grant()).status_code == 503


@pytest.mark.parametrize(
    "body",
    [
        '{"amount": 1000, "amount": 100, "to": "account-1"}',
        '{"amount": 100.00000000000000000001, "to": "account-1"}',
        '{"amount": 100,',
        b"\xff",
        "",
    ],
)
def test_narrow_a_body_that_parsers_could_disagree_on_is_refused(tool, grant, body):
    assert tool("/raw", grant(), body).status_code == 403


def test_a_form_is_not_taken_for_json(tool, grant):
    assert tool("/raw", grant(), media_type="application/x-www-form-urlencoded").status_code == 403


def test_the_grant_is_checked_before_the_body(tool):
    assert tool("/raw", "not-a-grant", "x" * 1000).status_code == 401


def test_arguments_may_come_from_elsewhere_or_not_matter(tool, grant):
    assert tool("/accounts/account-1", grant(), '{"amount": 100}').json() == "account-1"
    assert tool("/accounts/account-2", grant(), '{"amount": 100}').status_code == 403
    assert tool("/balance", grant(action_digest=None)).json() == 5
    assert tool("/balance", grant(action_digest=None, scopes=[])).status_code == 403


def test_a_tool_server_loads_no_server_code():
    script = "import sys, gateway.grants; print(*sys.modules)"
    loaded = set(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split())
    assert "gateway.grants" in loaded
    assert not loaded & {"fastapi", "sqlalchemy", "opa_client", "gateway.service", "gateway.sealing"}
