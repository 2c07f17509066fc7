"""The console's sessions and one-time links, kept in the database so that every worker and replica knows them.

The browser holds a random secret, which is no token and means nothing to the API. The database holds the caller,
encrypted under the tenant's key and bound to the secret's hash, so its readers get no session and its writers can make
none.
"""

import hashlib
import re
import secrets
from typing import Literal

from gateway.identity.local import LOCAL_ISSUER
from gateway.model.errors import IntegrityError, Unauthenticated
from gateway.model.identity import Caller
from gateway.sealing.cipher import Cipher
from gateway.service.core.context import Context
from gateway.service.core.tenant import NewTenant, Tenant, create_tenant
from gateway.storage.tables import sessions

_Kind = Literal["console session", "console link"]
_SECRET = re.compile(r"[A-Za-z0-9_-]{43}")


def new_link(context: Context, caller: Caller) -> str:
    """The code of a one-time link."""
    return _keep(context, "console link", caller, context.settings.console.link_seconds)


def spend_link(context: Context, code: str) -> Caller:
    caller = _find(context, "console link", code)
    if caller is None or not _forget(context, "console link", code):
        raise Unauthenticated("this link has expired or has been used; make another with `gateway console link`")
    return caller


def begin(context: Context, caller: Caller) -> str:
    """The secret of a new session."""
    return _keep(context, "console session", caller, context.settings.console.session_seconds)


def caller_of(context: Context, secret: str) -> Caller | None:
    return _find(context, "console session", secret)


def end(context: Context, secret: str) -> None:
    _forget(context, "console session", secret)


def _keep(context: Context, kind: _Kind, caller: Caller, lifetime: int) -> str:
    try:
        cipher = _cipher(context, caller.tenant)
    except NewTenant:
        create_tenant(context, caller.tenant)
        cipher = _cipher(context, caller.tenant)
    secret, now = secrets.token_urlsafe(32), int(context.clock())
    name, timed = _name(kind, secret), caller.model_copy(update={"expires_at": now + lifetime})
    encrypted = cipher.encrypt(kind, name, timed.model_dump_json().encode())
    with context.storage.database.write() as tx:
        sessions.delete_expired(tx, now)
        sessions.insert(tx, name, caller.tenant, timed.expires_at, encrypted)
    return secret


def _find(context: Context, kind: _Kind, secret: str) -> Caller | None:
    if not _SECRET.fullmatch(secret):
        return None
    name = _name(kind, secret)
    with context.storage.database.read() as tx:
        row = sessions.find(tx, name)
    if row is None:
        return None
    try:
        caller = Caller.model_validate_json(_cipher(context, row.tenant).decrypt(kind, name, row.record))
    except (IntegrityError, NewTenant):
        return None
    return caller if context.clock() < caller.expires_at and _still_trusted(context, caller) else None


def _forget(context: Context, kind: _Kind, secret: str) -> bool:
    with context.storage.database.write() as tx:
        return sessions.delete(tx, _name(kind, secret))


def _still_trusted(context: Context, caller: Caller) -> bool:
    identity = context.settings.identity
    if caller.identity.issuer == LOCAL_ISSUER:
        return identity.local_issuer
    return any(
        entry.issuer == caller.identity.issuer and not {caller.tenant, "*"}.isdisjoint([entry.tenant, *entry.tenants])
        for entry in identity.issuers
    )


def _cipher(context: Context, tenant: str) -> Cipher:
    with context.storage.database.read() as tx:
        return Tenant.open(context, tx, tenant, lock=False).cipher


def _name(kind: _Kind, secret: str) -> str:
    return hashlib.sha256(f"{kind}\0{secret}".encode()).hexdigest()
