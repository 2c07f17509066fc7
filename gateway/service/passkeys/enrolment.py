"""A passkey's life. Its owner enrols it, a second person confirms it, and it ends when it is replaced or removed.

A person has at most one that is confirmed, and one that awaits confirmation. The verifier holds every log to the
rules that are in this code, so no policy can waive them.
"""

import hashlib
from typing import Any

from gateway.audit.assertions import rp_id_of
from gateway.model.encoding import b64, b64url, from_b64, timestamp
from gateway.model.errors import Conflict, Denied, NotFound, Reason
from gateway.model.identity import Identity
from gateway.model.passkeys import fingerprint_of
from gateway.model.requests import ConfirmPasskey, PasskeyAnswer
from gateway.service.core import passkeys
from gateway.service.core.context import GATEWAY
from gateway.service.core.decisions import require
from gateway.service.core.records import PasskeyRecord
from gateway.service.core.redact_input import clean_note, note_detail
from gateway.service.core.tenant import Tenant
from gateway.service.core.work import UnitOfWork
from gateway.service.passkeys import challenges, credentials


def challenge_enrolment(work: UnitOfWork, _: None) -> dict[str, Any]:
    require(work, "enrol_passkey")
    _require_in_person(work)
    origin, nonce = credentials.console_origin(work.context.settings), challenges.issue(work, ["enrolment"]).text
    name = f"{work.caller.identity.subject} in {work.tenant.name}"
    return {"nonce": nonce, "options": credentials.creation_options(origin, _challenge(nonce), name)}


def enrol_passkey(work: UnitOfWork, ask: PasskeyAnswer) -> dict[str, Any]:
    tenant, owner = work.tenant, work.caller.identity
    allowed = require(work, "enrol_passkey")
    _require_in_person(work)
    origin, nonce = credentials.console_origin(work.context.settings), challenges.parse(ask.nonce)
    with credentials.refusing(origin):
        credential_id, public_key = credentials.registered(ask.credential, _challenge(nonce.text), origin)
    passkey_id = f"pk_{tenant.cipher.mac('passkey', public_key)[:12].hex()}"
    if (earlier := passkeys.find(tenant, passkey_id)) is not None:
        if earlier.owner == owner and passkeys.stands(tenant, passkey_id):  # a retry, or a double click
            return _shown(work, earlier)
        raise Conflict("that key has been enrolled before; create a new passkey", code="passkey_exists")
    challenges.spend(work, nonce, ["enrolment"])

    if (waiting := owned_by(tenant, owner, confirmed=False)) is not None:
        end(work, waiting, actor=GATEWAY, reasons=["replaced"])
    key = {"credential_id": b64url(credential_id), "public_key": b64(public_key), "rp_id": rp_id_of(origin)}
    passkey = PasskeyRecord(id=passkey_id, owner=owner, enrolled_at=work.now, **key)
    passkeys.put(tenant, passkey)
    passkeys.put_roster(tenant, passkeys.roster(tenant) | {passkey_id: _owner_mac(tenant, owner)})
    about = {"passkey": passkey_id, "public_key": passkey.public_key, "origin": origin}
    work.emit("passkey_enrolment", None, decision=allowed.id, **about)
    return _shown(work, passkey)


def confirm_passkey(work: UnitOfWork, ask: ConfirmPasskey) -> dict[str, Any]:
    tenant, confirmer = work.tenant, work.caller.identity
    passkey, decision = _named(work, "confirm_passkey")
    _require_in_person(work)
    # Across issuers and cases, as approvers are told apart.
    if passkey.owner.subject.casefold() in map(str.casefold, work.caller.subjects):
        raise Denied([Reason("self_confirmation", "nobody confirms their own passkey; ask a second person")])
    if tenant.revokes_any(passkey.owner.issuer, passkey.owner.subjects):
        raise Denied([Reason("identity_revoked", "the passkey's owner is revoked; an operator can lift that")])
    if ask.fingerprint != fingerprint_of(from_b64(passkey.public_key)):
        raise Conflict(
            "that is not this passkey's fingerprint; ask its owner again, and if it still differs, someone else "
            "enrolled it: have an operator remove it",
            code="fingerprint_mismatch",
        )
    if passkey.confirmed_by is not None:
        return _shown(work, passkey)

    if (replaced := owned_by(tenant, passkey.owner, confirmed=True)) is not None:
        end(work, replaced, actor=GATEWAY, reasons=["replaced"])
    passkey.confirmed_by, passkey.confirmed_at = confirmer, work.now
    passkeys.put(tenant, passkey)
    work.withdrawals[passkey.id] = {"passkey_confirmed_at": work.now}
    about = {"passkey": passkey.id, "target": passkey.owner}
    work.emit("passkey_confirmation", None, note_detail(clean_note(work)), decision=decision, **about)
    return _shown(work, passkey)


