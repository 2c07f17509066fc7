import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization

from gateway import ClientCertificate, DpopKey
from tests.api.kit import certificate
from tests.cli.kit import run
from tests.identity.helpers import Provider


@pytest.fixture
def provider():
    run("init", ".")
    with Provider() as server:
        Path("gateway.toml").write_text(f"""
            [[identity.issuers]]
            issuer = "{server.url}"
            tenant = "default"
            people_clients = ["console"]
            [[identity.issuers.rules]]
            when = {{ azp = "bot", env = "prod" }}
            roles = ["agent"]
            scopes = ["pay"]
        """)
        yield server


def explain(token, *options, code=0):
    result = run("identity", "explain", "--token-file", "-", *options, stdin=f"\ufeff{token}\r\n", code=code)
    assert token.split(".")[2] not in result.output
    return json.loads(result.stdout) if options else result.stdout


def test_explain_shows_the_identity_and_each_rule(provider):
    said = explain(provider.token(sub="pat", azp="bot", env="prod", exp=2**32))
    assert f"Accepted as bot for pat ({provider.url})" in said
    assert "matches, and gives agent, pay" in said

    token = provider.token(azp="bot", env="\x1b[2Jtest", exp=2**32)
    said = explain(token)
    assert 'no match: env is "\\u001b[2Jtest", not "prod"' in said
    assert "It has no role" in said
    assert explain(token, "--json")["rules"][0]["unmet"] == [
        {"claim": "env", "wanted": ["prod"], "found": "\x1b[2Jtest"}
    ]


@pytest.mark.parametrize(
    ("claims", "shown"),
    [
        ({"exp": 86_400}, ["has expired", "1970-01-02T00:00:00Z"]),
        ({"exp": 1e300}, ["not a time"]),
        ({"aud": "graph"}, ["another audience", '"graph"']),
        ({"iss": "https://other.example"}, ["not trusted", "identity.issuers has http://127.0.0.1"]),
        ({"azp": None}, ["names no client"]),
    ],
)
def test_explain_says_why_a_token_is_refused(provider, claims, shown):
    token = provider.token(**{"azp": "bot", "exp": 2**32} | claims)
    said = explain(token, code=1)
    assert [text for text in shown if text not in said] == []
    assert explain(token, "--json", code=1)["caller"] is None


def test_a_local_token_has_its_groups(provider):
    token = run("identity", "issue", "bea", "--role", "approver", "--group", "risk", "--group", "Team A").stdout.strip()
    explanation = explain(token, "--json")
    assert (explanation["issuer"], explanation["caller"]["groups"]) == ("local", ["risk", "Team A"])


@pytest.mark.parametrize("kind", ["jkt", "x5t#S256"])
def test_a_bound_token_is_explained_and_needs_its_key(gateway, home, monkeypatch, kind):
    public, private = certificate(home, "agent")
    thumbprint, proving = ClientCertificate(public, private).thumbprint, ["--proof-certificate", public]
    if kind == "jkt":
        key = serialization.load_pem_private_key(private.read_bytes(), None).public_key()
        public.write_bytes(
            key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        )
        thumbprint, proving = DpopKey(private).thumbprint, []
    monkeypatch.setenv("GATEWAY_CONFIG", str(gateway.folder))
    issue = ["identity", "issue", "agent", "--role", "agent", "--tenant", gateway.tenant, "--bind"]
    assert "openssl pkey -pubout" in run(*issue, private, code=2).output
    token = run(*issue, public).stdout.strip()
    assert f"thumbprint {thumbprint}. Each call must prove it." in explain(token)
    assert explain(token, "--json")["bound_to"] == {kind: thumbprint}

    gateway.client().start("t", 0)
    where = ["--url", gateway.url] if kind == "jkt" else []
    for command in (["task", "list", *where], ["policy", "eval", "--task", "t", "--print-input"]):
        assert "proof_required" in run(*command, "--token", token, code=1).output
        run(*command, "--token", token, "--proof-key", private, *proving)


def test_explain_says_when_a_binding_is_not_enforced_or_is_missing(provider):
    claims = {"azp": "bot", "exp": 2**32}
    assert "Without require_proof" in explain(provider.token(cnf={"jkt": "x" * 43}, **claims))
    settings = Path("gateway.toml")
    settings.write_text(settings.read_text().replace("people_clients", "require_proof = true\npeople_clients"))
    assert "not bound to a key" in explain(provider.token(**claims), code=1)
