"""The local issuer: identity tokens signed with the deployment's own key."""

from collections.abc import Iterable
from typing import Any

from gateway.identity import jws
from gateway.identity.claims import SUBJECT_RULE, TENANT_RULE, delegation_claims, is_scope, is_subject, is_tenant
from gateway.identity.settings import IdentitySettings
from gateway.model.bindings import Binding
from gateway.model.encoding import new_id
from gateway.model.errors import ConfigurationError, InvalidValue
from gateway.model.identity import ROLES, Identity
from gateway.model.keys import Keys

LOCAL_ISSUER = "local"

_MAX_LIFETIME = 10 * 366 * 86_400


def issue_identity(
    keys: Keys,
    settings: IdentitySettings,
    subject: str,
    *,
    roles: Iterable[str] = (),
    scopes: Iterable[str] = (),
    groups: Iterable[str] = (),
    tenant: str = "default",
    on_behalf_of: str | None = None,
    lifetime: float = 3600.0,
    bound_to: Binding | None = None,
    now: float,
    claims: dict[str, Any] | None = None,
) -> str:
    """Sign an identity token. `claims` are laid over the standard ones unchecked, to add `amr` or a longer `act`."""
    if not settings.local_issuer:
        raise ConfigurationError("the local issuer is off; use your identity provider, or set identity.local_issuer")
    if isinstance(roles, str) or isinstance(scopes, str) or isinstance(groups, str):
        raise InvalidValue("roles, scopes and groups are lists; put a single one in a list")
    roles, scopes, groups = (list(dict.fromkeys(names)) for names in (roles, scopes, groups))
    if not is_subject(subject):
        raise InvalidValue(f"the subject is refused; use {SUBJECT_RULE}")
    if on_behalf_of is not None and not is_subject(on_behalf_of):
        raise InvalidValue(f"the person acted for is refused; use {SUBJECT_RULE}")
    if not is_tenant(tenant):
        raise InvalidValue(f"the tenant is refused; use {TENANT_RULE}")
    if not set(roles) <= set(ROLES):
        raise InvalidValue(f"a role is unknown; choose from {', '.join(ROLES)}")
    if not all(map(is_scope, scopes)):
        raise InvalidValue(
            "a scope is refused; give each one separately, as 1 to 200 ASCII characters with no space, double quote "
            "or backslash"
        )
    if not all(map(is_subject, groups)):
        raise InvalidValue(f"a group is refused; use {SUBJECT_RULE}")
    if not 0 < lifetime <= _MAX_LIFETIME:
        raise InvalidValue("the lifetime is refused; give a positive number of seconds, up to ten years")
    standard = {
        "iss": LOCAL_ISSUER,
        "aud": settings.audience,
        **delegation_claims(Identity(issuer=LOCAL_ISSUER, subject=subject, on_behalf_of=on_behalf_of)),
        "jti": new_id("id"),
        "iat": int(now),
        "exp": max(int(now + lifetime), int(now) + 1),
        "tenant": tenant,
        "roles": roles,
        "scope": " ".join(scopes),
        **({"groups": groups} if groups else {}),
        **({"cnf": bound_to} if bound_to else {}),
    }
    return jws.sign(standard | (claims or {}), jws.IDENTITY, keys.signer("identity"))