def remove_passkey(work: UnitOfWork, _: None) -> None:
    passkey, decision = _named(work, "remove_passkey")
    end(work, passkey, decision=decision)


def list_passkeys(work: UnitOfWork, _: None) -> dict[str, Any]:
    require(work, "list_passkeys")
    standing = filter(None, (passkeys.find(work.tenant, each) for each in passkeys.roster(work.tenant)))
    return {"passkeys": [_shown(work, passkey) for passkey in standing]}


def owned_by(tenant: Tenant, owner: Identity, *, confirmed: bool) -> PasskeyRecord | None:
    mac = _owner_mac(tenant, owner)
    theirs = (passkeys.find(tenant, each) for each, whose in passkeys.roster(tenant).items() if whose == mac)
    return next((each for each in theirs if each and (each.confirmed_by is not None) == confirmed), None)


def end(work: UnitOfWork, passkey: PasskeyRecord, **event: Any) -> None:
    """For good. The approvals that it signed stop counting, unless they are spent already."""
    standing = passkeys.roster(work.tenant)
    standing.pop(passkey.id, None)
    passkeys.put_roster(work.tenant, standing)
    if passkey.confirmed_by is not None:
        work.withdrawals[passkey.id] = {"passkey_ended_at": work.now}
    work.emit("passkey_removal", None, passkey=passkey.id, target=passkey.owner, **event)


def _named(work: UnitOfWork, operation: str) -> tuple[PasskeyRecord, str]:
    """The passkey in the call's path, and the decision that allows the operation on it."""
    passkey_id = work.path["passkey"]
    passkey = passkeys.find(work.tenant, passkey_id) if passkeys.stands(work.tenant, passkey_id) else None
    facts = passkey and {"id": passkey.id, "owner": passkey.owner.model_dump(), "confirmed": bool(passkey.confirmed_by)}
    allowed = require(work, operation, None, {"request": {"passkey": facts}})
    if passkey is None:
        raise NotFound("no passkey has that id, or it has ended; list them to find it", code="passkey_not_found")
    return passkey, allowed.id


def _require_in_person(work: UnitOfWork) -> None:
    if work.caller.identity.on_behalf_of is not None:
        message = "an agent cannot enrol or confirm a passkey for a person; they must call with their own identity"
        raise Denied([Reason("delegated_approver", message)])


def _shown(work: UnitOfWork, passkey: PasskeyRecord) -> dict[str, Any]:
    """Until it is confirmed only its owner sees the fingerprint, so a confirmer has to get it from them."""
    told = passkey.confirmed_by is not None or passkey.owner == work.caller.identity
    return {
        "passkey_id": passkey.id,
        "owner": passkey.owner.model_dump(),
        "status": "pending" if passkey.confirmed_by is None else "confirmed",
        "fingerprint": fingerprint_of(from_b64(passkey.public_key)) if told else None,
        "enrolled_at": timestamp(passkey.enrolled_at),
        "confirmed_by": passkey.confirmed_by and passkey.confirmed_by.model_dump(),
        "confirmed_at": passkey.confirmed_at and timestamp(passkey.confirmed_at),
    }


def _owner_mac(tenant: Tenant, owner: Identity) -> str:
    return tenant.cipher.mac("passkey owner", owner.model_dump_json().encode())[:12].hex()


def _challenge(nonce: str) -> bytes:
    return hashlib.sha256(b"checkpoint-gateway/enrolment/1\0" + nonce.encode()).digest()
