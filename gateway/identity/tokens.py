"""Resume tokens and grants. The readers leave expiry, and a grant's audience, to their caller."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from gateway.identity import jws
from gateway.identity.claims import delegation_claims, is_scope, read_delegation
from gateway.model.errors import InvalidValue, Unauthenticated
from gateway.model.identity import Identity
from gateway.model.keys import Keys, PublicKeys

ISSUER_PREFIX = "urn:checkpoint-gateway:"

_MAX_RESUME_LENGTH = 2**20  # it travels in a body, and lists every acknowledged resource
_WIRE_NAMES = {"id": "jti", "audience": "aud", "issued_at": "iat", "expires_at": "exp"}


class _TaskClaims(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str
    tenant: str
    task: str
    task_uid: str
    epoch: int
    generation: int
    holder: Identity
    issued_at: int
    expires_at: int


class ResumeClaims(_TaskClaims):
    checkpoint: str
    revision: int
    scopes: list[str] | None = None
    """What the caller asked for; None leaves it to policy."""
    acknowledge: list[str] = []
    """Keyed hashes of the changes to resources that the caller has accepted."""
    policy: str


class GrantClaims(_TaskClaims):
    earlier_actors: list[str] = []
    scopes: list[str]
    audience: str
    effect_key: str | None = None
    action_digest: str | None = None
    idempotency_key: str | None = None
    """The same for every attempt at one effect. A tool stores it, and acts once for it."""


_C = TypeVar("_C", ResumeClaims, GrantClaims)


def token_issuer(deployment: str) -> str:
    """The `iss` of a deployment's resume tokens and grants."""
    return ISSUER_PREFIX + deployment


def sign_resume_token(claims: ResumeClaims, keys: Keys, deployment: str) -> str:
    wire = _to_wire(claims, deployment) | {"aud": _resume_audience(deployment)}
    return jws.sign(wire, jws.RESUME, keys.signer("token"), _MAX_RESUME_LENGTH)


def read_resume_token(token: str, keys: Keys, deployment: str) -> ResumeClaims:
    wire = _verify(jws.parse(token, _MAX_RESUME_LENGTH), jws.RESUME, keys.public(), deployment)
    jws.require_audience(wire, _resume_audience(deployment))
    return _from_wire(ResumeClaims, wire)


def sign_grant(claims: GrantClaims, keys: Keys, deployment: str) -> str:
    return jws.sign(_to_wire(claims, deployment), jws.GRANT, keys.signer("token"))


def read_grant(token: str, keys: Keys, deployment: str) -> GrantClaims:
    return verify_grant_signature(jws.parse(token), keys.public(), deployment)


def verify_grant_signature(token: jws.Unverified, keys: PublicKeys, deployment: str | None) -> GrantClaims:
    """With no `deployment`, the keys alone say whose grant it is."""
    return _from_wire(GrantClaims, _verify(token, jws.GRANT, keys, deployment))


def _resume_audience(deployment: str) -> str:
    return f"{token_issuer(deployment)}:resume"


def _verify(token: jws.Unverified, kind: jws.Kind, keys: PublicKeys, deployment: str | None) -> jws.Claims:
    wire = token.verify(token.gateway_key(kind, keys).key, "EdDSA")
    if token.issuer != token_issuer(token.issuer.removeprefix(ISSUER_PREFIX) if deployment is None else deployment):
        raise Unauthenticated("the token is from another deployment; get one from this gateway")
    return wire


def _to_wire(claims: ResumeClaims | GrantClaims, deployment: str) -> jws.Claims:
    fields = claims.model_dump(exclude={"holder", "scopes"}, exclude_none=True)
    wire = {
        "iss": token_issuer(deployment),
        **delegation_claims(claims.holder, fields.pop("earlier_actors", ())),
        "sub_iss": claims.holder.issuer,
        **{_WIRE_NAMES.get(name, name): value for name, value in fields.items()},
    }
    if claims.scopes is not None:
        if not all(map(is_scope, claims.scopes)):  # one with a space would be read as two
            raise InvalidValue("a scope is empty, too long, or holds a space, quote or non-ASCII character; rename it")
        wire["scope"] = " ".join(claims.scopes)
    return wire


def _from_wire(model: type[_C], wire: jws.Claims) -> _C:
    fields: dict[str, Any] = {name: wire.get(_WIRE_NAMES.get(name, name)) for name in model.model_fields}
    try:
        fields["holder"], earlier_actors = read_delegation(wire, wire["sub_iss"])
        fields["scopes"] = wire["scope"].split() if "scope" in wire else None
        if model is GrantClaims:
            fields["earlier_actors"] = earlier_actors
        return model.model_validate(fields, strict=True)
    except (AttributeError, KeyError, ValidationError):
        raise Unauthenticated("the token lacks claims that this release needs; get a new one") from None
