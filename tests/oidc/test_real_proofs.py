"""`require_proof` over HTTPS with two workers, and a provider and a client that we did not write."""

import asyncio
import json
import os
import subprocess

import pytest

from gateway import AsyncClient, Client, ClientCertificate, DpopKey, Unauthenticated, Unavailable
from gateway.client._credentials import identity_headers
from gateway.grants import GrantVerifier
from tests.api.kit import certificate
from tests.console.support import Plain
from tests.oidc.harness import HERE, RESOURCE, SCOPE, OidcProvider, ServedGateway
from tests.programs import program
from tests.storage.helpers import together


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """The gateway's TLS accepts the first two."""
    folder = tmp_path_factory.mktemp("certificates")
    files = {name: certificate(folder, name) for name in ("own", "other", "unknown")}
    (folder / "clients.pem").write_bytes(files["own"][0].read_bytes() + files["other"][0].read_bytes())
    return {name: ClientCertificate(*pair) for name, pair in files.items()} | {"ca": folder / "clients.pem"}


@pytest.fixture(scope="module")
def strict(certificates):
    served = ServedGateway()
    server = f"workers = 2\ntls_client_ca = '{certificates['ca']}'\ntls_client_optional = true"
    with (
        OidcProvider(served.console_url, dpop_nonces=True) as provider,
        served.trusting(provider, issuer="require_proof = true", server=server),
    ):
        yield provider, served


@pytest.mark.parametrize("name", ["dpop-agent", "mtls-agent"])
def test_an_agent_and_a_tool_server_work_with_bound_tokens_and_a_thief_does_not(strict, certificates, name):
    provider, served = strict
    own, other = (DpopKey(), DpopKey()) if name == "dpop-agent" else (certificates["own"], certificates["other"])
    token = provider.credentials(name, proof=own)

    async def resume():
        async with AsyncClient(served.url, token, ca=served.ca) as client:
            return await client.resume(name)

    with Client(served.url, token, ca=served.ca) as client:
        client.start(name, 0).save(1)
        assert asyncio.run(resume()).state == 1
        grant = client.resume(name).renew_grant()
    with GrantVerifier(served.url, identity=token, ca_file=served.ca) as verifier:
        assert verifier.verify(grant, scope=[]).task == name
    for proof in (None, other):
        with Client(served.url, token(), ca=served.ca, proof=proof) as thief, pytest.raises(Unauthenticated) as refusal:
            thief.view(name)
        assert refusal.value.code == "proof_required"


def test_an_unbound_token_and_an_unknown_certificate_are_refused(strict, certificates):
    provider, served = strict
    for token, error, cause in [
        (provider.credentials(), Unauthenticated, "not bound to a key"),
        (provider.credentials("mtls-agent", proof=certificates["unknown"]), Unavailable, "trusts the client cert"),
    ]:
        with Client(served.url, token, ca=served.ca, retries=0) as client, pytest.raises(error, match=cause):
            client.view("t")
    with served.http() as http:
        assert http.get("/v1/tasks").headers["www-authenticate"].startswith('Bearer, DPoP algs="')


def test_one_proof_sent_on_many_connections_passes_once(strict):
    provider, served = strict
    key = DpopKey()
    headers = identity_headers(provider.credentials("dpop-agent", proof=key)(), key, "GET", f"{served.url}/v1/tasks")

    def send(_):
        with served.http() as http:
            return http.get("/v1/tasks", headers=headers).status_code

    assert sorted(together(send, range(12))) == [200] + [401] * 11


def test_openid_clients_proofs_are_accepted_and_it_reads_our_challenges(strict):
    provider, served = strict
    algorithms = ["ES256", "PS256", "Ed25519"]
    asked = {
        **{"packages": str(program("openid-client")), "issuer": provider.url, "gateway": served.url},
        **{"secret": provider.secrets["dpop-agent"], "asked": {"scope": SCOPE, "resource": RESOURCE}},
        "algorithms": algorithms,
    }
    authorities = served.folder / "both.pem"
    authorities.write_bytes(served.ca.read_bytes() + provider.ca.read_bytes())
    environment = {"PATH": os.defpath, "NODE_EXTRA_CA_CERTS": str(authorities)}
    command = [program("node"), HERE / "dpop.mjs"]
    printed = subprocess.check_output(command, input=json.dumps(asked), env=environment, text=True, timeout=120)
    expected = [201, 200, [["dpop", "invalid_token"]], [["bearer", "invalid_token"], ["dpop", None]]]
    assert json.loads(printed) == dict.fromkeys(algorithms, expected)


def test_a_person_with_no_certificate_signs_in_to_the_console(strict):
    with Plain(strict[1].console_url, follow_redirects=True) as visitor:
        login = visitor.get("/console/sign-in/sso")
        landed = visitor.post(login.url, data={"name": "maria"})
        assert (landed.status_code, landed.url.path) == (200, "/console/")
        assert "maria" in landed.text
