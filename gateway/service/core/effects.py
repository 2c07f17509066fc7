"""The gate on actions. An effect is recorded before it runs, and its outcome afterwards."""

from functools import partial
from typing import Any

from gateway.model.errors import Conflict, Denied, EffectMismatch, EffectUnknown, NotFound, Reason
from gateway.model.requests import SettleEffect, StartEffect
from gateway.service.core import actions, checkpoints, ledger, undo
from gateway.service.core.actions import Action
from gateway.service.core.authority import OpenTask
from gateway.service.core.decisions import Allowed, PolicyDenied, require
from gateway.service.core.facts import Facts, action_facts, checkpoint_facts
from gateway.service.core.lease import require_good_standing, require_holder, require_lease
from gateway.service.core.records import EffectRecord, StartUndo
from gateway.service.core.redact_input import Cleaner, clean_note, note_detail, refuse_secret_ids
from gateway.service.core.release import release
from gateway.service.core.work import UnitOfWork

_NOT_FOR_APPROVERS = {"action_rejected", "redacted_argument", "identity_revoked"}


def start_effect(work: UnitOfWork, ask: StartEffect) -> dict[str, Any]:
    task, key = work.task(), ask.key
    family = task.family
    require_lease(work, task, ask.lease)
    refuse_secret_ids(work, effect_key=key)
    digest, action = actions.with_digest(Cleaner(work).field("action"))
    earlier = ledger.find(family, key)
    request = work.retry_mac(family, task.uid, task.authority.generation, task.authority.epoch, key)
    repeated = _repeated_start(work, task, earlier, digest, request)

    rejection = actions.rejection_of(task, digest)
    facts = checkpoint_facts(task, checkpoints.load(work, task)) | _facts(work, task, key, digest, action, repeated)
    facts["action"]["rejected"] &= not (rejection and rejection.retraction)  # the owner is free to change its mind
    mac = ledger.effect_mac(family, key)
    if earlier is not None and earlier.status == "done":
        result = release(work, require(work, "effect_result", task, facts, effect=mac)).result
        return {"status": "done", "idempotency_key": ledger.idempotency_key(family, earlier), "result": result}

    try:
        allowed = require(work, "effect", task, facts, effect=mac)
    except PolicyDenied as denial:
        if rejection is not None:  # one that a restore brought back may lack its arguments
            rejection.action, rejection.unseen = actions.keep(task, digest, action), None
        if "approval_required" in denial.codes and not denial.codes & _NOT_FOR_APPROVERS and not repeated:
            actions.reopen(task, digest)
            actions.request(task, actions.keep(task, digest, action))
        raise
    entry, spent = (repeated, []) if repeated else _start(work, task, allowed, action, earlier, request)
    released = release(work, allowed, approvals=spent or None, repeat=True if repeated else None)
    entry.undo = undo.with_answer(entry.undo, released.event)
    ledger.put_undo(family, entry)
    work.undo = partial(undo.undo_start, task.name, task.authority.generation, key, released.event)
    return {"status": "started", "idempotency_key": ledger.idempotency_key(family, entry), **released.grant}


def settle_effect(work: UnitOfWork, ask: SettleEffect) -> dict[str, Any]:
    task, key, cleaner = work.task(), work.path["key"], Cleaner(work)
    family, by_operator = task.family, ask.lease is None
    entry, event = ledger.find(family, key), dict[str, Any]()
    if by_operator:
        entry, event = _operator_may_settle(work, task, ask, entry, cleaner)
    else:
        require_holder(work, task, ask.lease)
    if entry is None:
        raise NotFound("no effect with that key has started; check the key", code="effect_not_found")
    if not (by_operator or _is_callers(work, task, entry, settling=True)):
        raise _foreign()

    result = cleaner.field("result")
    stored = None if result is None else family.put(result)
    answer = {"key": key, "status": ask.status, "result": result, "redactions": cleaner.redactions}
    if entry.status == "done" and (ask.status, stored) != ("done", entry.result):
        raise Conflict("the effect is recorded as done, which is final; start it to get its result", code="effect_done")
    resets_limit = by_operator and ask.status == "failed" and entry.counted > 0
    if entry.status == ask.status and not resets_limit:
        return answer
    if not by_operator:
        _require_holder_may_settle(task, entry, ask.status)

    outcome: dict[str, Any] = {
        "status": ask.status,
        "result": stored,
        "counted": 0 if resets_limit else max(entry.counted, 1),
    }
    ledger.put(
        family, entry.model_copy(update=outcome | {"approvals": [], "request": None, "undo": None, "lost": None})
    )
    authority = task.authority
    authority.started = [ref for ref in authority.started if ledger.status_of(family, ref.digest) == "unknown"]
    event |= {"effect": ledger.effect_mac(family, key), "result": ledger.result_mac(family, key, stored)}
    event |= {"outcome": ask.status, "family_version": family.record.version + 1}
    work.emit("effect_outcome", task, note_detail(clean_note(work)), **event)
    return answer


def callers_effects(work: UnitOfWork, task: OpenTask) -> list[EffectRecord]:
    """The part of the family's ledger that the task's owner may see."""
    return [entry for entry in ledger.every(task.family) if _is_callers(work, task, entry, settling=False)]


def _is_callers(work: UnitOfWork, task: OpenTask, entry: EffectRecord, *, settling: bool) -> bool:
    """An effect belongs to whoever started it, and goes with its task in a handoff.

    Its result can also be read by whoever ran it, and by those who took a task over from them, whose checkpoints can
    rest on it.
    """
    caller = work.caller.identity
    if entry.task_uid == task.uid or (not settling and entry.starter == caller):
        return True
    tenures = () if settling else task.authority.tenures
    if any(entry.starter == tenure.owner and entry.started_at <= tenure.until for tenure in tenures):
        return True
    started_in = work.task_with_uid(entry.task_uid)
    return started_in is not None and started_in.authority.owner == caller


