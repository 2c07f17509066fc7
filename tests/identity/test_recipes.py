"""Each recipe of docs/guides/providers.md, with tokens in its provider's shape. No real service is called."""

import json
import re
import time
from contextlib import ExitStack
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from gateway import Client, Denied, Unauthenticated
from gateway.testing import TemporaryGateway
from tests.programs import program
from tests.promises.kit import denied, digest, payment

PAGE = (Path(__file__).parents[2] / "docs" / "guides" / "providers.md").read_text(encoding="utf-8")
RECIPES = dict(re.findall(r"^## ([^\n]+).*?```toml\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE))
OID, PRINCIPAL = "5d1b7c0e-3f4a-4b6c-9d2e-7a8b9c0d1e2f", "0c9d8e7f-6a5b-4c3d-8e2f-1a0b9c8d7e6f"
SCOPES = ["claims:read", "payments:write"]

# `agent` can pay, as `identity`. `person` can approve, but not through the agent's client. `stranger` cannot start.
SHAPES = {
    "Microsoft Entra ID": {
        "all": {"aud": "GATEWAY_APP_ID", "tid": "DIRECTORY_ID", "ver": "2.0", "azpacr": "1"},
        "agent": {"sub": PRINCIPAL, "oid": PRINCIPAL, "azp": "AGENT_APP_ID", "roles": ["agent", *SCOPES]},
        "identity": ("AGENT_APP_ID", PRINCIPAL),
        "person": {"sub": "pairwise", "oid": OID, "azp": "CONSOLE_APP_ID", "roles": ["approver"], "scp": "access"},
        "client": "azp",
        "stranger": {"sub": "other", "oid": "other", "azp": "OTHER_APP_ID"},
    },
    "Okta": {
        "all": {"aud": "api://checkpoint-gateway", "ver": 1},
        "agent": {"sub": "AGENT_CLIENT_ID", "cid": "AGENT_CLIENT_ID", "scp": SCOPES},
        "identity": ("AGENT_CLIENT_ID", None),
        "person": {"sub": "bea@acme.example", "uid": "00u1", "cid": "CONSOLE_CLIENT_ID", "groups": ["Claims Leads"]},
        "client": "cid",
        "stranger": {"sub": "OTHER", "cid": "OTHER", "scp": SCOPES},
    },
    "Auth0": {
        "all": {"aud": ["https://gateway.example.com", "https://acme.eu.auth0.com/userinfo"]},
        "agent": {"sub": "M2M@clients", "azp": "M2M", "gty": "client-credentials"}
        | {"permissions": ["gateway:agent", *SCOPES]},
        "identity": ("M2M", "M2M@clients"),
        "person": {"sub": "auth0|64f1", "azp": "CONSOLE_CLIENT_ID", "permissions": ["gateway:approve"]}
        | {"scope": "openid", "https://acme.example/groups": ["treasury"]},
        "client": "azp",
        "stranger": {"sub": "OTHER@clients", "azp": "OTHER", "scope": "gateway:agent", "permissions": []},
    },
    "Keycloak": {
        "all": {"aud": ["checkpoint-gateway", "account"], "typ": "Bearer"},
        "agent": {"sub": OID, "azp": "claims-bot", "scope": " ".join(SCOPES)}
        | {"realm_access": {"roles": ["offline_access", "claims-bots"]}},
        "identity": ("claims-bot", OID),
        "person": {"sub": PRINCIPAL, "azp": "gateway-console", "realm_access": {"roles": ["claims-leads"]}},
        "client": "azp",
        "stranger": {"sub": "other", "azp": "other", "realm_access": {"roles": ["agent"]}},
    },
    "Amazon Cognito": {
        "all": {"token_use": "access", "version": 2},
        "agent": {"sub": "AGENT_CLIENT_ID", "client_id": "AGENT_CLIENT_ID", "scope": "gateway/claims"},
        "identity": ("AGENT_CLIENT_ID", None),
        "person": {"sub": OID, "client_id": "CONSOLE_CLIENT_ID", "username": "bea", "cognito:groups": ["claims-leads"]},
        "client": "client_id",
        "stranger": {"sub": OID, "aud": "AGENT_CLIENT_ID", "token_use": "id"},
    },
    "Google": {
        "all": {"aud": "checkpoint-gateway", "email_verified": True},
        "agent": {"sub": "1047", "azp": "1047", "email": "claims-payer@acme-prod.iam.gserviceaccount.com"},
        "identity": ("claims-payer@acme-prod.iam.gserviceaccount.com", None),
        "stranger": {"sub": "2291", "azp": "2291", "email": "claims-payer@not-acme-prod.iam.gserviceaccount.com"},
    },
    "Kubernetes": {
        "all": {"aud": ["checkpoint-gateway"], "kubernetes.io": {"namespace": "claims", "pod": {"name": "payer-0"}}},
        "agent": {"sub": "system:serviceaccount:claims:payer"},
        "identity": ("system:serviceaccount:claims:payer", None),
        "stranger": {"sub": "system:serviceaccount:claims-test:payer"},
    },
    "GitHub Actions": {
        "all": {"aud": "checkpoint-gateway", "repository": "acme/claims", "repository_owner_id": "4711", "run_id": "9"},
        "agent": {"sub": "repo:acme/claims:ref:refs/heads/main", "ref": "refs/heads/main"},
        "identity": ("repo:acme/claims:ref:refs/heads/main", None),
        "stranger": {"sub": "repo:acme/claims:pull_request", "ref": "refs/pull/7/merge"},
    },
    "SPIFFE": {
        "all": {"iss": None, "aud": ["checkpoint-gateway"]},
        "agent": {"sub": "spiffe://acme.example/ns/claims/sa/payer"},
        "identity": ("spiffe://acme.example/ns/claims/sa/payer", None),
        "stranger": {"sub": "spiffe://acme.example/ns/web/sa/payer"},
    },
}


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    """Gives a gateway with every recipe, and a function that makes clients. Each issuer's keys come from a file."""
    program("opa")
    folder, settings = tmp_path_factory.mktemp("keys"), []
    keys = {"RS256": rsa.generate_private_key(65537, 2048), "ES256": ec.generate_private_key(ec.SECP256R1())}
    algorithms = {name: "ES256" if name == "SPIFFE" else "RS256" for name in RECIPES}
    for number, (name, recipe) in enumerate(RECIPES.items()):
        key = jwt.get_algorithm_by_name(algorithms[name]).to_jwk(keys[algorithms[name]].public_key(), as_dict=True)
        uses = ["x509-svid", "jwt-svid"] if name == "SPIFFE" else ["sig"]
        (file := folder / f"{number}.json").write_text(
            json.dumps({"keys": [key | {"use": use, "kid": "k"} for use in uses]})
        )
        recipe = re.sub(r"jwks_file = .*\n", "", recipe)
        settings.append(recipe.replace("]]\n", f"]]\njwks_file = {json.dumps(str(file))}\n", 1))

    with TemporaryGateway(settings="\n".join(settings)) as gateway, ExitStack() as clients:

        def client(name, claims):
            standard = {"iss": re.search(r'issuer = "(.*)"', RECIPES[name])[1], "exp": int(time.time()) + 3600}
            said = {key: value for key, value in (standard | SHAPES[name]["all"] | claims).items() if value is not None}
            token = jwt.encode(said, keys[algorithms[name]], algorithms[name], {"kid": "k"})
            return clients.enter_context(Client(gateway.url, token, retries=0))

        yield gateway, client
        gateway.verify()


@pytest.mark.parametrize("name", sorted({*SHAPES, *RECIPES}))
def test_an_agent_pays_with_a_persons_approval_and_a_stranger_cannot_start(company, name):
    (gateway, client), shape, task_id = company, SHAPES[name], name.replace(" ", "-")
    task = client(name, shape["agent"]).start(task_id, 1)
    owner = gateway.operator().view(task_id).owner
    assert (owner.subject, owner.on_behalf_of) == shape["identity"]
    with denied("approval_required"):
        task.start_effect("pay", payment())

    if "person" in shape:
        borrowed = shape["person"] | {shape["client"]: shape["agent"][shape["client"]]}
        with denied("delegated_approver", "self_approval"):
            client(name, borrowed).approve(task_id, digest(payment()))
    approver = client(name, shape["person"]) if "person" in shape else gateway.approver()
    approver.approve(task_id, digest(payment()))
    assert task.effect("pay", payment(), run=lambda _: "paid") == "paid"

    with pytest.raises(Unauthenticated if name in ("Google", "GitHub Actions", "Amazon Cognito") else Denied):
        client(name, shape["stranger"]).start(f"{task_id}-2", 1)


def test_policy_sees_groups_the_client_and_only_the_listed_claims(company):
    gateway, client = company
    gateway.add_policy(
        "show",
        """package gateway.manage
        deny contains {"code": "shown", "message": json.marshal([who.groups, who.client, who.claims])} if {
            input.request.task_id == "show"
            who := input.caller
        }""",
    )

    def shown(name, **more):
        with pytest.raises(Denied) as caught:
            client(name, SHAPES[name]["agent"] | more).start("show", 1)
        return json.loads(caught.value.reasons[0].message)

    assert shown("Microsoft Entra ID", groups=[OID]) == [[OID], "AGENT_APP_ID", {}]
    assert shown("Kubernetes") == [[], None, {"kubernetes.io.pod.name": "payer-0"}]
    assert shown("GitHub Actions")[2] == {"repository": "acme/claims", "ref": "refs/heads/main", "run_id": "9"}
