"""Bound tokens at the API. The proofs here are made by hand, so that each test can bend one in one way."""

import base64
import hashlib
import json
import secrets
import ssl
import time
from collections import defaultdict

import httpx
import jwt
import pytest
import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from pydantic import ValidationError

from gateway import ClientCertificate
from gateway.model.encoding import b64url
from gateway.model.routes import ROUTES
from gateway.settings import ServerSettings
from gateway.storage.database.transactions import unavailable
from gateway.storage.tables import schema
from tests.api.kit import answer_on, begun, certificate
from tests.client.support import expired
from tests.promises.kit import context

PATH, INTROSPECT, PUBLIC = "/v1/tasks", "/v1/grants/introspect", "https://gateway.example.com"


def sha256(text):
    return b64url(hashlib.sha256(text.encode()).digest())


class Holder:
    """A key, and a token that is bound to it."""

    def __init__(self, gateway, key=None, algorithm="ES256", **cnf):
        self.url, self.key, self.algorithm = gateway.url, key or ec.generate_private_key(ec.SECP256R1()), algorithm
        self.jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(self.key.public_key(), as_dict=True)
        self.jwk.pop("key_ops", None)
        self.cnf = {"jkt": sha256(json.dumps(self.jwk, sort_keys=True, separators=(",", ":"))), **cnf}
        self.token = gateway.identity(claims={"cnf": self.cnf})

    def proof(self, header=None, key=None, **changes):
        claims = {"jti": secrets.token_hex(8), "htm": "GET", "htu": self.url + PATH, "iat": time.time()}
        claims = {name: value for name, value in (claims | {"ath": sha256(self.token)} | changes).items() if value}
        header = {"typ": "dpop+jwt", "alg": self.algorithm, "jwk": self.jwk} | (header or {})
        signed = ".".join(b64url(json.dumps(part).encode()) for part in (header, claims))
        return f"{signed}.{b64url(jwt.get_algorithm_by_name(self.algorithm).sign(signed.encode(), key or self.key))}"

    def headers(self, proof=None, **changes):
        return {"authorization": f"DPoP {self.token}", "dpop": proof or self.proof(**changes)}


@pytest.fixture
def holder(gateway):
    return Holder(gateway)


def used_proofs(gateway):
    with context(gateway).storage.database.read() as tx:
        return tx.scalar(sa.select(sa.func.count()).select_from(schema.proofs))


def refusal(answer):
    assert answer.status_code == 401
    return f"{answer.json()['code']}: {answer.json()['detail']}"


@pytest.mark.parametrize(
    ("key", "algorithm"),
    [
        (lambda: ec.generate_private_key(ec.SECP384R1()), "ES384"),
        (ed25519.Ed25519PrivateKey.generate, "EdDSA"),
        (lambda: rsa.generate_private_key(65537, 2048), "PS256"),
    ],
)
def test_a_proof_works_once(gateway, http, key, algorithm):
    holder = Holder(gateway, key(), algorithm)
    headers = holder.headers(jti="one")
    assert http.get(PATH, headers=headers).status_code == 200
    for again in (headers, holder.headers(jti="one", iat=time.time() + 5)):
        assert "proof_invalid: the DPoP proof has been used" in refusal(http.get(PATH, headers=again))
    assert http.get(PATH, headers=Holder(gateway).headers(jti="one")).status_code == 200


def test_no_route_takes_a_bound_token_without_its_proof_even_just_after_its_owner(http, holder):
    assert http.get(PATH, headers=holder.headers()).status_code == 200
    for route in ROUTES.values():
        path = route.path.format_map(defaultdict(lambda: "x"))
        with_proof = holder.headers(htm=route.method, htu=holder.url + path)
        answer = http.request(route.method, path, headers=with_proof | {"authorization": f"Bearer {holder.token}"})
        assert "proof_required: the token is bound to a DPoP key" in refusal(answer)


