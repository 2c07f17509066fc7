import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.identity import callers, jws
from gateway.identity.local import issue_identity
from gateway.identity.settings import IdentitySettings
from gateway.model.errors import ConfigurationError, InvalidValue, Unauthenticated
from gateway.model.identity import Caller, Identity
from tests.identity.helpers import NOW


def issue(keys, subject="claims-agent", **options):
    return issue_identity(keys, IdentitySettings(), subject, now=NOW, **options)


def test_what_is_issued_is_what_is_authenticated(keys, authenticator):
    token = issue(keys, roles=["agent"], scopes=["a", "b"], tenant="acme", on_behalf_of="p", claims={"amr": ["otp"]})
    assert authenticator()(f" {token}\r\n") == Caller(
        identity=Identity(issuer="local", subject="claims-agent", on_behalf_of="p"),
        tenant="acme",
        roles=("agent",),
        scopes=("a", "b"),
        amr=("otp",),
        expires_at=NOW + 3600,
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"subject": "a\nb"}, "subject"),
        ({"on_behalf_of": ""}, "person"),
        ({"roles": ["admin"]}, "choose from agent"),
        ({"scopes": "claims:read"}, "lists"),
        ({"scopes": ["a b"]}, "scope"),
        ({"scopes": [f"{n:0200}" for n in range(200)]}, "fewer"),
        ({"tenant": "a/b"}, "tenant"),
        ({"lifetime": 0}, "lifetime"),
        ({"lifetime": float("nan")}, "lifetime"),
    ],
)
def test_nothing_unusable_is_issued(keys, options, cause):
    with pytest.raises(InvalidValue, match=cause):
        issue(keys, **options)


def test_the_local_issuer_can_be_turned_off(keys, authenticator):
    with pytest.raises(Unauthenticated, match="is off"):
        authenticator(local_issuer=False)(issue(keys))
    with pytest.raises(ConfigurationError, match="is off"):
        issue_identity(keys, IdentitySettings(local_issuer=False), "a", now=NOW)


def test_another_deployment_or_audience_is_refused(keys, other_keys, authenticator):
    with pytest.raises(Unauthenticated, match="another deployment"):
        authenticator()(issue(other_keys))
    with pytest.raises(Unauthenticated, match="audience"):
        authenticator(audience="staging")(issue(keys))


def test_a_cached_identity_expires(keys, authenticator, clock):
    authenticate, token = authenticator(leeway=5), issue(keys, lifetime=60)
    clock.now += 64
    assert authenticate(token) is authenticate(token)
    clock.now += 1
    with pytest.raises(Unauthenticated, match="expired"):
        authenticate(token)


def test_the_cache_is_bounded(keys, authenticator, monkeypatch):
    monkeypatch.setattr(callers, "CACHED_IDENTITIES", 2)
    authenticate, tokens = authenticator(), [issue(keys, name) for name in "abc"]
    first = [authenticate(token) for token in tokens]
    assert authenticate(tokens[2]) is first[2]
    assert authenticate(tokens[0]) is not first[0]


def test_an_identity_outlives_a_rotation_but_not_the_withdrawal_of_its_key(keys, authenticator):
    authenticate, token, kid = authenticator(), issue(keys), keys.signer("identity").public.kid
    keys.rotate()
    assert authenticate(token).tenant == "default"
    keys.mark_compromised(kid, {})
    with pytest.raises(Unauthenticated, match="withdrawn"):
        authenticate(token)


def test_only_the_identity_key_signs_identities(keys, authenticator):
    claims = {"iss": "local", "aud": "checkpoint-gateway", "sub": "a", "tenant": "t", "exp": NOW + 9}
    assert authenticator()(jws.sign(claims, jws.IDENTITY, keys.signer("identity"))).tenant == "t"
    with pytest.raises(Unauthenticated):
        authenticator()(jws.sign(claims, jws.IDENTITY, keys.signer("token")))


def test_changing_any_character_is_refused(keys, authenticator):
    authenticate, token = authenticator(), issue(keys)
    authenticate(token)
    for at, char in enumerate(token):
        with pytest.raises(Unauthenticated):
            authenticate(token[:at] + chr(ord(char) + 1) + token[at + 1 :])


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(st.sampled_from("e30AW-=\0\ud800é"), max_size=6), max_size=4).map(".".join))
def test_any_other_text_is_unauthenticated(authenticator, text):
    with pytest.raises(Unauthenticated):
        authenticator()(text)
