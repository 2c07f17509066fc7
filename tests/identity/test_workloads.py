"""Claim rules, claims in other places, key files and trust domains."""

import json

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519
from pydantic import ValidationError

from gateway import ConfigurationError, Unauthenticated, Unavailable
from gateway.identity.settings import IssuerSettings
from gateway.model.encoding import b64url
from tests.identity.helpers import NOW

GITHUB, GOOGLE = "https://token.actions.githubusercontent.com", "https://accounts.google.com"
OWN = "https://login.example"


def entry(issuer=OWN, **settings):
    return IssuerSettings(issuer=issuer, tenant="acme", **settings)


@pytest.mark.parametrize(
    ("when", "claims", "matches"),
    [
        ({"sub": "bot-*", "env": "prod"}, {"sub": "bot-1", "env": "prod"}, True),
        ({"sub": "bot-*", "env": "prod"}, {"sub": "bot-1"}, False),
        ({"sub": "bot-?"}, {"sub": "bot-12"}, False),
        ({"sub": "bot"}, {"sub": "Bot"}, False),
        ({"team": "bot"}, {"team": "bot\n"}, False),
        ({"team": "a.c"}, {"team": "abc"}, False),
        ({"actor": "dependabot[bot]"}, {"actor": "dependabot[bot]"}, True),
        ({"actor": "dependabot[bot]"}, {"actor": "dependabotb"}, False),
        ({"team": [" a ", "b"]}, {"team": ["c", "a"]}, True),
        ({"team": "a*"}, {"team": {"a": "a"}}, False),
        ({"team": "None"}, {}, False),
        ({"id": 7, "staff": True}, {"id": "7", "staff": True}, True),
        ({"staff": True}, {"staff": 1}, False),
        ({"kubernetes.io.pod.name": "p"}, {"kubernetes.io": {"pod": {"name": "p"}}}, True),
        ({"kubernetes": {"io": {"namespace": "n"}}}, {"kubernetes.io": {"namespace": "n"}}, True),
        ({"https://a.example/app": {"team": "t"}}, {"https://a.example/app": {"team": "t"}}, True),
    ],
)
def test_a_rule_gives_its_roles_and_scopes_if_all_of_it_matches(trusting, provider, when, claims, matches):
    authenticate = trusting(rules=[{"when": when, "roles": ["agent"], "scopes": ["pay"]}])
    caller = authenticate(provider.token(**claims, roles=["auditor"], scope="read"))
    assert (caller.roles, caller.scopes) == (("auditor", "agent")[: 1 + matches], ("read", "pay")[: 1 + matches])


@pytest.mark.parametrize(
    ("issuer", "when"),
    [
        *((OWN, {"sub": glob}) for glob in ("*", "?*", "*:*", "*@*.*", "system:serviceaccount:*", "repo:*/*")),
        (OWN, {}),
        (OWN, {"sub": "spiffe://acme.example/*"}),
        (OWN, {"sub": ["bot", "*"]}),
        (OWN, {"aud": "checkpoint-gateway", "iss": OWN, "email_verified": True}),
        *((GITHUB, {"repository": glob}) for glob in ("*/claims", "acme*", "acme*/claims")),
        (GITHUB, {"ref": "refs/heads/main", "job_workflow_ref": "acme/shared/*"}),
        (GITHUB, {"sub": "repo:acme*"}),
        (GOOGLE, {"email": "*.iam.gserviceaccount.com"}),
        (GOOGLE, {"email": "*acme.example"}),
        (GOOGLE, {"email": "bot*@gmail.com"}),
        (GOOGLE, {"email": "*@developer.gserviceaccount.com"}),
    ],
)
def test_a_rule_that_could_match_everybody_must_say_so(issuer, when):
    with pytest.raises(ValidationError, match=r"rule 1 could match everybody.*everybody = true"):
        entry(issuer, rules=[{"when": when, "roles": ["agent"]}])
    assert entry(issuer, rules=[{"when": when, "roles": ["agent"], "everybody": True}]).rules


@pytest.mark.parametrize(
    ("issuer", "when"),
    [
        (GITHUB, {"sub": "repo:acme@1/claims@2:*"}),
        (GITHUB, {"repository": ["acme/*", "acme-labs/x"]}),
        (f"{GITHUB}/acme-enterprise", {"ref": "refs/heads/main"}),
        (GOOGLE, {"hd": "acme.example"}),
        (GOOGLE, {"email": "bea@gmail.com"}),
    ],
)
def test_a_rule_that_names_its_owner_is_accepted(issuer, when):
    assert not entry(issuer, rules=[{"when": when}]).rules[0].everybody


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"rules": [{"when": {"sub": bad}}]}, "give 'sub' a glob") for bad in ("", " ", [], {}, 1.5, [["a"]])),
        ({"rules": [{"when": {"sub": "a"}, "roles": ["admin"]}]}, "'approver'"),
        ({"rules": [{"when": {"sub": "a"}, "scopes": ["a b"]}]}, "scopes"),
        ({"rules": [{"when": {"sub": "a"}, "role": "agent"}]}, "role"),
        ({"audience_claim": "client_id", "audience": "c", "rules": [{"when": {"client_id": "c"}}]}, "everybody"),
        *(({"rules": [{"when": {"sub": glob}}]}, "everybody") for glob in ("system:*", "*:serviceaccount:*", "repo*")),
        *(
            ({"issuer": "spiffe://acme.example", "jwks_file": "b", "rules": [{"when": {"sub": glob}}]}, "everybody")
            for glob in ("spiffe:*", "spiffe://*.example/*", "*acme*")
        ),
        ({"scopes_claim": "scp", "scopes_claims": ["roles"]}, "list every claim there"),
        ({"jwks_url": OWN, "jwks_file": "keys.json"}, "either jwks_url or jwks_file"),
        ({"issuer": "spiffe://acme.example"}, "give its bundle"),
        ({"issuer": "spiffe://acme.example/ns", "jwks_file": "bundle.json"}, "trust domain alone"),
    ],
)
def test_a_mistake_in_the_settings_is_named(settings, message):
    with pytest.raises(ValidationError, match=message):
        entry(**settings)


