"""Challenges that any replica can check, and that work once.

A nonce carries its own times and a MAC, so issuing one stores nothing. Spending it is a change to the tenant's index,
in the same witnessed commit as what it was spent on. A restore begins a new generation, which ends every nonce.
"""

import hmac
import re
import secrets
from dataclasses import dataclass

from gateway.model.encoding import b64url
from gateway.model.errors import Conflict
from gateway.model.jsonvalue import encode
from gateway.service.core.work import UnitOfWork

SECONDS = 300
"""How long a person has to answer the browser's prompt."""

_NONCE = re.compile(r"(([0-9]{1,16})\.([0-9]{1,16})\.[A-Za-z0-9_-]{22})\.([A-Za-z0-9_-]{22})")


@dataclass(frozen=True)
class Nonce:
    """As a caller sent it. Nothing in it is to be believed until `spend` has returned."""

    text: str
    issued_at: float
    expires_at: float
    """When what it is spent on expires."""


def issue(work: UnitOfWork, about: list[object], lifetime: float = SECONDS) -> Nonce:
    """For this caller alone, and for as long as `about` stays the same."""
    body = f"{round(work.now * 1000)}.{round((work.now + lifetime) * 1000)}.{secrets.token_urlsafe(16)}"
    return parse(f"{body}.{_mac(work, body, about)}")


def parse(text: str) -> Nonce:
    match = _NONCE.fullmatch(text)
    if match is None:
        raise _stale("is not one that this gateway gave")
    return Nonce(text, int(match[2]) / 1000, int(match[3]) / 1000)


def spend(work: UnitOfWork, nonce: Nonce, about: list[object]) -> None:
    body, _, mac = nonce.text.rpartition(".")
    if work.tenant.lookup("nonce", nonce.text):
        raise _stale("has been used")
    if not hmac.compare_digest(mac, _mac(work, body, about)):
        raise _stale("was given to someone else or for something else, or things have changed since")
    deadline = min(nonce.issued_at + SECONDS, nonce.expires_at)
    if work.now >= deadline:
        raise _stale("has expired")
    work.holds_until(deadline)
    work.tenant.remember("nonce", nonce.text, value=True)


def _mac(work: UnitOfWork, body: str, about: list[object]) -> str:
    bound = [body, work.tenant.record.generation, work.caller.identity.model_dump(), *about]
    return b64url(work.tenant.cipher.mac("challenge", encode(bound))[:16])


def _stale(cause: str) -> Conflict:
    return Conflict(f"the challenge {cause}; start again, to get a new one", code="challenge_stale")
