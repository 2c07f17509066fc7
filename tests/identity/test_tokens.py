import jwt
import pytest

from gateway.identity import jws
from gateway.identity.local import issue_identity
from gateway.identity.settings import IdentitySettings
from gateway.identity.tokens import read_grant, read_resume_token, sign_grant, sign_resume_token
from gateway.model.errors import InvalidValue, Unauthenticated
from gateway.model.identity import Identity
from tests.identity.helpers import NOW, grant_claims, resume_claims

ALONE = Identity(issuer="local", subject="claims-agent")
MANY_RESOURCES = [f"{n:024x}" for n in range(1000)]
KINDS = [(resume_claims, sign_resume_token, read_resume_token), (grant_claims, sign_grant, read_grant)]


@pytest.mark.parametrize(
    "changes", [{}, {"scopes": []}, {"scopes": ["b", "a"]}, {"holder": ALONE}, {"acknowledge": MANY_RESOURCES}]
)
def test_a_resume_token_reads_back_exactly(keys, changes):
    claims = resume_claims(**changes)
    assert read_resume_token(sign_resume_token(claims, keys, keys.deployment), keys, keys.deployment) == claims


@pytest.mark.parametrize(
    "changes",
    [{"scopes": []}, {"earlier_actors": ["b", "a"]}, {"holder": ALONE, "effect_key": None, "action_digest": None}],
)
def test_a_grant_reads_back_exactly_even_after_a_rotation(keys, changes):
    token = sign_grant(grant_claims(**changes), keys, keys.deployment)
    keys.rotate()
    assert read_grant(token, keys, keys.deployment) == grant_claims(**changes)


def test_a_plain_jwt_library_reads_a_grant(keys):
    claims = grant_claims(scopes=["a", "b"], earlier_actors=["planner"])
    token = sign_grant(claims, keys, keys.deployment)
    key = jwt.PyJWKSet.from_dict(keys.jwks())[jwt.get_unverified_header(token)["kid"]]
    assert jwt.decode(token, key, ["EdDSA"], {"verify_exp": False}, audience="tools") == {
        "iss": f"urn:checkpoint-gateway:{keys.deployment}",
        "aud": "tools",
        "sub": "person-1",
        "sub_iss": "https://login.example",
        "act": {"sub": "claims-agent", "act": {"sub": "planner"}},
        "jti": "tok_1",
        "iat": NOW,
        "exp": NOW + 60,
        "scope": "a b",
        "tenant": "acme",
        "task": "claim-4711",
        "task_uid": "tsk_1",
        "epoch": 3,
        "generation": 1,
        "effect_key": "payout",
        "action_digest": claims.action_digest,
        "idempotency_key": "k1",
    }


def test_no_kind_of_token_passes_as_another(keys, authenticator):
    deployment = keys.deployment
    readers = {
        issue_identity(keys, IdentitySettings(), "a", now=NOW): authenticator(),
        sign_resume_token(resume_claims(), keys, deployment): lambda text: read_resume_token(text, keys, deployment),
        sign_grant(grant_claims(audience="checkpoint-gateway"), keys, deployment): (
            lambda text: read_grant(text, keys, deployment)
        ),
    }
    for own, read in readers.items():
        assert read(own).tenant
        for other in readers.keys() - {own}:
            with pytest.raises(Unauthenticated, match=r"the token is an? .*; send"):
                read(other)


@pytest.mark.parametrize(("claims", "sign", "read"), KINDS)
def test_another_deployments_token_is_refused(keys, other_keys, claims, sign, read):
    for token in (sign(claims(), other_keys, keys.deployment), sign(claims(), keys, other_keys.deployment)):
        with pytest.raises(Unauthenticated, match="another deployment"):
            read(token, keys, keys.deployment)


@pytest.mark.parametrize(("claims", "sign", "read"), KINDS)
def test_claims_cannot_move_under_another_signature(keys, claims, sign, read):
    first, second = (sign(claims(epoch=epoch), keys, keys.deployment).rsplit(".", 1) for epoch in (1, 2))
    with pytest.raises(Unauthenticated, match="signature"):
        read(f"{first[0]}.{second[1]}", keys, keys.deployment)


@pytest.mark.parametrize("changes", [{"aud": "tools"}, {"epoch": "3"}, {"task": None}, {"scope": 1}, {"sub_iss": 1}])
def test_a_signed_resume_token_with_wrong_claims_is_refused(keys, changes):
    wire = jwt.decode(sign_resume_token(resume_claims(), keys, keys.deployment), options={"verify_signature": False})
    with pytest.raises(Unauthenticated):
        read_resume_token(jws.sign(wire | changes, jws.RESUME, keys.signer("token")), keys, keys.deployment)


def test_narrow_a_scope_with_a_space_never_becomes_two(keys):
    with pytest.raises(InvalidValue):
        sign_grant(grant_claims(scopes=["claims:read payments:write"]), keys, keys.deployment)
