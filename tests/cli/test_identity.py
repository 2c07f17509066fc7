import json
from pathlib import Path

import pytest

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
