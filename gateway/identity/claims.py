"""From a verified token's claims to a caller."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gateway.identity.jws import Claims, Lifetime, seconds
from gateway.model.errors import Unauthenticated
from gateway.model.identity import MAX_SUBJECT_LENGTH, ROLES, SCOPE_PATTERN, TENANT_PATTERN, Caller, Identity

MAX_ACTORS = 8
SUBJECT_RULE = f"1 to {MAX_SUBJECT_LENGTH} characters, none of them control or invisible, with no space at either end"
TENANT_RULE = "1 to 100 letters, digits, dots, underscores or hyphens, starting with a letter or digit"

_TENANT = re.compile(TENANT_PATTERN)
_SCOPE = re.compile(SCOPE_PATTERN)


@dataclass(frozen=True)
class ClaimRules:
    """Where an issuer puts things, and what it may say. The defaults are the local issuer's."""

    tenant: str | None = None
    tenants: Sequence[str] = ("*",)
    tenant_claim: str | list[str] = "tenant"
    roles_claim: str | list[str] = "roles"
    scopes_claim: str | list[str] = "scope"
    role_map: Mapping[str, str | list[str]] | None = None


def is_subject(value: Any) -> bool:
    return (
        isinstance(value, str)
        and 0 < len(value) <= MAX_SUBJECT_LENGTH
        and value.isprintable()
        and value == value.strip()
    )


def is_tenant(value: Any) -> bool:
    return isinstance(value, str) and _TENANT.fullmatch(value) is not None


def is_scope(value: Any) -> bool:
    return isinstance(value, str) and _SCOPE.fullmatch(value) is not None


def read_caller(claims: Claims, rules: ClaimRules) -> Caller:
    identity, earlier_actors = read_delegation(claims, claims["iss"])
    auth_time, acr = seconds(claims, "auth_time"), claims.get("acr")
    return Caller(
        identity=identity,
        earlier_actors=tuple(earlier_actors),
        tenant=_tenant(claims, rules),
        roles=_roles(claims, rules),
        scopes=tuple(dict.fromkeys(filter(is_scope, _names(claims, rules.scopes_claim, spaced=True)))),
        auth_time=None if auth_time is None else int(auth_time),
        amr=tuple(_names(claims, "amr")),
        acr=acr if isinstance(acr, str) else None,
        expires_at=int(Lifetime.of(claims).ends),
    )


def read_delegation(claims: Claims, issuer: str) -> tuple[Identity, list[str]]:
    """RFC 8693: `sub` is the person, the outermost `act` the agent, and each `act` within it an earlier agent."""
    chain = [claims.get("sub")]
    actor = claims.get("act")
    # Another issuer's agent would be taken for this issuer's agent of the same name.
    if isinstance(actor, dict) and actor.get("iss", issuer) != issuer:
        raise Unauthenticated("the token's actor is from another issuer; have one issuer name both person and agent")
    while actor is not None:
        if not isinstance(actor, dict) or len(chain) > MAX_ACTORS:
            raise Unauthenticated(f"the token's `act` is not a chain of up to {MAX_ACTORS} objects; correct the issuer")
        chain.append(actor.get("sub"))
        actor = actor.get("act")
    if not all(map(is_subject, chain)):
        raise Unauthenticated(f"a `sub` in the token is missing or refused; use {SUBJECT_RULE}")
    person, *agents = map(str, chain)
    if not agents:
        return Identity(issuer=issuer, subject=person), []
    return Identity(issuer=issuer, subject=agents[0], on_behalf_of=person), agents[1:]


def delegation_claims(identity: Identity, earlier_actors: Sequence[str] = ()) -> Claims:
    """What `read_delegation` reads."""
    if identity.on_behalf_of is None:
        if earlier_actors:
            raise ValueError("only a delegated identity has earlier actors")
        return {"sub": identity.subject}
    nested: Claims = {}
    for subject in reversed([identity.subject, *earlier_actors]):
        nested = {"act": {"sub": subject, **nested}}
    return {"sub": identity.on_behalf_of, **nested}


def _tenant(claims: Claims, rules: ClaimRules) -> str:
    if rules.tenant is not None:
        return rules.tenant
    tenant = _find(claims, rules.tenant_claim)
    if isinstance(tenant, list) and len(tenant) == 1:  # directory attributes often arrive as lists
        (tenant,) = tenant
    if not is_tenant(tenant):
        raise Unauthenticated(f"the token's claim {rules.tenant_claim!r} must name one tenant; use {TENANT_RULE}")
    if tenant not in rules.tenants and "*" not in rules.tenants:
        raise Unauthenticated("the token's issuer may not speak for that tenant; add it to the issuer's `tenants`")
    return str(tenant)


def _roles(claims: Claims, rules: ClaimRules) -> tuple[str, ...]:
    # A group called "former operator" is one name. Only a claim that also holds the scopes is split at spaces.
    names = _names(claims, rules.roles_claim, spaced=rules.roles_claim == rules.scopes_claim)
    if rules.role_map is not None:
        mapped = [rules.role_map.get(name, []) for name in names]
        names = [role for roles in mapped for role in ([roles] if isinstance(roles, str) else roles)]
    return tuple(dict.fromkeys(name for name in names if name in ROLES))


def _names(claims: Claims, path: str | list[str], *, spaced: bool = False) -> list[str]:
    value = _find(claims, path)
    if value is None:
        return []
    if isinstance(value, str):
        return value.split(" ") if spaced else [value]
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return value
    raise Unauthenticated(f"the token's claim {path!r} is not text or a list of text; check the issuer's settings")


def _find(claims: Claims, path: str | list[str]) -> Any:
    if isinstance(path, str):
        path = [path] if path in claims or "://" in path else path.split(".")
    value: Any = claims
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
