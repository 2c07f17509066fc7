"""Whether a call comes from the holder of its token's key.

A DPoP proof (RFC 9449, section 4.3) passes if:

1. there is one, and it is a JWT of its type;
2. it holds a public key, the one that the token is bound to, which signed it;
3. it is for this method, this address and this token;
4. it is fresh, and has an id.

Refusing that id a second time is left to the caller.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import httpx

from gateway.identity import jws
from gateway.identity.oidc import usable_keys
from gateway.model import bindings
from gateway.model.bindings import CERTIFICATE, KEY, Binding
from gateway.model.encoding import visible
from gateway.model.errors import Unauthenticated
from gateway.model.proof_keys import Proof, binding_to

FRESH_SECONDS = 60
"""How far a proof's `iat` may be from the gateway's clock, either way."""

_REPLICA_SKEW_SECONDS = 300  # a replica whose clock is ahead must not forget a proof that another would still take
_MAX_PROOF_LENGTH = 8192
_MAX_ID_LENGTH = 256
_THUMBPRINT = re.compile(r"[A-Za-z0-9_-]{43}")
_PRIVATE_MEMBERS = {"d", "p", "q", "dp", "dq", "qi", "oth", "k"}
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class DpopRequest:
    """A request that uses the DPoP scheme."""

    proofs: tuple[str, ...] = field(repr=False)
    """Its `DPoP` headers, unchecked."""
    method: str
    path: str
    """Decoded, as it is routed."""
    servers: tuple[str, ...]
    """The gateway's own URLs. They never come from the request."""


@dataclass(frozen=True)
class Shown:
    """What comes with a token. By default nothing does, and a token that needs proof is refused."""

    dpop: DpopRequest | None = None
    certificate: str | None = None
    """The thumbprint of the one whose key the client proved in its TLS handshake."""
    own_key: Proof | None = None
    """For a caller inside this process, the private key itself."""


NOTHING = Shown()


@dataclass(frozen=True)
class ProofId:
    """Of a proof that has passed every check but the one for replays."""

    name: str
    keep_until: int


def read_binding(cnf: Any) -> Binding:
    """Raises unless the claim binds the token, in ways that can be proved here."""
    binding = {name: cnf[name] for name in (KEY, CERTIFICATE) if name in cnf} if isinstance(cnf, dict) else {}
    if not binding:
        raise _unproven(
            "the token is not bound to a key, and must be; get one whose `cnf` has `jkt` or `x5t#S256`, "
            "as ClientCredentials does with proof="
        )
    if not all(isinstance(value, str) and _THUMBPRINT.fullmatch(value) for value in binding.values()):
        raise _unproven("the token's `cnf` is not a SHA-256 thumbprint in base64url; correct it at the issuer")
    return binding


def require_proof(token: str, binding: Binding, shown: Shown, now: float) -> ProofId | None:
    """Raises unless all that the token is bound to is proved. If that took a DPoP proof, it must still be spent."""
    held = binding_to(shown.own_key) if shown.own_key else {CERTIFICATE: shown.certificate}
    if CERTIFICATE in binding and held.get(CERTIFICATE) != binding[CERTIFICATE]:
        which = "another" if held.get(CERTIFICATE) else "none"
        raise _unproven(
            f"the token is bound to a client certificate, and the call showed {which}; "
            "give it as proof= or --proof-certificate. The gateway sees one only with server.tls_client_ca or "
            "server.client_cert_header"
        )
    if shown.dpop is not None:
        if KEY not in binding:
            raise _unproven("the token is not bound to a DPoP key; send it as `Authorization: Bearer`")
        return _checked(shown.dpop, token, binding[KEY], now)
    if KEY in binding and held.get(KEY) != binding[KEY]:
        if KEY in held:
            raise _another_key()
        raise _unproven(
            "the token is bound to a DPoP key, and the call does not prove it; give the key as proof= or --proof-key, "
            "or send `Authorization: DPoP` with a proof in a `DPoP` header"
        )
    return None


def replayed() -> Unauthenticated:
    return _invalid("has been used; make a new one, with a new `jti`, for each request and each retry")


