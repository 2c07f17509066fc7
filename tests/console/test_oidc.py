from urllib.parse import parse_qsl, urlsplit

import pytest

from gateway import ConfigurationError
from gateway.api.app import create_app
from gateway.service.service import Service
from gateway.settings import load_settings
from gateway.testing import TemporaryGateway
from tests.console.provider import LoginProvider
from tests.console.support import declare, reconfigure, service_of
from tests.programs import program


@pytest.fixture(scope="module")
def both():
    program("opa")
    with TemporaryGateway() as gateway, LoginProvider() as provider:
        provider.add_key("unpublished")
        del provider.published["unpublished"]
        reconfigure(gateway, provider.settings(gateway.folder))
        yield gateway, provider


@pytest.fixture
def provider(both):
    both[1].reset()
    return both[1]


@pytest.fixture
def visitor(both, plain):
    return plain(both[0], roles=None)


def callback_for(visitor, start="/console/sign-in/sso"):
    return visitor.get(visitor.get(start).headers["location"]).headers["location"]


def test_each_attempt_has_its_own_state_nonce_and_challenge(provider, visitor):
    asked = [dict(parse_qsl(urlsplit(visitor.get("/console/sign-in/sso").headers["location"]).query)) for _ in "ab"]
    assert len({query[name] for query in asked for name in ("state", "nonce", "code_challenge")}) == 6
    assert (asked[0]["scope"], asked[0]["audience"]) == ("openid gateway", "checkpoint-gateway")


def test_a_callback_signs_in_once(provider, visitor):
    callback = callback_for(visitor)
    assert visitor.get(callback).headers["location"] == "/console/"
    assert visitor.is_signed_in()
    assert visitor.get(callback).status_code == 401


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("answer", {"state": "other"}, "did not begin in this browser"),
        ("answer", {"state": None}, "did not begin in this browser"),
        ("answer", {"iss": "https://other.example"}, "another identity provider"),
        ("answer", {"code": None, "error": "<access_denied>"}, "(&lt;access_denied&gt;)"),
        ("answer", {"code": "unknown"}, "answered 400"),
        ("id_claims", {"nonce": "other"}, "another sign-in"),
        ("id_claims", {"nonce": None}, "another sign-in"),
        ("id_claims", {"azp": "other"}, "another sign-in"),
        ("id_claims", {"aud": "other"}, "another audience"),
        ("id_claims", {"iss": "https://other.example"}, "another issuer"),
        ("id_claims", {"exp": 1}, "expired"),
        ("id_signer", "unpublished", "signature is not valid"),
        ("access_claims", {"aud": "other"}, "not one for this gateway"),
    ],
)
def test_a_flawed_answer_signs_nobody_in(provider, visitor, part, change, cause):
    setattr(provider, part, change)
    answer = visitor.get(callback_for(visitor))
    assert (answer.status_code, visitor.is_signed_in()) == (401, False)
    assert cause in answer.text


def test_with_require_proof_only_a_token_bound_to_the_consoles_own_key_signs_in(both, provider, visitor, monkeypatch):
    monkeypatch.setattr(service_of(both[0]).context.settings.identity.issuers[0], "require_proof", True)
    for provider.access_claims in ({}, {"cnf": {"jkt": "x" * 43}}):
        answer = visitor.get(callback_for(visitor))
        assert (answer.status_code, visitor.is_signed_in()) == (401, False)
        assert "turn DPoP on" in answer.text


def test_a_console_that_people_clients_leaves_out_says_so(both, provider, visitor, monkeypatch):
    (issuer,) = service_of(both[0]).context.settings.identity.issuers
    monkeypatch.setattr(issuer, "people_clients", ["cli"])
    provider.access_claims = {"azp": "console"}
    answer = visitor.get(callback_for(visitor))
    assert (answer.status_code, visitor.is_signed_in()) == (401, False)
    assert "people_clients" in answer.text


def test_a_code_is_of_no_use_in_another_browser(both, provider, visitor, plain):
    callback, other = callback_for(visitor), plain(both[0], roles=None)
    assert other.get(callback).status_code == 401
    provider.answer = {"code": dict(parse_qsl(urlsplit(callback).query))["code"]}  # with its own state, PKCE stops it
    assert "answered 400" in other.get(callback_for(other)).text
    assert not other.is_signed_in()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_sign_ins_in_one_browser_both_work(provider, visitor, order):
    pages = ["/console/tasks/a", "/console/tasks/b"]
    callbacks = [callback_for(visitor, f"/console/sign-in/sso?next={page}") for page in pages]
    assert [visitor.get(callbacks[tab]).headers["location"] for tab in order] == [pages[tab] for tab in order]
    assert visitor.is_signed_in()
    assert [name for name in visitor.cookies if "sign-in" in name] == []


def test_only_the_newest_five_attempts_are_kept(provider, visitor):
    callbacks = [callback_for(visitor) for _ in range(7)]
    assert [visitor.get(callback).status_code for callback in callbacks] == [401] * 2 + [303] * 5


@pytest.mark.parametrize(("second", "status"), [("person-1", 303), ("person-2", 403)])
def test_an_open_page_outlives_a_sign_in_by_the_same_person_only(both, provider, visitor, second, status):
    declare(both[0], task=second)
    visitor.get(callback_for(visitor))
    form, old_session = visitor.hidden(f"/console/tasks/{second}"), visitor.cookies["gateway-session"]
    provider.access_claims = {"sub": second}
    for _ in range(2):
        visitor.get(callback_for(visitor))
    assert visitor.cookies["gateway-session"] != old_session
    assert visitor.submit("approve", form, task=second).status_code == status


def test_a_carried_form_token_ends_with_its_session(provider, visitor):
    for _ in range(2):
        visitor.get(callback_for(visitor))
    form = visitor.hidden("/console/tasks")
    assert visitor.post("/console/sign-out", data=form).status_code == 303
    visitor.get(callback_for(visitor))
    assert visitor.post("/console/sign-out", data=form).status_code == 403


def test_sign_in_never_leads_to_another_site(provider, visitor):
    callback = callback_for(visitor, "/console/sign-in/sso?next=//other.example/console/")
    assert visitor.get(callback).headers["location"] == "/console/"


@pytest.mark.parametrize(
    ("entries", "remedy"),
    [
        ([{"issuer": "https://unlisted.example"}], "not in identity.issuers"),
        ([{"client_secret_file": "missing"}], "cannot read"),
        ([{}, {}], "share a name"),
    ],
)
def test_a_sign_in_that_cannot_work_stops_the_start(both, entries, remedy):
    entries = [{"issuer": both[1].url, "client_id": "console"} | entry for entry in entries]
    settings = load_settings(both[0].folder, {"console": {"sign_in": entries}})
    with Service(settings) as service, pytest.raises(ConfigurationError, match=remedy):
        create_app(service)


def test_removing_the_issuer_ends_its_sessions(own_gateway, plain, provider):
    reconfigure(own_gateway, provider.settings(own_gateway.folder))
    visitor = plain(own_gateway, roles=None)
    visitor.get(callback_for(visitor))
    assert visitor.is_signed_in()
    reconfigure(own_gateway, "")
    assert not visitor.is_signed_in()