def test_introspection_has_no_way_round(gateway, http, holder):
    del http.headers["authorization"]
    form, proved = {"token": "x"}, {"htm": "POST", "htu": gateway.url + INTROSPECT}
    assert http.post(INTROSPECT, data=form, headers=holder.headers(**proved)).json() == {"active": False}
    assert (
        http.post(INTROSPECT, data=form | {"client_secret": "x"}, headers=holder.headers(**proved)).status_code == 400
    )
    answers = [
        http.post(INTROSPECT, data=form, auth=("tool", holder.token), headers={"dpop": holder.proof(**proved)}),
        http.post(INTROSPECT, data=form | {"client_secret": holder.token}),
        http.post(INTROSPECT, data=form, headers={"authorization": f"Bearer {holder.token}"}),
    ]
    assert [refusal(answer).partition(":")[0] for answer in answers] == ["proof_required"] * 3


def private_jwk(holder):
    return jwt.get_algorithm_by_name("ES256").to_jwk(holder.key, as_dict=True)


def weak_jwk():
    return jwt.get_algorithm_by_name("RS256").to_jwk(rsa.generate_private_key(65537, 1024).public_key(), as_dict=True)


FLAWS = [
    (lambda holder: "nonsense", "not one signed JWT"),
    (lambda holder: "W10.W10.c2ln", "not one signed JWT"),
    (lambda holder: f"{holder.proof()}, {holder.proof()}", "not one signed JWT"),
    (lambda holder: holder.proof({"alg": "none"}).rpartition(".")[0] + ".", "not one signed JWT"),
    (lambda holder: holder.proof({"crit": ["x"]}), "not one signed JWT"),
    (lambda holder: holder.proof(more="x" * 8192), "up to 8,192"),
    (lambda holder: holder.proof({"typ": "JWT"}), "`typ`"),
    (lambda holder: holder.proof({"alg": "none"}), "`alg`"),
    (lambda holder: holder.proof({"alg": "HS256"}), "`alg`"),
    (lambda holder: holder.proof({"alg": ["ES256"]}), "`alg`"),
    (lambda holder: holder.proof({"jwk": None}), "no usable public key"),
    (lambda holder: holder.proof({"jwk": holder.jwk | {"x": 7}}), "no usable public key"),
    (lambda holder: holder.proof({"jwk": holder.jwk | {"y": holder.jwk["x"]}}), "no usable public key"),
    (lambda holder: holder.proof({"jwk": weak_jwk(), "alg": "RS256"}), "2,048 bits"),
    (lambda holder: holder.proof({"jwk": private_jwk(holder)}), "private or secret key"),
    (lambda holder: holder.proof({"jwk": {"kty": "oct", "k": "c2VjcmV0"}, "alg": "HS256"}), "private or secret key"),
    (lambda holder: holder.proof(key=ec.generate_private_key(ec.SECP256R1())), "signature"),
    (lambda holder: holder.proof(htm="POST"), "`htm` to GET"),
    (lambda holder: holder.proof(htm=None), "`htm`"),
    (lambda holder: holder.proof(htu=None), "names no URL"),
    (lambda holder: holder.proof(htu=PATH), "names no URL"),
    (lambda holder: holder.proof(htu="http://x:port/"), "names no URL"),
    (lambda holder: holder.proof(htu="http://xn--/"), "URL"),
    (lambda holder: holder.proof(htu=holder.url.replace("//", "//name@") + PATH), "no user name"),
    (lambda holder: holder.proof(htu=holder.url.replace("http", "https") + PATH), "server.urls"),
    (lambda holder: holder.proof(htu=f"http://127.0.0.1{PATH}"), "server.urls"),
    (lambda holder: holder.proof(htu=f"{holder.url}{PATH}/t"), "another path"),
    (lambda holder: holder.proof(ath=None), "`ath`"),
    (lambda holder: holder.proof(ath=sha256("another")), "`ath`"),
    (lambda holder: holder.proof(iat=None), "`iat`"),
    (lambda holder: holder.proof(iat="now"), "`iat`"),
    (lambda holder: holder.proof(iat=1e300), "`iat`"),
    (lambda holder: holder.proof(iat=time.time() - 62), "s behind the gateway's clock"),
    (lambda holder: holder.proof(iat=time.time() + 120), "s ahead of the gateway's clock"),
    (lambda holder: holder.proof(jti=None), "`jti`"),
    (lambda holder: holder.proof(jti=7), "`jti`"),
    (lambda holder: holder.proof(jti="x" * 257), "`jti`"),
]