def _checked(request: DpopRequest, token: str, thumbprint: str, now: float) -> ProofId:
    if len(request.proofs) != 1:  # 1
        raise _invalid("is missing or given twice; send exactly one `DPoP` header")
    (proof,) = request.proofs
    try:
        if len(proof) > _MAX_PROOF_LENGTH:
            raise ValueError("too long")
        header, claims = jws.split(proof)
    except ValueError:
        raise _invalid(f"is not one signed JWT of up to {_MAX_PROOF_LENGTH:,} characters; see RFC 9449, 4.2") from None
    if str(header.get("typ")).lower().removeprefix("application/") != bindings.PROOF_TYPE:
        raise _invalid(f"is of another type; set its `typ` to {bindings.PROOF_TYPE}")
    _require_signed(proof, header, thumbprint)  # 2
    if claims.get("htm") != request.method:  # 3
        raise _invalid(f"is for another method; set its `htm` to {request.method}")
    _require_address(claims.get("htu"), request)
    if claims.get("ath") != bindings.digest(token.encode()):
        raise _invalid("is not for this token; set its `ath` to the token's SHA-256, in base64url")
    made, proof_id = claims.get("iat"), claims.get("jti")  # 4
    if not isinstance(made, int | float) or not 0 <= made < 2**37:
        raise _invalid("does not say when it was made; set its `iat` to the seconds since 1970")
    if abs(now - made) > FRESH_SECONDS:
        raise _invalid(
            f"is {abs(now - made):,.0f} s {'behind' if made < now else 'ahead of'} the gateway's clock, and "
            f"{FRESH_SECONDS} s are allowed; make it just before the call, and correct the clock that is off"
        )
    if not (isinstance(proof_id, str) and 0 < len(proof_id) <= _MAX_ID_LENGTH):
        raise _invalid(f"has no usable id; set its `jti` to random text of up to {_MAX_ID_LENGTH} characters")
    # With the key in the name, nobody can use up another caller's ids.
    name = bindings.digest(f"{thumbprint} {proof_id}".encode())
    return ProofId(name, int(made) + FRESH_SECONDS + _REPLICA_SKEW_SECONDS)


def _require_signed(proof: str, header: jws.Claims, thumbprint: str) -> None:
    jwk, algorithm = header.get("jwk"), header.get("alg")
    if isinstance(jwk, dict) and jwk.keys() & _PRIVATE_MEMBERS:
        raise _invalid("holds a private or secret key; replace that key, and send only the public half of the new one")
    key = next(usable_keys([jwk]), None)
    if key is None:
        raise _invalid(f"holds no usable public key; put in its `jwk` {bindings.KEY_RULE}")
    if algorithm not in key.algorithms:
        raise _invalid(f"has an `alg` that does not fit its key; use {' or '.join(key.algorithms)}")
    if bindings.key_thumbprint(key.members) != thumbprint:
        raise _another_key()
    if not jws.is_signed_by(proof, key.key, algorithm):
        raise _invalid("has a signature that is not valid; sign it with the key in its `jwk`")


def _require_address(htu: Any, request: DpopRequest) -> None:
    try:
        origin, path = _address(htu)
    except (httpx.InvalidURL, TypeError, ValueError):
        raise _invalid("names no URL; set its `htu` to the request's, with no user name") from None
    prefixes = [prefix.rstrip("/") for own, prefix in map(_address, request.servers) if own == origin]
    if not prefixes:
        raise _invalid(
            f"is for {visible(origin)[:200]}, which this gateway does not know as its own address; "
            "if it is, have an operator list it in server.urls"
        )
    if path not in [prefix + request.path for prefix in prefixes]:
        raise _invalid("is for another path; set its `htu` to the request's URL, which server.urls must begin")


def _address(url: str) -> tuple[str, str]:
    """The origin and the decoded path, spelt one way (RFC 3986, 6.2). The query and the fragment do not count."""
    parts = httpx.URL(url)
    if parts.scheme not in _DEFAULT_PORTS or not parts.host or parts.userinfo:
        raise ValueError("not an HTTP URL")
    host = f"[{parts.host}]" if ":" in parts.host else parts.host
    port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
    return f"{parts.scheme}://{host.lower()}{port}", parts.path


def _another_key() -> Unauthenticated:
    return _unproven("the token is bound to another DPoP key; use the key that it was issued for, or get a new token")


def _unproven(message: str) -> Unauthenticated:
    return Unauthenticated(message, code=bindings.PROOF_REQUIRED)


def _invalid(message: str) -> Unauthenticated:
    return Unauthenticated(f"the DPoP proof {message}", code=bindings.PROOF_INVALID)
