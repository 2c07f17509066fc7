"""How a token's `cnf` claim names a key (RFC 9449) or a certificate (RFC 8705), and the hashes in a proof."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from gateway.model.encoding import b64url

KEY, CERTIFICATE = "jkt", "x5t#S256"
"""The members of `cnf`."""

Binding = dict[str, str]
"""A `cnf` claim: thumbprints, by those names."""

PROOF_TYPE = "dpop+jwt"
PROOF_REQUIRED, PROOF_INVALID = "proof_required", "proof_invalid"
"""Error codes: the call does not show the token's key, and its DPoP proof is refused."""

ALGORITHMS_BY_KEY_TYPE = {
    ("RSA", None): ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    ("EC", "P-256"): ("ES256",),
    ("EC", "P-384"): ("ES384",),
    ("EC", "P-521"): ("ES512",),
    ("OKP", "Ed25519"): ("EdDSA", "Ed25519"),
    ("OKP", "Ed448"): ("EdDSA", "Ed448"),
}
LEAST_RSA_BITS = 2048
KEY_RULE = "a P-256, P-384, P-521, Ed25519 or Ed448 key, or an RSA key of 2,048 bits or more"

_PUBLIC_MEMBERS = {"RSA": ("e", "kty", "n"), "EC": ("crv", "kty", "x", "y"), "OKP": ("crv", "kty", "x")}


def digest(data: bytes) -> str:
    """Of a certificate in DER, its thumbprint. Of a token, a proof's `ath`."""
    return b64url(hashlib.sha256(data).digest())


def public_members(jwk: Mapping[str, Any]) -> dict[str, Any]:
    """Those that make up the key, in RFC 7638's order. Raises KeyError or TypeError if it is no public key."""
    return {name: jwk[name] for name in _PUBLIC_MEMBERS[jwk["kty"]]}


def key_thumbprint(jwk: Mapping[str, Any]) -> str:
    return digest(json.dumps(public_members(jwk), separators=(",", ":")).encode())
