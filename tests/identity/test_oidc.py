import hmac
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from gateway.model.encoding import b64url
from gateway.model.errors import ConfigurationError, Unauthenticated, Unavailable
from tests.identity.helpers import DISCOVERY, NOW, Provider, Server, loopback_tls

RSA = rsa.generate_private_key(65537, 2048)


@pytest.mark.parametrize(
    ("algorithm", "key"),
    [
        ("RS256", RSA),
        ("PS384", RSA),
        ("ES384", ec.generate_private_key(ec.SECP384R1())),
        ("EdDSA", ed25519.Ed25519PrivateKey.generate()),
    ],
)
def test_each_family_of_algorithms_works_unless_the_settings_leave_it_out(provider, trusting, algorithm, key):
    provider.add_key("second", key, algorithm)
    assert trusting()(provider.token("second")).identity.issuer == provider.url
    with pytest.raises(Unauthenticated, match="algorithm"):
        trusting(algorithms=["ES256"])(provider.token("second"))


@pytest.mark.parametrize(
    "changes",
    [
        {"aud": ["other", "checkpoint-gateway"]},
        {"iat": NOW + 5, "nbf": NOW + 5},
        {"exp": NOW - 5},
        {"exp": NOW + 60.5},
        {"headers": {"kid": "first", "typ": "application/at+JWT"}},
        {"headers": {"typ": None}},
    ],
)
def test_ordinary_variations_are_accepted(provider, trusting, changes):
    assert trusting()(provider.token(**changes)).identity.subject == "claims-agent"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"aud": "other"}, "audience"),
        ({"aud": "checkpoint-gateway-staging"}, "audience"),
        ({"aud": {"checkpoint-gateway": 1}}, "audience"),
        ({"aud": None}, "audience"),
        ({"iss": "https://login.example"}, "not trusted"),
        ({"iss": ["local"]}, "not a signed JWT"),
        ({"iss": "local"}, "another type"),
        ({"exp": NOW - 30}, "expired"),
        ({"exp": None}, "never expires"),
        ({"exp": str(NOW + 60)}, "not a time"),
        ({"exp": 10**400}, "not a time"),
        ({"exp": float("inf")}, "not a signed JWT"),
        ({"nbf": NOW + 31}, "not valid yet"),
        ({"iat": NOW + 31}, "not valid yet"),
        ({"headers": {"kid": "first", "typ": "logout+jwt"}}, "another type"),
        ({"headers": {"kid": "first", "typ": "gateway-grant+jwt"}}, "is a grant"),
        ({"headers": {"kid": "first", "crit": ["x"], "x": 1}}, "not a signed JWT"),
        ({"padding": "x" * 40_000}, "over 32,768"),
    ],
)
def test_bad_tokens_are_refused_with_the_cause(provider, trusting, changes, cause):
    with pytest.raises(Unauthenticated, match=cause):
        trusting()(provider.token(**changes))


def test_a_claim_given_twice_is_refused(provider, trusting):
    claims = json.dumps({"iss": provider.url, "aud": "checkpoint-gateway", "exp": NOW + 60, "sub": "a"})
    assert trusting()(provider.sign(claims)).identity.subject == "a"
    with pytest.raises(Unauthenticated):
        trusting()(provider.sign(claims[:-1] + ', "sub": "b"}'))


@pytest.mark.parametrize("algorithm", ["none", "HS256"])
def test_no_signature_and_one_keyed_with_the_public_key_are_refused(provider, trusting, algorithm):
    provider.add_key("rsa", RSA, "RS256")
    public = RSA.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    signed = b64url(json.dumps({"alg": algorithm, "kid": "rsa"}).encode()) + "." + provider.token().split(".")[1]
    for signature in ("", b64url(hmac.digest(public, signed.encode(), "sha256"))):
        with pytest.raises(Unauthenticated):
            trusting()(f"{signed}.{signature}")


def test_one_issuer_cannot_sign_for_another(provider, authenticator):
    with Provider() as second:
        authenticate = authenticator(issuers=[{"issuer": each.url, "tenant": "a"} for each in (provider, second)])
        assert authenticate(second.token()).identity.issuer == second.url
        with pytest.raises(Unauthenticated, match="signature"):
            authenticate(second.token(iss=provider.url))


@pytest.mark.filterwarnings("ignore:The RSA key")
@pytest.mark.parametrize(
    ("key", "members"),
    [
        (RSA, {"use": "enc"}),
        (RSA, {"key_ops": ["encrypt"]}),
        (RSA, {"alg": "PS256"}),
        (RSA, {"n": 5}),
        (RSA, {"d": "AQAB"}),
        (rsa.generate_private_key(65537, 1024), {}),
    ],
)
def test_an_unfit_key_is_passed_over_and_spoils_no_other(provider, trusting, key, members):
    provider.add_key("unfit", key, "RS256", **members)
    provider.published |= {"text": "not a key", "secret": {"kty": "oct", "k": "AQAB"}}
    authenticate = trusting()
    assert authenticate(provider.token()).tenant == "acme"
    with pytest.raises(Unauthenticated, match="usable key"):
        authenticate(provider.token("unfit"))


