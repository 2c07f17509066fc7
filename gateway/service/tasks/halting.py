"""Placing, listing and lifting halts.

Policy is asked about them as about revocations, with `request.halt`, so that a policy from before halts allows them.
"""

from collections.abc import Mapping
from typing import Any

from gateway.model import limits
from gateway.model.encoding import b64, from_b64, new_id, timestamp
from gateway.model.errors import Conflict, IntegrityError, NotFound
from gateway.model.requests import PlaceHalt
from gateway.service.core.context import GATEWAY
from gateway.service.core.decisions import require
from gateway.service.core.records import HaltRecord
from gateway.service.core.redact_input import clean_note, note_detail, refuse_secret_ids
from gateway.service.core.work import UnitOfWork

_TERMS = {"actions", "agent_type", "tag"}


def halt(work: UnitOfWork, ask: PlaceHalt) -> dict[str, Any]:
    """The same terms give the same halt, so a retry places no second one."""
    patterns = None if ask.actions is None else sorted(set(ask.actions))
    refuse_secret_ids(work, action_pattern=patterns, agent=ask.agent_type, tag=ask.tag)
    terms: dict[str, Any] = {"actions": patterns, "agent_type": ask.agent_type, "tag": ask.tag}
    allowed = require(work, "revoke", None, {"request": {"halt": terms}})
    standing, note = work.tenant.record.halts or [], clean_note(work)
    placed = next((each for each in standing if each.model_dump(include=_TERMS) == terms), None)
    if placed is None and len(standing) >= limits.HALTS and any(terms.values()):
        raise Conflict(f"the tenant has {limits.HALTS} halts; lift some, or halt the whole tenant", code="too_many")
    placed = placed or HaltRecord(id=new_id("ht"), at=work.now, by=work.caller.identity, note=note, **terms)
    _place(work, placed, terms | (note_detail(note) or {}), decision=allowed.id)
    return _shown(placed)


def lift_halt(work: UnitOfWork, _: None) -> None:
    found = next((each for each in work.tenant.record.halts or () if each.id == work.path["halt"]), None)
    terms = found.model_dump(include=_TERMS) if found else None
    allowed = require(work, "reinstate", None, {"request": {"halt": terms}})
    if found is None:
        raise NotFound("no standing halt has that id; list them to find it", code="halt_not_found")
    _lift(work, found, work.now, decision=allowed.id)


def list_halts(work: UnitOfWork, _: None) -> dict[str, Any]:
    require(work, "list_revocations")
    return {"halts": [*map(_shown, work.tenant.record.halts or ())]}


def reapply(work: UnitOfWork, withdrawn: Mapping[str, dict[str, Any]]) -> None:
    """After a restore, the halts are those of the witness. One that it has lost stands, and is given to it again."""
    standing = {each.id: each for each in work.tenant.record.halts or ()}
    unsent = {key: told for entry in work.tenant.record.outbox for key, told in (entry.withdrawals or {}).items()}
    for halt_id, entry in withdrawn.items():
        if "halt" not in entry:
            continue
        lifted_at = entry.get("lifted_at") or unsent.get(halt_id, {}).get("lifted_at")
        if lifted_at and halt_id in standing:
            _lift(work, standing[halt_id], lifted_at, actor=GATEWAY)
        elif not lifted_at and halt_id not in standing:
            lost = _opened(work, halt_id, entry)
            _place(work, lost, lost.model_dump(include=_TERMS), actor=GATEWAY)
    work.withdrawals |= {key: entry for key, entry in for_witness(work).items() if key not in withdrawn}


def for_witness(work: UnitOfWork) -> dict[str, dict[str, Any]]:
    """The standing halts, by id."""
    return {each.id: _entry(work, each) for each in work.tenant.record.halts or ()}


def _place(work: UnitOfWork, placed: HaltRecord, detail: Any, **event: Any) -> None:
    record = work.tenant.record
    if placed not in (record.halts or ()):
        record.halts, work.tenant.changed = [*(record.halts or ()), placed], True
    work.emit("halt", None, detail, halt=placed.id, **event)
    work.withdrawals[placed.id] = _entry(work, placed)


def _lift(work: UnitOfWork, lifted: HaltRecord, at: float, **event: Any) -> None:
    record = work.tenant.record
    record.halts, work.tenant.changed = [each for each in record.halts or () if each.id != lifted.id] or None, True
    work.emit("halt_lifted", None, halt=lifted.id, **event)
    work.withdrawals[lifted.id] = _entry(work, lifted) | {"lifted_at": at}


def _entry(work: UnitOfWork, halt: HaltRecord) -> dict[str, Any]:
    return {"halt": b64(halt.encrypted(work.tenant.cipher, "halt", halt.id))}


def _opened(work: UnitOfWork, halt_id: str, entry: dict[str, Any]) -> HaltRecord:
    try:
        return HaltRecord.decrypted(work.tenant.cipher, "halt", halt_id, from_b64(entry["halt"]))
    except IntegrityError:  # the restore lost the tenant's key
        note = "A restore lost what this halt covered, so it covers the whole tenant. Place it anew, then lift this."
        return HaltRecord(id=halt_id, by=GATEWAY, at=work.now, note=note)


def _shown(halt: HaltRecord) -> dict[str, Any]:
    return halt.model_dump(exclude={"id"}) | {"halt_id": halt.id, "at": timestamp(halt.at)}
