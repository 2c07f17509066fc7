"""Client credentials, against a provider that each test bends. tests/oidc has one that we did not write."""

import asyncio
import base64
import json
import secrets
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import parse_qs, quote_plus

import pytest

from gateway import AsyncClient, ClientCredentials, ConfigurationError, Unauthenticated, Unavailable
from gateway.grants import GrantUnverifiable, GrantVerifier
from gateway.model.encoding import b64url
from tests.client.support import eventually, expired, in_child
from tests.identity.helpers import DISCOVERY, Clock, Server

SECRET = f"{secrets.token_hex(8)}+/ :%"
BASIC = base64.b64encode(f"my%3Aagent:{quote_plus(SECRET)}".encode()).decode()


def shaped(**claims):
    return f"e30.{b64url(json.dumps(claims | {'jti': secrets.token_hex(4)}).encode())}.c2ln"


def refusing(status, **body):
    return lambda: (status, {}, json.dumps(body).encode())


class TokenServer(Server):
    """Answers once `open` is set, with what `mint` makes."""

    def __init__(self):
        super().__init__()
        self.clock, self.open, self.mint, self.takes = Clock(), threading.Event(), shaped, {"basic", "post"}
        self.answer = {"token_type": "Bearer", "expires_in": 3600}
        self.document = {"issuer": self.url, "token_endpoint": f"{self.url}/token"}
        self.routes |= {"/token": self.issue, DISCOVERY: lambda: self.document}
        self.open.set()

    def credentials(self, **changes):
        given = {"issuer": self.url, "client_id": "my:agent", "client_secret": SECRET, "clock": self.clock}
        return ClientCredentials(**given | changes)

    def ways(self):
        """How each token request gave the right secret."""
        asked = [(headers, parse_qs(body.decode())) for path, headers, body in self.requests if path == "/token"]
        known = {(f"Basic {BASIC}", None, None): "basic", (None, "my:agent", SECRET): "post"}
        return [
            known.get((headers["authorization"], *(form.get(key, [None])[0] for key in ("client_id", "client_secret"))))
            for headers, form in asked
        ]

    def issue(self):
        assert self.open.wait(60)
        if self.ways()[-1] not in self.takes:
            return refusing(400, error="invalid_client")()
        return {"access_token": self.mint()} | self.answer


@pytest.fixture
def provider():
    with TokenServer() as server:
        yield server
        server.open.set()


def settle(token):
    eventually(lambda: token._fetching.get().outcome is None)


def test_the_request_names_what_was_asked_for_and_nothing_else(provider):
    provider.credentials()()
    provider.credentials(scope=["a", "b"], resource=["urn:one", "urn:two"], audience="urn:gateway\n")()
    plain = {"grant_type": ["client_credentials"]}
    assert [parse_qs(body.decode(), keep_blank_values=True) for _, _, body in provider.requests if body] == [
        plain,
        plain | {"scope": ["a b"], "resource": ["urn:one", "urn:two"], "audience": ["urn:gateway"]},
    ]


@pytest.mark.parametrize(
    ("takes", "listed", "method", "ways"),
    [
        ("basic", None, None, ["basic", "basic"]),
        ("post", None, None, ["basic", "post", "post"]),
        ("post", ["private_key_jwt", "client_secret_post"], None, ["post", "post"]),
        ("post", ["client_secret_basic"], "client_secret_post", ["post", "post"]),
    ],
)
def test_it_finds_the_way_that_the_provider_takes_the_secret_and_keeps_to_it(provider, takes, listed, method, ways):
    provider.takes, provider.document["token_endpoint_auth_methods_supported"] = {takes}, listed
    token = provider.credentials(auth_method=method, issuer=f"{provider.url}/")
    first = token()
    provider.clock.now += 3600
    assert token() != first
    assert (provider.ways(), provider.count(DISCOVERY)) == (ways, 1)


def test_a_token_is_renewed_where_no_thread_can_start(provider, monkeypatch):
    class Unstartable(threading.Thread):
        def start(self):
            raise RuntimeError("can't create new thread at interpreter shutdown")

    token = provider.credentials()
    first = token()
    monkeypatch.setattr("gateway.client._client_credentials.threading", SimpleNamespace(Thread=Unstartable))
    provider.clock.now += 3400
    assert token() == first
    provider.clock.now += 3600
    assert token() != first


def test_a_secrets_function_is_asked_for_each_token(provider):
    token = provider.credentials(client_secret=iter(["old", f"\ufeff{SECRET}\r\n"]).__next__)
    with pytest.raises(Unauthenticated, match="invalid_client"):
        token()
    assert token() == token()