def test_a_flawed_proof_is_refused_with_its_cause_and_writes_nothing(gateway, http, holder):
    before = used_proofs(gateway)
    for number, (flawed, cause) in enumerate(FLAWS):
        answer = http.get(PATH, headers=holder.headers(flawed(holder)))
        assert refusal(answer).startswith("proof_invalid"), number
        assert cause in refusal(answer), number
        assert answer.headers["www-authenticate"].startswith('DPoP error="invalid_dpop_proof", error_description="the')
    assert used_proofs(gateway) == before


@pytest.mark.parametrize("count", [0, 2])
def test_there_is_exactly_one_proof(http, holder, count):
    headers = [("authorization", f"DPoP {holder.token}"), *(("dpop", holder.proof()) for _ in range(count))]
    assert "exactly one" in refusal(http.get(PATH, headers=headers))


def test_a_good_proof_does_not_help_the_wrong_token(gateway, http, holder):
    before, thief = used_proofs(gateway), Holder(gateway)
    for token, cause in [
        (holder.token, "bound to another DPoP key"),
        (gateway.identity(), "not bound to a key"),
        (gateway.identity(claims={"cnf": {"jkt": ["x"]}}), "not a SHA-256 thumbprint"),
        (expired(gateway, bound_to=thief.cnf), "expired"),
        ("not.a.token", "not a signed JWT"),
    ]:
        thief.token = token
        answer = http.get(PATH, headers=thief.headers())
        assert cause in refusal(answer)
        assert answer.headers["www-authenticate"].startswith('DPoP error="invalid_token"')
    assert used_proofs(gateway) == before


def test_a_bearer_is_told_of_dpop_only_when_it_needs_it(http, holder):
    bound, other = (http.get(PATH, headers={"authorization": f"Bearer {token}"}) for token in (holder.token, "x"))
    assert bound.headers["www-authenticate"].startswith('Bearer error="invalid_token", error_description="')
    assert '", DPoP algs="RS256 ' in bound.headers["www-authenticate"]
    assert other.headers["www-authenticate"] == "Bearer"


def test_no_body_is_read_before_the_proof(gateway, holder):
    identity = f"DPoP {holder.token}"
    with begun(gateway.url, "POST", "/v1/resume", authorization=identity, dpop="x", content_length=10) as connection:
        status, problem = answer_on(connection)
    assert (status, problem["code"]) == (401, "proof_invalid")


def test_a_proof_for_another_server_is_refused_whatever_the_request_calls_this_one(serving, holder):
    named = {"host": "other.example", "x-forwarded-host": "other.example", "x-forwarded-proto": "https"}
    for settings in ({}, {"trusted_proxies": ["127.0.0.1"]}, {"trusted_proxies": ["127.0.0.1"], "urls": [PUBLIC]}):
        http = serving(**settings)
        for scheme in ("http", "https"):
            answer = http.get(PATH, headers=named | holder.headers(htu=f"{scheme}://other.example{PATH}"))
            assert "does not know as its own address" in refusal(answer)
        own = holder.headers(htu=f"http://localhost:{http.base_url.port}{PATH}")
        assert http.get(PATH, headers=own).status_code == (401 if settings else 200)


@pytest.mark.parametrize(
    ("htu", "status"),
    [
        (f"{PUBLIC}/v1/tasks/a:b", 404),
        ("HTTPS://Gateway.Example.com:443/v1/x/../%74asks/a%3ab?query#fragment", 404),
        ("http://[::1]:8/agents/v1/tasks/a:b", 404),
        ("http://[::1]:8/v1/tasks/a:b", 401),
        (f"{PUBLIC}/agents/v1/tasks/a:b", 401),
        (f"{PUBLIC}/v1/tasks/A:b", 401),
        (f"{PUBLIC}.other.example/v1/tasks/a:b", 401),
    ],
)
def test_an_address_may_be_spelt_in_any_way(gateway, http, holder, monkeypatch, htu, status):
    monkeypatch.setattr(context(gateway).settings.server, "urls", [PUBLIC, "http://[::1]:8/agents/"])
    assert http.get("/v1/tasks/a%3Ab", headers=holder.headers(htu=htu)).status_code == status