@pytest.mark.parametrize(
    ("settings", "claims", "message"),
    [
        ({"subject_claim": "oid"}, {}, "'oid' is missing"),
        ({"subject_claim": "email"}, {"email": "a@b.example", "email_verified": False}, "not verified"),
        ({"rules": [{"when": {"email": "*@b.example"}}]}, {"email": "a@b.example", "email_verified": "false"}, "verif"),
        ({"audience_claim": "client_id", "audience": ["a", "b"]}, {"client_id": "c"}, "`client_id` includes 'a' or"),
        ({"people_clients": []}, {}, "names no client"),
        ({"people_clients": ["a"], "client_claim": "app"}, {"azp": "a"}, "names no client in app"),
        ({"groups_claim": "groups"}, {"groups": [1]}, "list of text"),
        ({"groups_claim": "groups"}, {"_claim_names": {"groups": "src1"}}, "group overage"),
        ({"roles_claim": "groups"}, {"hasgroups": True}, "group overage"),
        ({"rules": [{"when": {"groups": "g"}}]}, {"_claim_names": {"groups": "src1"}}, "group overage"),
    ],
)
def test_a_token_is_refused_only_over_what_the_settings_ask_of_it(trusting, provider, settings, claims, message):
    with pytest.raises(Unauthenticated, match=message):
        trusting(**settings)(provider.token(**claims))
    assert trusting()(provider.token(**claims)).identity.subject == "claims-agent"


def test_several_claims_give_scopes_and_a_list_is_still_one_path(trusting, provider):
    token = provider.token(roles=["a"], scp="b c")
    assert trusting(scopes_claims=["roles", "scp"])(token).scopes == ("a", "b", "c")
    assert trusting(scopes_claim=["roles", "scp"])(token).scopes == ()


@pytest.mark.parametrize("published", [{}, {"alg": "EdDSA"}, {"alg": "Ed25519"}])
def test_ed25519_is_accepted_under_its_own_name(trusting, provider, published):
    key = ed25519.Ed25519PrivateKey.generate()
    provider.add_key("ed", key, "EdDSA", **published)

    def token(algorithm, signer=key):
        signed = f"{b64url(json.dumps({'alg': algorithm, 'kid': 'ed'}).encode())}.{provider.token().split('.')[1]}"
        return f"{signed}.{b64url(signer.sign(signed.encode()))}"

    assert trusting()(token("Ed25519")).identity.subject == "claims-agent"
    for refused in (token("Ed448"), token("Ed25519", ed25519.Ed25519PrivateKey.generate())):
        with pytest.raises(Unauthenticated):
            trusting()(refused)


def publish(provider, file, encoding="utf-8"):
    file.write_text(json.dumps({"keys": [*provider.published.values()]}, indent=1), encoding, newline="\r\n")
    return file


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_file_is_read_again_as_it_changes(trusting, provider, clock, tmp_path, encoding):
    file = publish(provider, tmp_path / "keys.json", encoding)
    authenticate, old = trusting(jwks_file=file), provider.token()
    assert authenticate(old).tenant == "acme"
    provider.add_key("second")
    del provider.published["first"]
    publish(provider, file, encoding)
    assert authenticate(provider.token("second")).tenant == "acme"
    with pytest.raises(Unauthenticated):
        authenticate(old)
    file.unlink()
    clock.now += 1201
    with pytest.raises(Unavailable, match="cannot read"):
        authenticate(provider.token("second"))
    assert provider.requests == []


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "cannot read"), ("", "not JSON"), ("[]", "not a JWK Set"), ('{"keys": [{}]}', "no usable")],
)
def test_a_key_file_that_is_wrong_stops_start_up(trusting, tmp_path, text, message):
    if text is not None:
        (tmp_path / "keys.json").write_text(text)
    with pytest.raises(ConfigurationError, match=f"{message}.*jwks_file"):
        trusting(jwks_file=tmp_path / "keys.json")


def test_a_trust_domain_speaks_only_for_its_own_ids(authenticator, provider, tmp_path):
    domain, bundle = "spiffe://acme.example", publish(provider, tmp_path / "bundle.json")
    authenticate = authenticator(issuers=[{"issuer": domain, "tenant": "acme", "jwks_file": bundle}])
    for issuer in (None, domain, "https://spire.acme.example"):
        assert authenticate(provider.token(iss=issuer, sub=f"{domain}/bot")).identity.issuer == domain
    for issuer in (None, domain):
        for subject in ("spiffe://acme.example.evil/bot", "bot"):
            with pytest.raises(Unauthenticated):
                authenticate(provider.token(iss=issuer, sub=subject))
    unsigned = jwt.encode({"sub": f"{domain}/bot", "aud": "checkpoint-gateway", "exp": NOW + 9}, "k" * 32)
    with pytest.raises(Unauthenticated, match="algorithm"):
        authenticate(unsigned)