@pytest.mark.parametrize(
    ("expires_in", "claims", "lifetime"),
    [
        (3600, {}, 3600),
        ("60", {}, 60),
        (None, {"iat": 5, "exp": 905}, 900),
        (3600, {"iat": 5, "exp": 905}, 900),
        ("nan", {"iat": "x", "exp": 10**400}, 300),
        (-1, {}, 300),
    ],
)
def test_a_token_is_kept_while_it_lasts_and_no_longer(provider, expires_in, claims, lifetime):
    provider.answer["expires_in"], provider.mint = expires_in, lambda: shaped(**claims)
    token, start = provider.credentials(), provider.clock.now
    first = token()
    provider.clock.now = start + lifetime * 0.7
    assert token() == first
    settle(token)
    assert provider.count("/token") == 1
    provider.clock.now = start + lifetime - 1
    assert token() != first


def test_nobody_waits_for_an_early_renewal(provider):
    token = provider.credentials()
    first = token()
    provider.open.clear()
    provider.clock.now += 3400
    assert [token(), token()] == [first, first]
    provider.open.set()
    eventually(lambda: token() != first)
    assert provider.count("/token") == 2


def test_an_outage_is_not_felt_until_the_token_ends(provider, caplog):
    token = provider.credentials()
    first, provider.down = token(), True
    for seconds, requests in [(3400, 2), (1, 2), (10, 3)]:
        provider.clock.now += seconds
        assert token() == first
        settle(token)
        assert provider.count("/token") == requests
    eventually(lambda: "could not get an identity token: cannot reach" in caplog.text)
    provider.clock.now += 200
    with pytest.raises(Unavailable, match="cannot reach"):
        token()
    provider.down = False
    assert token() != first


def test_threads_and_event_loops_share_one_request(gateway, provider):
    provider.mint, token, ready = gateway.identity, provider.credentials(), threading.Barrier(9)

    async def on_a_loop():
        async with AsyncClient(gateway.url, token) as client:
            return [task async for task in client.list_tasks()]

    def work(number):
        ready.wait(60)
        return asyncio.run(on_a_loop()) if number < 2 else token()

    provider.open.clear()
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(work, range(8))
        ready.wait(60)
        eventually(lambda: provider.count("/token"))
        provider.open.set()
        assert list(results) == [[], [], *[token()] * 6]
    assert provider.count("/token") == 1


