import pytest
from pydantic import ValidationError

from gateway.identity.settings import IdentitySettings
from gateway.model.errors import Unauthenticated
from gateway.model.identity import Identity
from tests.identity.helpers import NOW


def chain(length):
    return {"sub": f"agent-{length}", "act": chain(length - 1)} if length else None


def test_delegation_names_the_person_the_agent_and_earlier_agents(provider, trusting):
    caller = trusting()(provider.token(sub="person-1", act=chain(3)))
    assert caller.identity == Identity(issuer=provider.url, subject="agent-3", on_behalf_of="person-1")
    assert caller.earlier_actors == ("agent-2", "agent-1")


@pytest.mark.parametrize(
    "act", ["agent", {}, [], False, {"sub": "a", "act": {"sub": 1}}, {"sub": "a", "iss": "local"}, chain(9)]
)
def test_a_doubtful_actor_is_refused_rather_than_dropped(provider, trusting, act):
    with pytest.raises(Unauthenticated, match=r"`act`|`sub`|actor"):
        trusting()(provider.token(act=act))


@pytest.mark.parametrize("subject", [None, "", 7, "a\nb", "a\0", "a\u202e", "a\u200b", " a", "a\ud800", "a" * 256])
def test_bad_subjects_are_refused_in_every_position(provider, trusting, subject):
    for claims in ({"sub": subject}, {"act": {"sub": subject}}):
        with pytest.raises(Unauthenticated):
            trusting()(provider.token(**claims))


@pytest.mark.parametrize("subject", ["auth0|123", "spiffe://corp/ns/a", "代理 1", "a" * 255])
def test_real_subjects_come_through_unchanged(provider, trusting, subject):
    assert trusting()(provider.token(sub=subject)).identity.subject == subject


@pytest.mark.parametrize(
    ("path", "claims"),
    [
        ("realm_access.roles", {"realm_access": {"roles": ["agent", "offline_access", "agent"]}}),
        ("https://corp.example/roles", {"https://corp.example/roles": "agent"}),
        (["https://corp.example/app", "roles"], {"https://corp.example/app": {"roles": ["agent"]}}),
        ("scope", {"scope": "openid agent"}),
    ],
)
def test_claims_may_be_nested_or_named_by_url(provider, trusting, path, claims):
    assert trusting(roles_claim=path)(provider.token(roles=["operator"], **claims)).roles == ("agent",)


def test_with_a_role_map_only_mapped_names_give_roles(provider, trusting):
    authenticate = trusting(role_map={"Claims Leads": ["approver", "auditor"], "bots": "agent"})
    assert authenticate(provider.token(roles=["Claims Leads", "operator"])).roles == ("approver", "auditor")
    assert authenticate(provider.token(roles="bots")).roles == ("agent",)


def test_a_group_name_with_a_space_is_not_two_roles(provider, trusting):
    assert trusting()(provider.token(roles="former operator")).roles == ()


@pytest.mark.parametrize("scopes", ["a:read  b:write a:read", ["a:read", "b:write", "not one"]])
def test_scopes_are_text_or_a_list(provider, trusting, scopes):
    assert trusting(scopes_claim="scp")(provider.token(scp=scopes)).scopes == ("a:read", "b:write")


@pytest.mark.parametrize("claims", [{"roles": {"operator": False}}, {"scope": [1]}])
def test_roles_or_scopes_of_another_shape_are_refused(provider, trusting, claims):
    with pytest.raises(Unauthenticated, match="list of text"):
        trusting()(provider.token(**claims))


def test_how_the_caller_signed_in_is_kept(provider, trusting):
    caller = trusting()(provider.token(auth_time=NOW - 9, amr=["pwd", "otp"], acr="gold", exp=NOW + 9))
    assert (caller.auth_time, caller.amr, caller.acr, caller.expires_at) == (NOW - 9, ("pwd", "otp"), "gold", NOW + 9)


def test_an_issuer_speaks_only_for_its_tenants(provider, trusting):
    assert trusting(tenant="acme")(provider.token(tenant="other")).tenant == "acme"
    authenticate = trusting(tenants=["a", "b"], tenant_claim="org.id")
    assert authenticate(provider.token(org={"id": ["b"]})).tenant == "b"
    with pytest.raises(Unauthenticated, match="may not speak"):
        authenticate(provider.token(org={"id": "c"}))


@pytest.mark.parametrize("tenant", [None, "", "*", "../a", "a\n", "a" * 101, 7, ["a", "b"]])
def test_a_bad_tenant_is_refused(provider, trusting, tenant):
    with pytest.raises(Unauthenticated, match="one tenant"):
        trusting(tenants=["*"])(provider.token(tenant=tenant))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"issuer": "http://login.example"}, "https"),
        ({"issuer": "local"}, "https"),
        ({"jwks_url": "http://login.example/keys"}, "https"),
        ({"tenant": None}, "either tenant"),
        ({"tenants": ["b"]}, "either tenant"),
        ({"tenant_claim": "tid"}, "ignores tenant_claim"),
        ({"role_map": {"admins": "admin"}}, "operator"),
        ({"algorithms": ["HS256"]}, "RS256"),
        ({"keys_grace": float("inf")}, "finite"),
        ({"audiance": "x"}, "audiance"),
    ],
)
def test_unsafe_or_mistyped_settings_are_refused(changes, cause):
    with pytest.raises(ValidationError, match=cause):
        IdentitySettings(issuers=[{"issuer": "https://login.example", "tenant": "a"} | changes])


def test_an_issuer_is_listed_once():
    with pytest.raises(ValidationError, match="twice"):
        IdentitySettings(issuers=[{"issuer": "https://login.example", "tenant": name} for name in "ab"])