def test_the_rate_limit_counts_only_the_owner_and_comes_before_any_write(gateway, serving, holder):
    http, before = serving(requests_per_second=0.001, burst=2, urls=[gateway.url]), used_proofs(gateway)
    stolen = [http.get(PATH, headers=holder.headers("x")).status_code for _ in range(3)]
    own = [http.get(PATH, headers=holder.headers()).status_code for _ in range(4)]
    assert (stolen, own, used_proofs(gateway) - before) == ([401] * 3, [200, 200, 429, 429], 2)


def test_a_store_that_fails_is_a_503_and_spends_no_proof(gateway, http, holder, monkeypatch):
    def failing(*_):
        raise unavailable("the database failed")

    headers = holder.headers()
    with monkeypatch.context() as patch:
        patch.setattr("gateway.storage.tables.proofs.insert_if_absent", failing)
        answer = http.get(PATH, headers=headers)
    assert (answer.status_code, answer.json()["code"]) == (503, "storage_unavailable")
    assert http.get(PATH, headers=headers).status_code == 200


def forwarded(file):
    return f":{base64.b64encode(ssl.PEM_cert_to_DER_cert(file.read_text())).decode()}:"


def test_a_proxys_certificate_counts_only_from_it_and_only_when_turned_on(gateway, serving, tmp_path):
    own, other = certificate(tmp_path, "own"), certificate(tmp_path, "other")
    token = gateway.identity(proof=ClientCertificate(*own))

    def get(http, *certificates):
        return http.get(
            PATH, headers=[("authorization", f"Bearer {token}"), *(("client-cert", c) for c in certificates)]
        )

    for settings in (
        {"trusted_proxies": ["127.0.0.1"]},
        {"trusted_proxies": ["127.0.0.2"], "client_cert_header": True},
    ):
        assert "showed none" in refusal(get(serving(**settings), forwarded(own[0])))
    http = serving(trusted_proxies=["127.0.0.1"], client_cert_header=True)
    assert get(http, forwarded(own[0])).status_code == 200
    assert "showed none" in refusal(get(http))
    assert "showed another" in refusal(get(http, forwarded(other[0])))
    for malformed in ([forwarded(own[0])] * 2, [forwarded(own[0]).strip(":")], [":a:"]):
        assert "Client-Cert is malformed" in refusal(get(http, *malformed))
    with httpx.Client(base_url=http.base_url, headers={"client-cert": forwarded(own[0])}, trust_env=False) as tool:
        assert tool.post(INTROSPECT, data={"token": "x"}, auth=("tool", token)).json() == {"active": False}


def test_a_token_that_is_bound_twice_needs_both_proofs(gateway, serving, tmp_path):
    files = certificate(tmp_path, "own")
    holder = Holder(gateway, **{"x5t#S256": ClientCertificate(*files).thumbprint})
    http = serving(trusted_proxies=["127.0.0.1"], client_cert_header=True, urls=[gateway.url])
    shown = {"client-cert": forwarded(files[0])}
    attempts = [holder.headers(), {"authorization": f"Bearer {holder.token}"} | shown, holder.headers() | shown]
    assert [http.get(PATH, headers=headers).status_code for headers in attempts] == [401, 401, 200]


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"client_cert_header": True}, "trusted_proxies"),
        ({"tls_client_optional": True}, "tls_client_ca"),
        ({"urls": ["gateway.example.com"]}, "as clients do"),
        ({"urls": ["https://*.example.com"]}, "as clients do"),
        ({"urls": ["https://999.1.1.1"]}, "its host"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, remedy):
    with pytest.raises(ValidationError, match=remedy):
        ServerSettings(**settings)