def test_a_new_key_works_at_once(provider, trusting):
    authenticate = trusting()
    authenticate(provider.token())
    provider.add_key("second")
    assert authenticate(provider.token("second")).tenant == "acme"


@pytest.mark.parametrize("change", ["removed", "replaced", "clock set back"])
def test_a_removed_key_stops_working_even_for_a_cached_identity(provider, trusting, clock, change):
    authenticate, token = trusting(), provider.token()
    authenticate(token)
    provider.published.clear()
    if change == "replaced":
        provider.add_key("first")
    clock.now += -300 if change == "clock set back" else 300
    with pytest.raises(Unauthenticated):
        authenticate(token)


def test_unknown_key_ids_cause_no_flood_of_fetches(provider, trusting, clock):
    authenticate = trusting()

    def attempt(number):
        with pytest.raises(Unauthenticated):
            authenticate(provider.token(headers={"kid": f"unknown-{number}"}))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(attempt, range(100)))
    assert provider.count("/keys") == 2
    clock.now += 10
    attempt(100)
    assert provider.count("/keys") == 3


def test_an_outage_has_a_bounded_grace_and_ends(provider, trusting, clock):
    authenticate, token = trusting(keys_max_age=100, keys_grace=200), provider.token()
    authenticate(token)
    provider.down = True
    clock.now += 299
    assert authenticate(token) == authenticate(provider.token(jti="uncached"))
    clock.now += 1
    for _ in range(20):
        with pytest.raises(Unavailable, match="cannot reach"):
            authenticate(token)
    assert provider.count(DISCOVERY) == 2
    provider.down = False
    clock.now += 10
    assert authenticate(token).tenant == "acme"


def test_a_slow_fetch_holds_up_only_the_caller_that_makes_it(provider, trusting, clock):
    authenticate, token = trusting(), provider.token()
    authenticate(token)
    asked, answer, keys = threading.Event(), threading.Event(), provider.routes["/keys"]
    provider.routes["/keys"] = lambda: (asked.set(), answer.wait(10), keys())[-1]
    clock.now += 300
    with ThreadPoolExecutor(1) as pool:
        fetching = pool.submit(authenticate, token)
        assert asked.wait(10)
        assert authenticate(token).tenant == "acme"
        assert not fetching.done()
        answer.set()


@pytest.mark.parametrize(
    ("path", "answer", "cause"),
    [
        (DISCOVERY, {"issuer": "https://login.example"}, "another issuer"),
        (DISCOVERY, (200, {}, b"<html>"), "JSON object"),
        ("/keys", {"keys": "none"}, "JWK Set"),
        ("/keys", (500, {}, b""), "answered 500"),
        ("/keys", (302, {"Location": "/keys"}, b""), "answered 302"),
        ("/keys", (200, {}, b" " * (2**20 + 1)), "too large"),
    ],
)
def test_a_bad_answer_gives_no_keys(provider, trusting, path, answer, cause):
    provider.routes[path] = lambda: answer
    with pytest.raises(Unavailable, match=cause):
        trusting()(provider.token())


def test_jwks_url_stands_in_for_broken_discovery(provider, trusting):
    provider.routes[DISCOVERY] = lambda: {"issuer": provider.url}
    with pytest.raises(Unavailable, match="jwks_uri"):
        trusting()(provider.token())
    assert trusting(jwks_url=f"{provider.url}/keys")(provider.token()).tenant == "acme"


def test_neither_a_proxy_nor_the_token_chooses_where_keys_come_from(provider, trusting, monkeypatch):
    with Server() as elsewhere:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", elsewhere.url)
        token = provider.token(headers={"kid": "first", "jku": elsewhere.url})
        assert jwt.get_unverified_header(token)["jku"]
        assert trusting()(token).tenant == "acme"
        assert elsewhere.requests == []


def test_a_private_certificate_authority_needs_its_file(authenticator, tmp_path):
    tls, ca_file = loopback_tls(tmp_path)
    with Provider(tls) as provider:
        issuer = {"issuer": provider.url, "tenant": "acme"}
        assert authenticator(issuers=[issuer | {"ca_file": ca_file}])(provider.token()).tenant == "acme"
        with pytest.raises(Unavailable, match="certificate"):
            authenticator(issuers=[issuer])(provider.token())
        with pytest.raises(ConfigurationError, match="ca_file"):
            authenticator(issuers=[issuer | {"ca_file": tmp_path / "absent.pem"}])
