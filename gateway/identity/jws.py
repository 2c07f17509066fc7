"""Signing and checking compact JWTs. PyJWT does the cryptography; time comes from the caller."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import jwt
from jwt.algorithms import OKPAlgorithm

from gateway.model import jsonvalue
from gateway.model.encoding import from_b64url
from gateway.model.errors import InvalidValue, Unauthenticated
from gateway.model.keys import PublicKey, PublicKeys, Purpose, SigningKey

MAX_TOKEN_LENGTH = 32_768
_LAST_SECOND = 253_402_300_799  # of the year 9999
_SPIFFE_ID = re.compile(r"(spiffe://[^/]+)/")
_COMPACT = re.compile(r"([\w-]+)\.([\w-]+)\.([\w-]+)", re.ASCII)

Claims = dict[str, Any]

_JWS = jwt.PyJWS()
for _name in {"Ed25519", "Ed448"}.difference(_JWS.get_algorithms()):  # RFC 9864's names for EdDSA
    _JWS.register_algorithm(_name, OKPAlgorithm())


@dataclass(frozen=True)
class Kind:
    """One kind of token that the gateway signs."""

    name: str
    typ: str
    purpose: Purpose


IDENTITY = Kind("an identity token", "gateway-identity+jwt", "identity")
RESUME = Kind("a resume token", "gateway-resume+jwt", "token")
GRANT = Kind("a grant", "gateway-grant+jwt", "token")


@dataclass(frozen=True)
class Unverified:
    """A well-formed token. Use it only to choose the key; `verify` gives the claims."""

    text: str = field(repr=False)
    algorithm: str
    kid: str | None
    typ: str | None
    issuer: str
    trust_domain: str | None
    """Of a `sub` that is a SPIFFE id. It stands for a missing `iss`."""
    unverified_claims: Claims = field(repr=False)

    def verify(self, key: Any, algorithm: str) -> Claims:
        if not is_signed_by(self.text, key, algorithm):
            raise Unauthenticated("the token's signature is not valid; get a new token from its issuer")
        return self.unverified_claims

    def require(self, kind: Kind) -> None:
        if self.typ != kind.typ:
            raise self.not_a(kind)

    def not_a(self, kind: Kind) -> Unauthenticated:
        actual = next((other.name for other in (IDENTITY, RESUME, GRANT) if other.typ == self.typ), "of another type")
        return Unauthenticated(f"the token is {actual}; send {kind.name}")

    def gateway_key(self, kind: Kind, keys: PublicKeys) -> PublicKey:
        self.require(kind)
        key = keys.find(kind.purpose, self.kid or "")
        if key is None:
            raise Unauthenticated("the token was signed by a withdrawn key or by another deployment; get a new one")
        return key


def sign(claims: Claims, kind: Kind, key: SigningKey, limit: int = MAX_TOKEN_LENGTH) -> str:
    headers = {"typ": kind.typ, "kid": key.public.kid}
    jsonvalue.check(claims, "claims")
    token = jwt.api_jws.encode(jsonvalue.encode(claims), key.key, algorithm="EdDSA", headers=headers)
    if len(token) > limit:
        raise InvalidValue(f"{kind.name} would be over {limit:,} characters; put fewer or shorter values in it")
    return token


def parse(token: str, limit: int = MAX_TOKEN_LENGTH) -> Unverified:
    if len(token) > limit:
        raise Unauthenticated(f"the token is over {limit:,} characters; have its issuer put fewer claims in it")
    malformed = Unauthenticated("the token is not a signed JWT that names its issuer; send it exactly as it was issued")
    try:
        header, claims = split(token)
    except ValueError:
        raise malformed from None
    spiffe_id = _SPIFFE_ID.match(subject) if isinstance(subject := claims.get("sub"), str) else None
    trust_domain = spiffe_id and spiffe_id[1]
    algorithm, kid, typ = header.get("alg"), header.get("kid"), header.get("typ")
    issuer = claims.get("iss", trust_domain)
    if not (isinstance(algorithm, str) and isinstance(issuer, str) and isinstance(kid, str | None)):
        raise malformed
    if not isinstance(typ, str | None):
        raise malformed
    return Unverified(token, algorithm, kid, typ, issuer, trust_domain, claims)


def split(text: str) -> tuple[Claims, Claims]:
    """A compact JWT's header and claims, unverified. Raises ValueError."""
    match = _COMPACT.fullmatch(text)
    if match is None:
        raise ValueError("not three parts")
    try:
        header, claims = _json_object(match[1]), _json_object(match[2])
    except InvalidValue:
        raise ValueError("not JSON") from None
    from_b64url(match[3])  # one token, one spelling
    if "crit" in header or "b64" in header:
        raise ValueError("an extension")
    return header, claims


def is_signed_by(text: str, key: Any, algorithm: str) -> bool:
    try:
        _JWS.decode_complete(text, key, algorithms=[algorithm])
    except jwt.PyJWTError:
        return False
    return True


def require_audience(claims: Claims, audience: str | list[str], claim: str = "aud") -> None:
    """Any of a list will do."""
    named, accepted = claims.get(claim), audience if isinstance(audience, list) else [audience]
    if not any(each in (named if isinstance(named, list) else [named]) for each in accepted):
        wanted = " or ".join(map(repr, accepted))
        raise Unauthenticated(f"the token is for another audience; get one whose `{claim}` includes {wanted}")


@dataclass(frozen=True)
class Lifetime:
    starts: float
    ends: float

    @classmethod
    def of(cls, claims: Claims) -> "Lifetime":
        ends = seconds(claims, "exp")
        if ends is None:
            raise Unauthenticated("the token never expires; get one with an `exp` claim")
        return cls(max(seconds(claims, "nbf") or 0, seconds(claims, "iat") or 0), ends)

    def require(self, now: float, leeway: float) -> None:
        if not now < self.ends + leeway:
            raise Unauthenticated("the token has expired; get a new one")
        if now < self.starts - leeway:
            raise Unauthenticated("the token is not valid yet; check the clocks here and at its issuer")


def seconds(claims: Claims, name: Literal["exp", "nbf", "iat", "auth_time"]) -> float | None:
    value = claims.get(name)
    if value is None:
        return None
    if type(value) not in (int, float) or not 0 <= value <= _LAST_SECOND:
        raise Unauthenticated(f"the token's `{name}` is not a time in seconds since 1970; correct it at the issuer")
    return float(value)


def _json_object(segment: str) -> Claims:
    value = jsonvalue.parse(from_b64url(segment))
    jsonvalue.check(value, "", max_depth=32)
    if not isinstance(value, dict):
        raise ValueError("not an object")
    return value
