"""Tokens that are public by design: they are made to be sent to every visitor of a page."""

import re

from gateway.redaction.base64_runs import decode_base64

_BY_FORMAT = re.compile(
    rb"""
      (?:ck|ev|ap)_[0-9a-f]{24}  # this gateway's ids
    | (?:pk_(?:live|test)_|pk\.eyJ|pk-lf-|sb_publishable_|phc_|public-token-(?:live|test)-|FLWPUBK)[^\n]*  # publishable
    | pub[0-9a-f]{32}  # Datadog's client token
    | A[A-Za-z0-9+/]{91}eyJvcmlnaW4i[A-Za-z0-9+/]*+=*+  # an origin trial: version, signature, length, then {"origin"
    | (?:ssh-(?:rsa|ed25519)\ |ecdsa-sha2-)[^\n]* | -----BEGIN\ (?:CERTIFICATE|(?:RSA\ )?PUBLIC\ KEY).*
    """,
    re.VERBOSE | re.DOTALL,
)


def is_public(value: bytes) -> bool:
    return _BY_FORMAT.fullmatch(value) is not None or (value.startswith(b"eyJ") and _is_anonymous_key(value))


def _is_anonymous_key(jwt: bytes) -> bool:
    """Supabase's key for browsers is a JWT, as its secret key is. Only the role tells them apart."""
    if jwt.count(b".") != 2:
        return False
    claims = decode_base64(jwt.split(b".")[1])
    return claims.startswith(b'{"iss":"supabase"') and b'"role":"anon"' in claims


def is_public_place(text: bytes, name_start: int) -> bool:
    """Whether the `token` here is a status badge's or a web beacon's."""
    before = text[max(0, name_start - 120) : name_start]
    return before.endswith((b"badge.svg?", b"graph.svg?")) or b"data-cf-beacon=" in before.rpartition(b"}")[2]
