"""The SDK with bound tokens. tests/oidc has a real provider, and TLS."""

import ssl
import time
import traceback
from types import SimpleNamespace

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa, x25519

from gateway import Client, ClientCertificate, ConfigurationError, DpopKey, TokenFile, Unauthenticated
from gateway.client._credentials import unverified_claims
from gateway.grants import GrantUnverifiable, GrantVerifier
from tests.api.kit import certificate
from tests.client.support import expired, in_child, run_snippets
from tests.client.test_client_credentials import TokenServer, shaped
from tests.identity.helpers import DISCOVERY, Server
from tests.promises.kit import context

NEVER_CALLED = "https://gateway.invalid"


def pem(key, password=None):
    encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


def test_every_kind_of_call_is_proved(gateway, connect, tmp_path):
    key, file = DpopKey(), tmp_path / "token"
    file.write_text(gateway.identity(proof=key))
    client = connect(token=TokenFile(file), proof=key)
    client.start("a:b@c", 0).save(1)
    client.fork("a:b@c", "fork")
    assert (client.resume("fork").state, len(list(client.history("a:b@c")))) == (1, 2)
    assert len(list(client.acting_as(gateway.identity("auditor", roles=["auditor"], proof=key)).export())) > 3


@pytest.mark.parametrize("thief", [None, DpopKey()], ids=["no key", "another"])
def test_a_stolen_token_is_useless(gateway, connect, thief):
    with pytest.raises(Unauthenticated, match="DPoP key") as refusal:
        connect(token=gateway.identity(proof=DpopKey()), proof=thief).start("t", 0)
    assert refusal.value.code == "proof_required"


def test_acting_as_takes_another_key_or_an_unbound_token(gateway, connect):
    client, other = connect(proof=DpopKey()), DpopKey()
    client.start("t", 0)
    assert client.acting_as(gateway.identity(proof=other), proof=other).resume("t").state == 0


def test_a_source_that_renew_returns_brings_its_own_key(gateway, connect):
    key = DpopKey()
    with TokenServer() as provider:
        provider.mint = lambda: gateway.identity(proof=key)
        client = connect(proof=DpopKey()).acting_as(expired(gateway), renew=lambda: provider.credentials(proof=key))
        client.start("t", 0).save(1)
        assert client.resume("t").state == 1


def test_each_retry_has_a_new_proof(gateway, through_proxy, proxy, monkeypatch):
    monkeypatch.setattr(context(gateway).settings.server, "urls", [proxy.url])
    key = DpopKey()
    proxy.lose_answers("/checkpoints")
    assert through_proxy(token=gateway.identity(proof=key), proof=key).start("t", 0).seq == 1
    assert len({unverified_claims(exchange.headers["dpop"])["jti"] for exchange in proxy.to("/checkpoints")}) == 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_children_make_proofs_of_their_own(gateway):
    client = gateway.client(proof=DpopKey())
    assert [in_child(lambda name=name: client.start(name, 0).seq) for name in "ab"] == [1, 1]


def test_a_clock_that_is_off_is_named_and_costs_no_new_token(gateway):
    key, asked = DpopKey(clock=lambda: time.time() - 3600), []
    client = Client(gateway.url, lambda: asked.append(1) or gateway.identity(proof=key), proof=key)
    with client, pytest.raises(Unauthenticated, match=r"3,6\d\d s behind the gateway's clock"):
        client.view("t")
    assert len(asked) == 1


def test_a_local_client_proves_a_certificate_by_having_its_key(gateway, tmp_path):
    own, other = certificate(tmp_path, "own"), certificate(tmp_path, "other")
    proof = ClientCertificate(*own)
    client = gateway.client(local=True, proof=proof)
    assert client.start("t", 0).seq == 1
    with pytest.raises(Unauthenticated, match="showed another"):
        client.acting_as(gateway.identity(proof=proof), proof=ClientCertificate(*other)).view("t")
    with pytest.raises(ConfigurationError, match="certificate's own private key"):
        ClientCertificate(own[0], other[1])