def _foreign() -> Denied:
    message = (
        "the effect with that key belongs to another identity, in another task of this family; use a key of your own, "
        "or have an operator settle it or hand its task to you"
    )
    return Denied([Reason("foreign_effect", message)])


def _repeated_start(
    work: UnitOfWork, task: OpenTask, earlier: EffectRecord | None, digest: str, request: str | None
) -> EffectRecord | None:
    """The earlier start, if this call retries it because its answer was lost. Any other clash is refused."""
    if earlier is None or (earlier.action.digest, earlier.status) == (digest, "failed"):
        if ledger.is_lost(task.family, digest):
            message = "the database lost this very action under another key; have an operator check it and settle it"
            raise Denied([Reason("operator_must_settle", message)])
        return None
    same, own = earlier.action.digest == digest, _is_callers(work, task, earlier, settling=False)
    if same and own and earlier.status == "done":
        return None
    in_time = work.now < earlier.started_at + work.context.settings.lifetimes.resume_token_seconds
    if same and request and request == earlier.request and in_time:
        return earlier
    require_good_standing(work)
    if not own:
        raise _foreign()
    if not same:
        raise EffectMismatch("the key is in the ledger for a different action; give each action a key of its own")
    raise EffectUnknown(
        "the effect was started and its outcome is unknown; find out whether it happened, then settle it"
    )


def _facts(
    work: UnitOfWork, task: OpenTask, key: str, digest: str, action: Action, repeated: EffectRecord | None
) -> Facts:
    starts = ledger.starts_named(task.family, action["name"]) - (repeated is not None)
    return {
        "action": action_facts(work, task, digest, action, repeated.approvals if repeated else None),
        "effect": {"key": key, "repeat": repeated is not None, "earlier_with_name": starts},
    }


def _start(
    work: UnitOfWork,
    task: OpenTask,
    allowed: Allowed,
    action: Action,
    earlier: EffectRecord | None,
    request: str | None,
) -> tuple[EffectRecord, list[str]]:
    """Also returns the approvals spent: all that the action had, so that none is left for a second go."""
    authority, digest = task.authority, allowed.input["action"]["digest"]
    entry = _new_entry(work, task, allowed.input["effect"]["key"], digest, action)
    entry.operator_settles = allowed.decision.operator_settles
    entry.counted = 1 + (earlier.counted if earlier else 0)
    entry.request = request
    entry.approvals = actions.unspent(task, digest)
    entry.undo = StartUndo(
        starts_before=ledger.starts_of(task.family, digest),
        had_failed=earlier is not None,
        rejection=actions.rejection_of(task, digest),
        declared=any(ref.digest == digest for ref in authority.declared),
        acknowledged=authority.acknowledged,
    )
    ledger.put(task.family, entry, starts=1)
    ledger.note_run(work.tenant, task, digest)
    actions.forget_rejection(task, digest)
    authority.started += [ref for ref in authority.requested if ref.digest == digest and ref not in authority.started]
    authority.requested = [ref for ref in authority.requested if ref.digest != digest]
    return entry, actions.end_approvals(task, [digest])


def _new_entry(work: UnitOfWork, task: OpenTask, key: str, digest: str, action: Action) -> EffectRecord:
    return EffectRecord(
        key=key,
        action=actions.keep(task, digest, action),
        name=action["name"],
        status="unknown",
        task=task.name,
        task_uid=task.uid,
        starter=task.authority.owner,
        epoch=task.authority.epoch,
        started_at=work.now,
    )


def _operator_may_settle(
    work: UnitOfWork, task: OpenTask, ask: SettleEffect, entry: EffectRecord | None, cleaner: Cleaner
) -> tuple[EffectRecord | None, dict[str, Any]]:
    """The entry to settle, which is new if the operator records an effect that the gateway has no trace of."""
    key = work.path["key"]
    refuse_secret_ids(work, effect_key=key)
    given = actions.with_digest(cleaner.field("action")) if ask.action else None
    known = (entry.action.digest, task.family.get(entry.action.chunk)) if entry else given
    facts = _facts(work, task, key, known[0], known[1], None) if known else {"action": None}
    event = {"decision": require(work, "settle_effect", task, facts | {"request": {"status": ask.status}}).id}
    if entry and given and given[0] != entry.action.digest:
        raise EffectMismatch("the key is in the ledger for a different action; leave the action out")
    if entry or not given:
        return entry, event
    entry = _new_entry(work, task, key, *given)
    ledger.put(task.family, entry, starts=1)
    ledger.note_run(work.tenant, task, given[0])
    task.authority.requested = [ref for ref in task.authority.requested if ref.digest != given[0]]
    actions.end_approvals(task, [given[0]])
    return entry, event | {"operation": "record"}


def _require_holder_may_settle(task: OpenTask, entry: EffectRecord, status: str) -> None:
    if entry.lost and status != "done":
        message = "the database lost this effect, which may have been done; have an operator check it and settle it"
        raise Denied([Reason("operator_must_settle", message)])
    # Where policy leaves settling to operators, only the worker that ran the effect may report, and only success.
    ran_it = (entry.task_uid, entry.epoch) == (task.uid, task.authority.epoch) and not entry.lost
    if entry.operator_settles and not (status == "done" and ran_it):
        message = "policy leaves the outcome of this effect to operators; have one check it and settle it"
        raise Denied([Reason("operator_must_settle", message)])
