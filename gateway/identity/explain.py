"""What the gateway makes of a token, and why, for whoever sets up an issuer."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gateway.identity import jws, paths
from gateway.identity.callers import Authenticator
from gateway.identity.claims import withheld_claims
from gateway.identity.proofs import read_binding
from gateway.identity.settings import ClaimSettings
from gateway.model.bindings import CERTIFICATE, KEY, Binding
from gateway.model.errors import Unauthenticated, Unavailable
from gateway.model.identity import Caller

_ABOUT_THE_TOKEN = ("iss", "sub", "aud", "nbf", "iat", "exp", "cnf")


@dataclass(frozen=True)
class Unmet:
    claim: str
    wanted: list[Any]
    found: Any


@dataclass(frozen=True)
class RuleResult:
    number: int
    matched: bool
    roles: list[str]
    scopes: list[str]
    unmet: list[Unmet]


@dataclass
class Explanation:
    accepted: bool = False
    refusal: str | None = None
    token: dict[str, Any] = field(default_factory=dict)
    """What it says of itself. Unless it is accepted, neither this nor a rule's match is verified."""
    issuer: str | None = None
    """The entry of the settings that it falls under."""
    rules: list[RuleResult] = field(default_factory=list)
    caller: Caller | None = None
    bound_to: Binding = field(default_factory=dict)
    needs_proof: bool = False
    """If so, it is accepted only from a caller who proves what it is bound to."""
    notes: list[str] = field(default_factory=list)


def explain(authenticator: Authenticator, text: str) -> Explanation:
    result = Explanation()
    try:
        token = jws.parse(text.strip())
        claims = token.unverified_claims
        result.token = {"alg": token.algorithm, "kid": token.kid, "typ": token.typ}
        result.token |= {name: claims[name] for name in _ABOUT_THE_TOKEN if name in claims}
        settings = authenticator.settings_for(token)
        result.issuer, result.rules = settings.issuer, list(_rules(settings, claims))
        result.token[paths.shown(settings.audience_claim)] = paths.find(claims, settings.audience_claim)
        result.caller, result.needs_proof = authenticator.describe(text)
        result.accepted = True
        with suppress(Unauthenticated):
            result.bound_to = read_binding(claims.get("cnf"))
        result.notes = [*_binding_notes(result), *_notes(settings, claims, result.caller)]
    except (Unauthenticated, Unavailable) as error:
        result.refusal = str(error)
    return result


def _rules(settings: ClaimSettings, claims: jws.Claims) -> Iterator[RuleResult]:
    for number, rule in enumerate(settings.rules, 1):
        unmet = [
            Unmet(paths.shown(each.path), list(each.accepted), paths.find(claims, each.path))
            for each in rule.unmet(claims)
        ]
        yield RuleResult(number, not unmet, list(rule.roles), rule.scopes, unmet)


def _binding_notes(result: Explanation) -> Iterator[str]:
    for name, thumbprint in result.bound_to.items():
        what = {KEY: "DPoP key", CERTIFICATE: "client certificate"}[name]
        then = (
            "Each call must prove it." if result.needs_proof else "Without require_proof, it works with no proof too."
        )
        yield f"It is bound to the {what} with the SHA-256 thumbprint {thumbprint}. {then}"


def _notes(settings: ClaimSettings, claims: jws.Claims, caller: Caller) -> Iterator[str]:
    if not caller.roles:
        found = paths.names(claims, settings.roles_claim)
        has = f"holds only {', '.join(found)}" if found else "is not in the token"
        yield (
            f"It has no role, so it cannot start a task: {paths.shown(settings.roles_claim)!r} {has}. "
            "Set roles_claim or role_map, or add a rule."
        )
    if "agent" in caller.roles and not caller.scopes:
        yield "It has no scope, so it cannot start an action that needs one. Set scopes_claim, or add a rule."
    if isinstance(settings.scopes_claim, list) and paths.find(claims, settings.scopes_claim) is None:
        yield "A list in scopes_claim is one path, which the token lacks. For several claims, use scopes_claims."
    if "groups" in withheld_claims(claims):
        yield "Its issuer left the groups out, so policy sees none. Set groups_claim to refuse such tokens."
    if caller.delegated_by_client:
        yield f"Its client is not in people_clients, so it is an agent that acts for {caller.identity.on_behalf_of}."
    if absent := [name for name in settings.claims if name not in caller.claims]:
        yield f"It lacks these listed claims: {', '.join(absent)}."