def test_a_tool_server_proves_its_own_token(gateway):
    key, grant = DpopKey(), gateway.client().start("t", 0).renew_grant()
    token = gateway.identity("tool", proof=key)
    with GrantVerifier(gateway.url, identity=token, proof=key) as verifier:
        assert [verifier.verify(grant, scope=[]).task for _ in "ab"] == ["t", "t"]
    with GrantVerifier(gateway.url, identity=token) as verifier, pytest.raises(GrantUnverifiable, match="401"):
        verifier.verify(grant, scope=[])


def test_a_tool_server_is_told_what_is_wrong_with_its_proof_and_gets_no_new_token(gateway):
    key, asked = DpopKey(clock=lambda: time.time() - 3600), []
    grant, token = gateway.client().start("t", 0).renew_grant(), gateway.identity("tool", proof=key)
    verifier = GrantVerifier(gateway.url, identity=lambda: asked.append(1) or token, proof=key)
    with verifier, pytest.raises(GrantUnverifiable, match=r"401.*behind the gateway's clock"):
        verifier.verify(grant, scope=[])
    assert len(asked) == 1


def test_the_wait_for_a_tool_servers_token_is_not_counted_against_the_gateway(gateway, monkeypatch):
    grant, now = gateway.client().start("t", 0).renew_grant(), [0]
    monkeypatch.setattr("gateway.model.json_client.time", SimpleNamespace(monotonic=lambda: now[-1]))
    with GrantVerifier(gateway.url, identity=lambda: now.append(60) or gateway.identity("tool")) as verifier:
        assert verifier.verify(grant, scope=[]).task == "t"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_tool_server_does_not_read_its_parents_answers(gateway, monkeypatch):
    grant, ports, handle = gateway.client().start("t", 0).renew_grant(), [], httpx.HTTPTransport.handle_request

    def noting_port(transport, request):
        response = handle(transport, request)
        ports.append(response.extensions["network_stream"].get_extra_info("client_addr")[1])
        return response

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", noting_port)
    with GrantVerifier(gateway.url, identity=gateway.identity("tool")) as verifier:
        verifier.verify(grant, scope=[])
        assert in_child(lambda: verifier.verify(grant, scope=[]) and ports[-1]) not in ports


@pytest.mark.parametrize(
    ("make_key", "encoding"),
    [
        (lambda: ec.generate_private_key(ec.SECP521R1()), "utf-8-sig"),
        (ed25519.Ed25519PrivateKey.generate, "utf-16"),
        (lambda: rsa.generate_private_key(65537, 2048), "ascii"),
    ],
)
def test_a_key_file_may_be_of_any_usual_kind(gateway, tmp_path, make_key, encoding):
    data, file = pem(make_key()), tmp_path / "key.pem"
    file.write_text(data.decode(), encoding, newline="\r\n")
    assert gateway.client(proof=DpopKey(file)).start("t", 0).seq == 1
    assert repr(DpopKey(data)) == f"<DpopKey {DpopKey(file).thumbprint}>"


