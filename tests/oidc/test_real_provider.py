"""API calls and introspection, with a provider and a client that we did not write."""

import asyncio
import hashlib
import json
import os
import ssl
import subprocess
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from gateway import AsyncClient, Client, ConfigurationError, Unauthenticated, Unavailable
from gateway.client._credentials import unverified_claims
from gateway.grants import GrantVerifier, InvalidGrant
from gateway.model.encoding import b64url
from tests.api.kit import certificate
from tests.client.support import ASSESS
from tests.oidc.harness import HERE, OTHER_RESOURCE
from tests.programs import program

READING = {"next_actions": [ASSESS]}


@pytest.mark.parametrize(("name", "method"), [("agent", None), ("posting-agent", "client_secret_post")])
def test_an_agent_saves_and_resumes_on_one_token(provider, served, name, method):
    before = provider.issued(name)
    with Client(served.url, token=provider.credentials(name, auth_method=method), ca=served.ca) as client:
        client.start(name, {"step": 1}, record=READING)
        task, owner = client.resume(name), client.view(name).owner
    assert (task.state, sorted(task.scopes)) == ({"step": 1}, ["claims:read"])
    assert (owner.issuer, owner.subject, provider.issued(name) - before) == (provider.url, name, 1)


def test_coroutines_share_one_token(provider, served):
    token, before = provider.credentials(issuer=None, token_url=f"{provider.url}/token"), provider.issued("agent")

    async def work():
        async with AsyncClient(served.url, token, ca=served.ca) as client:
            return await asyncio.gather(*(client.start(f"async-{number}", number) for number in range(3)))

    assert [task.state for task in asyncio.run(work())] == [0, 1, 2]
    assert provider.issued("agent") - before == 1


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"client_secret": "not the secret"}, Unauthenticated, "invalid_client.*check client_id and client_secret"),
        ({"resource": "https://unknown.example.com"}, Unauthenticated, "invalid_target.*check resource="),
        ({"resource": OTHER_RESOURCE}, Unauthenticated, "another audience"),
        ({"resource": None}, ConfigurationError, "not a JWT.*resource="),
        ({"ca": None}, Unavailable, "not trusted.*ca="),
    ],
)
def test_a_mistake_is_named(provider, served, change, error, cause):
    token = provider.credentials(**change)
    with Client(served.url, token, ca=served.ca, retries=0) as client, pytest.raises(error, match=cause):
        client.view("none")


def test_a_tool_server_confirms_grants_under_its_client_credentials(provider, served, agent):
    agent.start("confirmed", 0, record=READING)
    grant = agent.resume("confirmed").grant
    with GrantVerifier(served.url, identity=provider.credentials("tool"), ca_file=served.ca) as verifier:
        assert verifier.verify(grant, scope="claims:read").task == "confirmed"
        agent.resume("confirmed")
        with pytest.raises(InvalidGrant, match="withdrawn"):
            verifier.verify(grant, scope="claims:read")


def test_openid_client_introspects_in_each_way(provider, served, agent):
    agent.start("introspected", 0, record=READING)
    old, live = (agent.resume("introspected").grant for _ in range(2))
    tool, ways = provider.credentials("tool")(), ("basic", "post", "bearer")
    cases = [(tool, live), (tool, old), ("not.an.identity", live)]
    asked = {
        "packages": str(program("openid-client")),
        "endpoint": f"{served.url}/v1/grants/introspect",
        "calls": [{"way": way, "identity": identity, "token": token} for identity, token in cases for way in ways],
    }
    environment = {"PATH": os.defpath, "NODE_EXTRA_CA_CERTS": str(served.ca)}
    command = [program("node"), HERE / "introspect.mjs"]
    printed = subprocess.check_output(command, input=json.dumps(asked), env=environment, text=True, timeout=120)
    outcomes, claims = json.loads(printed), unverified_claims(live)
    standard = {"active": True} | {name: claims[name] for name in ("scope", "sub", "exp", "iat", "aud", "iss", "jti")}
    assert [{name: outcome.get(name) for name in standard} for outcome in outcomes[:3]] == [standard] * 3
    assert outcomes[3:6] == [{"active": False}] * 3
    assert outcomes[6:] == [{"thrown": "OAUTH_WWW_AUTHENTICATE_CHALLENGE", "status": 401}] * 3


def test_the_provider_binds_a_token_to_a_dpop_key(provider):
    key = ec.generate_private_key(ec.SECP256R1())
    jwk = jwt.get_algorithm_by_name("ES256").to_jwk(key.public_key(), as_dict=True)
    claims = {"jti": os.urandom(8).hex(), "htm": "POST", "htu": f"{provider.url}/token", "iat": int(time.time())}
    proof = jwt.encode(claims, key, "ES256", {"typ": "dpop+jwt", "jwk": jwk})
    answer = provider.ask_for_token("dpop-agent", headers={"dpop": proof}).json()
    thumbprint = b64url(hashlib.sha256(json.dumps(jwk, sort_keys=True, separators=(",", ":")).encode()).digest())
    assert (answer["token_type"], unverified_claims(answer["access_token"])["cnf"]) == ("DPoP", {"jkt": thumbprint})
    assert provider.ask_for_token("dpop-agent").status_code == 400


def test_the_provider_binds_a_token_to_a_client_certificate(provider, tmp_path):
    files = certificate(tmp_path, "client")
    token = provider.ask_for_token("mtls-agent", client_certificate=files).json()["access_token"]
    thumbprint = b64url(hashlib.sha256(ssl.PEM_cert_to_DER_cert(files[0].read_text())).digest())
    assert unverified_claims(token)["cnf"] == {"x5t#S256": thumbprint}
    assert provider.ask_for_token("mtls-agent").status_code == 400
