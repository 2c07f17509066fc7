"""Finding a claim in a token by the path that a setting gives."""

from typing import Any

from gateway.identity.jws import Claims
from gateway.model.errors import Unauthenticated

ClaimName = str | list[str]
"""A claim's name, a dotted path, or a list of the names along a path."""


def find(claims: Any, path: ClaimName) -> Any:
    """A name along a dotted path may itself hold dots, as `kubernetes.io` does."""
    if not isinstance(claims, dict):
        return None
    if isinstance(path, list):
        return find(claims.get(path[0]), path[1:]) if path[1:] else claims.get(path[0])
    if path in claims or "://" in path:
        return claims.get(path)
    splits = ((path[:at], path[at + 1 :]) for at, char in enumerate(path) if char == ".")
    return next((find(claims[first], rest) for first, rest in splits if first in claims), None)


def names(claims: Claims, path: ClaimName, *, spaced: bool = False) -> list[str]:
    value = find(claims, path)
    if value is None:
        return []
    if isinstance(value, str):
        return value.split(" ") if spaced else [value]
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return value
    raise Unauthenticated(f"the token's claim {path!r} is not text or a list of text; check the issuer's settings")


def shown(path: ClaimName) -> str:
    return path if isinstance(path, str) else ".".join(path)