def test_a_key_that_cannot_be_used_is_named_and_never_shown(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    text, (public, private) = pem(key).decode(), certificate(tmp_path, "own")
    unusable = [
        *(rsa.generate_private_key(65537, 1024), x25519.X25519PrivateKey.generate()),
        *(ec.generate_private_key(curve) for curve in (ec.SECP256K1(), ec.SECP224R1())),
    ]
    mistakes = [
        (DpopKey, [text], "not its content"),
        (DpopKey, ["".join(text.splitlines()[1:-1])], "not its content"),
        (DpopKey, [key], "path of a PEM file"),
        (DpopKey, [pem(key, b"password")], "unencrypted"),
        (DpopKey, [public], "not an unencrypted private key"),
        (DpopKey, [tmp_path / "missing"], "cannot read .*missing"),
        *((DpopKey, [pem(other)], "RSA key of 2,048 bits") for other in unusable),
        (ClientCertificate, [public, text], "not its content"),
        (ClientCertificate, [private, public], "holds no certificate"),
        (ClientCertificate, [public], "the same file"),
    ]
    for kind, arguments, cause in mistakes:
        with pytest.raises(ConfigurationError, match=cause) as refusal:
            kind(*arguments)
        assert text.splitlines()[2] not in "".join(traceback.format_exception(refusal.value))


def test_a_proof_that_could_not_be_shown_is_refused_at_once(tmp_path):
    proof = ClientCertificate(*certificate(tmp_path, "own"))
    with TokenServer() as provider, Client(NEVER_CALLED, "token") as plain:
        for mistake, cause in [
            (lambda: Client(NEVER_CALLED, "token", proof="key.pem"), "must be DpopKey"),
            (lambda: Client("http://gateway.invalid", "token", proof=proof), "only over TLS"),
            (lambda: Client(NEVER_CALLED, "token", proof=proof, ca=ssl.create_default_context()), "not an SSLContext"),
            (lambda: Client(NEVER_CALLED, provider.credentials(proof=DpopKey()), proof=DpopKey()), "differs"),
            (lambda: plain.acting_as("token", proof=proof), "make a Client with it"),
            (lambda: provider.credentials(proof=DpopKey(), client_secret=None), "client_secret is empty"),
            (lambda: GrantVerifier(NEVER_CALLED, proof=proof), "pass identity"),
        ]:
            with pytest.raises(ConfigurationError, match=cause):
                mistake()


@pytest.mark.parametrize("claims", [{}, {"cnf": {"jkt": "x" * 43}}])
def test_a_token_that_the_provider_did_not_bind_is_not_used(claims):
    with TokenServer() as provider:
        provider.mint = lambda: shaped(**claims)
        with pytest.raises(ConfigurationError, match="not bound to proof="):
            provider.credentials(proof=DpopKey())()


def test_a_provider_that_wants_nonce_after_nonce_is_asked_twice():
    with TokenServer() as provider:
        provider.routes["/token"] = lambda: (400, {"DPoP-Nonce": "n"}, b'{"error": "use_dpop_nonce"}')
        with pytest.raises(Unauthenticated, match="use_dpop_nonce"):
            provider.credentials(proof=DpopKey())()
    proofs = [unverified_claims(headers["dpop"]) for path, headers, _ in provider.requests if path == "/token"]
    assert [proof.get("nonce") for proof in proofs] == [None, "n"]


def test_a_certificate_goes_to_the_providers_alias_and_may_replace_the_secret(tmp_path):
    own, served = certificate(tmp_path, "own"), certificate(tmp_path, "provider")
    proof, tls = ClientCertificate(*own), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=own[0])
    tls.load_cert_chain(*served)
    tls.verify_mode, token = ssl.CERT_REQUIRED, shaped(cnf={"x5t#S256": proof.thumbprint})
    with Server(tls) as provider, TokenServer() as plain:
        aliases = {"mtls_endpoint_aliases": {"token_endpoint": f"{provider.url}/mtls"}}
        provider.routes[DISCOVERY] = lambda: {"issuer": provider.url, "token_endpoint": f"{plain.url}/token"} | aliases
        provider.routes["/mtls"] = lambda: {"access_token": token}
        assert plain.credentials(issuer=provider.url, client_secret=None, proof=proof, ca=served[0])() == token
    assert (provider.requests[-1][2], plain.requests) == (b"grant_type=client_credentials&client_id=my%3Aagent", [])


def test_the_guides_examples_run(gateway, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agent.key").write_bytes(pem(ec.generate_private_key(ec.SECP256R1())))
    (tmp_path / "agent.jwt").write_text(gateway.identity(proof=DpopKey("agent.key")))
    with TokenServer() as provider:
        names = run_snippets("guides/proof.md", url=gateway.url, issuer=provider.url, secret="unused")
    with names["client"], names["renewing"]:
        assert names["client"].start("t", 0).seq == 1
