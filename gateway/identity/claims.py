"""From a verified token's claims to a caller."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gateway.identity import paths, rules
from gateway.identity.jws import Claims, Lifetime, seconds
from gateway.identity.settings import ClaimSettings
from gateway.model.errors import Unauthenticated
from gateway.model.identity import MAX_SUBJECT_LENGTH, ROLES, SCOPE_PATTERN, TENANT_PATTERN, Caller, Identity

MAX_ACTORS = 8
SUBJECT_RULE = f"1 to {MAX_SUBJECT_LENGTH} characters, none of them control or invisible, with no space at either end"
TENANT_RULE = "1 to 100 letters, digits, dots, underscores or hyphens, starting with a letter or digit"

_TENANT = re.compile(TENANT_PATTERN)
_SCOPE = re.compile(SCOPE_PATTERN)
_CLIENT_CLAIMS = ("azp", "client_id", "appid", "cid")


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


def read_caller(claims: Claims, settings: ClaimSettings) -> Caller:
    _require_no_overage(claims, settings)
    identity, earlier_actors = read_delegation(claims | {"sub": _subject(claims, settings)}, settings.issuer)
    client = _client(claims, settings)
    of_people = client in (settings.people_clients or ())
    by_client = False
    if settings.people_clients is not None and client and not of_people:
        if identity.on_behalf_of is None and client not in (identity.subject, claims.get("sub")):
            identity, by_client = Identity(issuer=settings.issuer, subject=client, on_behalf_of=identity.subject), True
        elif identity.on_behalf_of is not None and client not in (*identity.subjects, *earlier_actors):
            earlier_actors = _with_actor(earlier_actors, client)
    matched = _matching_rules(claims, settings)
    scopes = (name for path in settings.scope_paths for name in paths.names(claims, path, spaced=True))
    auth_time, acr = seconds(claims, "auth_time"), claims.get("acr")
    return Caller(
        identity=identity,
        earlier_actors=tuple(earlier_actors),
        tenant=_tenant(claims, settings),
        roles=tuple(dict.fromkeys([*_roles(claims, settings), *(role for rule in matched for role in rule.roles)])),
        scopes=tuple(dict.fromkeys([*filter(is_scope, scopes), *(name for rule in matched for name in rule.scopes)])),
        groups=tuple(dict.fromkeys(_groups(claims, settings))),
        client=client,
        people_client=of_people,
        delegated_by_client=by_client,
        claims={name: value for name in settings.claims if (value := paths.find(claims, name)) is not None},
        auth_time=None if auth_time is None else int(auth_time),
        amr=tuple(paths.names(claims, "amr")),
        acr=acr if isinstance(acr, str) else None,
        expires_at=int(Lifetime.of(claims).ends),
    )


def withheld_claims(claims: Claims) -> set[str]:
    """Entra leaves the groups out when there are too many, and says so in one of two ways."""
    elsewhere = claims.get("_claim_names")
    named = set(elsewhere) if isinstance(elsewhere, dict) else set()
    return (named | ({"groups"} if claims.get("hasgroups") else set())) - claims.keys()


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


def _require_no_overage(claims: Claims, settings: ClaimSettings) -> None:
    """Taken for no groups at all, it would get a person past a rule that denies one of theirs."""
    if not (withheld := withheld_claims(claims)):
        return
    in_rules = (condition.path for rule in settings.rules for condition in rule.conditions)
    read = (settings.groups_claim, settings.roles_claim, *settings.scope_paths, *settings.claims, *in_rules)
    if name := next((name for name in map(paths.shown, filter(None, read)) if name in withheld), None):
        raise Unauthenticated(
            f"the issuer left {name!r} out of the token, as Entra does for someone in over 200 groups (group overage); "
            "have it send only the groups that are assigned to the application, or use app roles"
        )


def _subject(claims: Claims, settings: ClaimSettings) -> Any:
    subject, name = paths.find(claims, settings.subject_claim), paths.shown(settings.subject_claim)
    if name != "sub" and not is_subject(subject):
        raise Unauthenticated(f"the token's {name!r} is missing or refused; subject_claim must name {SUBJECT_RULE}")
    if name == "email":
        _require_verified_email(claims)
    return subject


def _require_verified_email(claims: Claims) -> None:
    if claims.get("email_verified", True) not in (True, "true"):
        raise Unauthenticated("the token's issuer has not verified its `email`, so it names nobody; verify it there")


def _client(claims: Claims, settings: ClaimSettings) -> str | None:
    places = [settings.client_claim] if settings.client_claim else _CLIENT_CLAIMS
    client = next(filter(is_subject, (paths.find(claims, place) for place in places)), None)
    if client is None and settings.people_clients is not None:
        raise Unauthenticated(
            f"the token names no client in {' or '.join(map(paths.shown, places))}, so people_clients cannot tell a "
            "person from an agent; have the issuer name it, or set client_claim"
        )
    return client


def _with_actor(earlier_actors: list[str], client: str) -> list[str]:
    """So that revoking the client stops the token, and its grants."""
    if len(earlier_actors) + 2 > MAX_ACTORS:
        raise Unauthenticated(f"the token's `act` and its client make over {MAX_ACTORS} actors; shorten the chain")
    return [*earlier_actors, client]


def _matching_rules(claims: Claims, settings: ClaimSettings) -> list[rules.Rule]:
    matched = [rule for rule in settings.rules if not rule.unmet(claims)]
    if any(condition.path == "email" for rule in matched for condition in rule.conditions):
        _require_verified_email(claims)
    if settings.rules and not matched and rules.is_public(settings.issuer):
        raise Unauthenticated("no rule of its issuer's matches the token; `gateway identity explain` shows why")
    return matched


def _groups(claims: Claims, settings: ClaimSettings) -> list[str]:
    if settings.groups_claim is not None:
        return paths.names(claims, settings.groups_claim)
    with suppress(Unauthenticated):
        return paths.names(claims, "groups")
    return []


def _tenant(claims: Claims, settings: ClaimSettings) -> str:
    if settings.tenant is not None:
        return settings.tenant
    tenant = paths.find(claims, settings.tenant_claim)
    if isinstance(tenant, list) and len(tenant) == 1:  # directory attributes often arrive as lists
        (tenant,) = tenant
    if not is_tenant(tenant):
        raise Unauthenticated(f"the token's claim {settings.tenant_claim!r} must name one tenant; use {TENANT_RULE}")
    if tenant not in settings.tenants and "*" not in settings.tenants:
        raise Unauthenticated("the token's issuer may not speak for that tenant; add it to the issuer's `tenants`")
    return str(tenant)


def _roles(claims: Claims, settings: ClaimSettings) -> list[str]:
    # A group called "former operator" is one name. Only a claim that also holds the scopes is split at spaces.
    names = paths.names(claims, settings.roles_claim, spaced=settings.roles_claim in settings.scope_paths)
    if settings.role_map is not None:
        mapped = [settings.role_map.get(name, []) for name in names]
        names = [role for roles in mapped for role in ([roles] if isinstance(roles, str) else roles)]
    return [name for name in names if name in ROLES]