def test_the_loop_runs_while_the_provider_is_slow_and_a_cancelled_call_harms_no_other(gateway, provider):
    async def work():
        async with AsyncClient(gateway.url, provider.credentials()) as client:
            first, second = (asyncio.create_task(client.start(name, 0)) for name in "ab")
            while not provider.count("/token"):
                await asyncio.sleep(0.005)
            first.cancel()
            await asyncio.sleep(0)
            provider.open.set()  # never reached if the loop were blocked
            return (await second).seq

    provider.mint = gateway.identity
    provider.open.clear()
    assert (asyncio.run(work()), provider.count("/token")) == (1, 1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_keeps_the_token_and_never_waits_for_its_parents_request(provider):
    token, release = provider.credentials(), threading.Event()
    first = token()
    assert in_child(token) == first
    provider.routes["/token"] = lambda: release.wait(60) and provider.issue()
    provider.clock.now += 3600
    with ThreadPoolExecutor(1) as pool:
        parents = pool.submit(token)
        eventually(lambda: provider.count("/token") == 2)
        provider.routes["/token"] = provider.issue
        with token._fetching.get().lock:
            childs = in_child(token)
        release.set()
        assert len({first, childs, parents.result()}) == 3


def test_a_token_that_the_gateway_refuses_is_replaced(gateway, connect, provider):
    provider.mint = iter([expired(gateway), gateway.identity()] * 2).__next__
    client = connect(token=provider.credentials())
    client.start("t", 0).save(1)
    assert client.acting_as(provider.credentials()).inspect("t").state == 1
    assert provider.count("/token") == 4


def test_a_gateway_that_refuses_every_token_does_not_use_up_the_providers(gateway, make, provider):
    provider.mint = lambda: expired(gateway, lifetime=3600)
    client = make("http", gateway.url, token=provider.credentials())
    for seconds, tokens in [(0, 2), (1, 2), (1, 2), (10, 3)]:
        provider.clock.now += seconds
        with pytest.raises(Unauthenticated, match="expired"):
            client.view("t")
        assert provider.count("/token") == tokens


def test_even_an_unrepeatable_call_outlasts_a_busy_provider(gateway, make, provider):
    first = gateway.client().start("t", 0).checkpoint_id
    answers = iter([refusing(503), provider.issue])
    provider.mint, provider.routes["/token"] = gateway.identity, lambda: next(answers)()
    assert make("http", gateway.url, token=provider.credentials()).rewind("t", first).checkpoint_id == first


def test_a_grant_verifier_replaces_a_refused_token_and_fails_closed_without_one(gateway, provider):
    grant = gateway.client().start("t", 0).renew_grant()
    provider.mint = iter([expired(gateway, "tool"), gateway.identity("tool")]).__next__
    with GrantVerifier(gateway.url, identity=provider.credentials()) as verifier:
        assert verifier.verify(grant, scope=[]).task == "t"
        provider.takes, provider.clock.now = set(), provider.clock.now + 3600
        with pytest.raises(GrantUnverifiable, match="its own identity token") as refusal:
            verifier.verify(grant, scope=[])
    assert "invalid_client" in str(refusal.value.__cause__)


@pytest.mark.parametrize(
    ("answer", "error", "cause"),
    [
        (
            refusing(400, error="invalid_scope", error_description="No\r\nsuch"),
            Unauthenticated,
            "scope: No such.*scope=",
        ),
        (refusing(403, error="access_denied"), Unauthenticated, "access_denied.*audience="),
        (refusing(200, error="bad\x1b"), Unauthenticated, r"bad\\x1b"),
        (
            refusing(401, error="invalid_client", error_description=f"{SECRET} {quote_plus(SECRET)} {BASIC}"),
            Unauthenticated,
            r"\(invalid_client:( \[secret\]){3}\)",
        ),
        (refusing(429, error="too_many_requests"), Unavailable, "too_many_requests.*later"),
        (lambda: (502, {}, SECRET.encode()), Unavailable, "answered 502"),
        (lambda: (307, {"Location": "/moved"}, b""), ConfigurationError, "redirect, which is never followed"),
        (lambda: (404, {}, b"<html>"), ConfigurationError, "answered 404"),
        (lambda: (200, {}, b"[" * 100_000), ConfigurationError, "no access_token"),
        (lambda: (200, {}, b" " * (2**20 + 1)), Unavailable, "too large"),
        (lambda: {"access_token": SECRET}, ConfigurationError, "not a JWT"),
        (lambda: {"access_token": shaped(), "token_type": "DPoP"}, ConfigurationError, "not Bearer"),
    ],
)
def test_a_refusal_names_its_cause_and_never_the_secret(provider, caplog, answer, error, cause):
    caplog.set_level("DEBUG")
    provider.routes["/token"], token = answer, provider.credentials()
    with pytest.raises(error, match=cause) as refusal:
        token()
    shown = [*traceback.format_exception(refusal.value), caplog.text, repr(token), repr(vars(token._endpoint))]
    assert [text for text in shown if SECRET[:16] in text or BASIC in text] == []
    assert provider.count("/moved") == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"issuer": "https://other.invalid"}, "names another issuer"),
        ({"token_endpoint": None}, "token_endpoint of .* is refused"),
        ({"token_endpoint": "http://other.invalid/token"}, "https://"),
        ({"token_endpoint": "https://other.invalid/token"}, "loopback"),
    ],
)
def test_a_flawed_discovery_document_gets_no_secret(provider, change, cause):
    provider.document |= change
    with pytest.raises(ConfigurationError, match=cause):
        provider.credentials()()
    assert [path for path, _, _ in provider.requests] == [DISCOVERY]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"issuer": None}, "either issuer= or token_url="),
        ({"token_url": "https://login.invalid/token"}, "either issuer= or token_url="),
        ({"issuer": "http://login.invalid"}, "https://"),
        ({"issuer": None, "token_url": "https://agent:hunter2@login.invalid"}, "no user name"),
        ({"issuer": "https://agent:hunter2"}, "https://"),
        ({"client_id": None}, "client_id is empty"),
        ({"client_secret": None}, "client_secret is empty"),
        ({"client_secret": "hunter2\nhunter2"}, "one line"),
        ({"scope": 7}, "scope must be"),
        ({"auth_method": "basic"}, "client_secret_basic or client_secret_post"),
        ({"ca": "missing.pem"}, "cannot load missing.pem"),
        ({"timeout": 0}, "positive"),
    ],
)
def test_a_mistake_in_the_arguments_is_refused_at_once(change, cause):
    with pytest.raises(ConfigurationError, match=cause) as refusal:
        ClientCredentials(**{"issuer": "https://login.invalid", "client_id": "agent", "client_secret": SECRET} | change)
    assert "hunter2" not in str(refusal.value)
