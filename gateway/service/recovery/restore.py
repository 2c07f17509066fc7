"""Accepting a database that went back in time. What the witness remembers is reapplied, and the rest is voided."""

from contextlib import suppress
from functools import partial
from typing import Any

from gateway.model.encoding import b64
from gateway.model.errors import Conflict, IntegrityError, RollbackDetected
from gateway.model.requests import Noted
from gateway.service.core import decisions, facts, log
from gateway.service.core.context import GATEWAY
from gateway.service.core.redact_input import clean_note, note_detail
from gateway.service.core.tenant import Revocation
from gateway.service.core.work import UnitOfWork
from gateway.service.retention import legal_hold
from gateway.service.retention.removal import erase_family
from gateway.service.tasks import revocations
from gateway.service.tasks.steering import pause_if_put_back
from gateway.storage.tables import events, tasks


def acknowledge_restore(work: UnitOfWork, _: Noted) -> dict[str, Any]:
    """Runs under the tenant's lock."""
    tenant, witness = work.tenant, work.context.witness
    work.restoring = True
    seen, withdrawn = witness.head(tenant.name), witness.withdrawals(tenant.name)
    witnessed = [entry for entry in withdrawn.values() if "subject" in entry]
    decision = None if work.request.beside_keys else _require_operator(work, witnessed)
    try:
        log.require_witnessed(work.tx, tenant, seen)
    except RollbackDetected:
        pass
    else:
        raise Conflict("the database is not behind its witness, so there is nothing to accept", code="no_rollback")

    record = tenant.record
    record.generation = max(record.generation, seen.generation if seen else 0) + 1
    record.supersedes = b64(seen.frontier.root) if seen else None
    event = {"generation": record.generation, "abandoned_head": seen.note if seen else None}
    work.emit("restore", None, note_detail(clean_note(work)), decision=decision, **event)

    lost = [entry for entry in witnessed if _is_news(entry, tenant.revocation(entry["id"]))]
    for entry in lost:
        revocations.apply(work, entry, None, actor=GATEWAY)
    legal_hold.reapply(work, withdrawn)
    erased = [family for family, entry in withdrawn.items() if entry.get("erased")]
    revived = [
        family for family in erased if any(row.wrapped_key for row in tasks.in_family(work.tx, tenant.name, family))
    ]
    for family in revived:
        _erase_again(work, family)

    # If only the tenant's row went back, its later events are still there, and join the tree again.
    work.writes.append(lambda tx: events.unplace_from(tx, tenant.name, record.size))
    work.writes.append(lambda tx: tasks.list_active_as_paused(tx, tenant.name))
    # A witness that was lost learns the revocations again.
    known = {entry["id"]: entry for entry in tenant.every_revocation()}
    work.afterwards.append(partial(witness.withdraw, tenant.name, known))
    work.witnessed = True
    return {
        "generation": record.generation,
        "revocations_reapplied": sum("lifted_at" not in entry for entry in lost),
        "erasures_reapplied": len(revived),
        "witness_was_missing": seen is None,
    }


def _require_operator(work: UnitOfWork, witnessed: list[Revocation]) -> str:
    """The restored database may have forgotten that this very caller is revoked."""
    caller = work.caller
    document = facts.policy_input(work, "acknowledge_restore", None, {})
    document["caller"]["revoked"] |= any(
        entry["subject"] in caller.subjects and entry["issuer"] in (None, caller.identity.issuer)
        for entry in witnessed
        if "lifted_at" not in entry
    )
    return decisions.record_decision(work, None, document, decisions.ask(work, document)).id


def _erase_again(work: UnitOfWork, family: str) -> None:
    for row in work.rows(lambda tx: tasks.in_family(tx, work.tenant.name, family)):
        task = None
        with suppress(IntegrityError):  # a damaged record must hold up neither its erasure nor the restore
            task = work.open_task(row, checked=False)
            pause_if_put_back(work, task)
        work.emit("erase", task, actor=GATEWAY)
    erase_family(work, family)


def _is_news(witnessed: Revocation, stored: Revocation | None) -> bool:
    return stored is None or ("lifted_at" in witnessed and "lifted_at" not in stored)
