"""The gate on actions. An effect is recorded before it runs, and its outcome afterwards."""

from typing import Any

from gateway.model.encoding import new_id, timestamp
from gateway.model.errors import Conflict, Denied, EffectMismatch, EffectUnknown, NotFound, Reason
from gateway.model.requests import SettleEffect, StartEffect
from gateway.service.core import actions, checkpoints, grants, ledger
from gateway.service.core.actions import Action
from gateway.service.core.authority import OpenTask
from gateway.service.core.decisions import Allowed, PolicyDenied, require
from gateway.service.core.facts import Facts, checkpoint_facts
from gateway.service.core.lease import require_good_standing, require_holder, require_lease
from gateway.service.core.records import EffectRecord
from gateway.service.core.redact_input import Cleaner, clean_note, note_detail, refuse_secret_ids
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
    repeat = _is_repeat(work, earlier, digest, request)

    rejection = actions.rejection_of(task, digest)
    retracted = rejection is not None and rejection.retraction
    facts = checkpoint_facts(task, checkpoints.load(work, task))
    facts |= _facts(work, task, key, digest, action, earlier if repeat else None)
    facts["action"]["rejected"] &= not retracted  # the owner is free to change its mind
    tool_key = {"idempotency_key": ledger.idempotency_key(family, key, digest)}
    if earlier is not None and earlier.status == "done":
        return tool_key | _recorded_result(work, task, earlier, facts)

    try:
        allowed = require(work, "effect", task, facts, effect=_effect_mac(task, key))
    except PolicyDenied as denial:
        if "approval_required" in denial.codes and not denial.codes & _NOT_FOR_APPROVERS and not repeat:
            actions.reopen(task, digest)
            actions.request(task, actions.keep(task, digest, action))
        raise
    spent = [] if repeat else _start(work, task, allowed, key, action, digest, earlier, request)
    event = {"effect": _effect_mac(task, key), "approvals": spent or None, "repeat": repeat or None}
    work.emit("effect_start", task, decision=allowed.id, **event)
    work.witnessed = True
    grant = grants.issue(work, task, allowed, new_id("gr"), work.now, effect_key=key, action_digest=digest, **tool_key)
    return {"status": "started", **tool_key, **grant}


def settle_effect(work: UnitOfWork, ask: SettleEffect) -> dict[str, Any]:
    task, key, cleaner = work.task(), work.path["key"], Cleaner(work)
    family, by_operator = task.family, ask.lease is None
    entry, event = ledger.find(family, key), dict[str, str]()
    if by_operator:
        entry, event = _operator_may_settle(work, task, ask, entry, cleaner)
    else:
        require_holder(work, task, ask.lease)
    if entry is None:
        raise NotFound("no effect with that key has started; check the key", code="effect_not_found")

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

    outcome: dict[str, Any] = {"status": ask.status, "result": stored, "approvals": [], "request": None}
    counted = 0 if resets_limit else max(entry.counted, 1)
    ledger.put(family, entry.model_copy(update=outcome | {"counted": counted}))
    task.authority.started = [
        ref for ref in task.authority.started if ledger.status_of(family, ref.digest) == "unknown"
    ]
    detail = note_detail(clean_note(work))
    work.emit("effect_outcome", task, detail, outcome=ask.status, effect=_effect_mac(task, key), **event)
    work.witnessed = by_operator
    return answer


def list_effects(work: UnitOfWork, _: None) -> dict[str, Any]:
    task = work.task()
    require(work, "list_effects", task)
    return {"effects": [_shown(task, entry) for entry in ledger.every(task.family)]}


def _is_repeat(work: UnitOfWork, earlier: EffectRecord | None, digest: str, request: str | None) -> bool:
    """Whether this retries a start whose answer was lost. Any other clash with the ledger is refused."""
    if earlier is None or (earlier.action.digest == digest and earlier.status != "unknown"):
        return False
    in_time = work.now < earlier.started_at + work.context.settings.lifetimes.resume_token_seconds
    if earlier.action.digest == digest and request and request == earlier.request and in_time:
        return True
    require_good_standing(work)
    if earlier.action.digest != digest:
        raise EffectMismatch("the key is in the ledger for a different action; give each action a key of its own")
    raise EffectUnknown(
        "the effect was started and its outcome is unknown; find out whether it happened, then settle it"
    )


def _facts(
    work: UnitOfWork, task: OpenTask, key: str, digest: str, action: Action, repeated: EffectRecord | None
) -> Facts:
    starts = ledger.starts_named(task.family, action["name"]) - (repeated is not None)
    return {
        "action": actions.action_facts(work, task, digest, action, repeated.approvals if repeated else None),
        "effect": {"key": key, "repeat": repeated is not None, "earlier_with_name": starts},
    }


def _recorded_result(work: UnitOfWork, task: OpenTask, entry: EffectRecord, facts: Facts) -> dict[str, Any]:
    mark = _effect_mac(task, entry.key)
    allowed = require(work, "effect_result", task, facts, effect=mark)
    work.emit("read", task, operation="effect_result", decision=allowed.id, effect=mark)
    return {"status": "done", "result": entry.result and checkpoints.read_value(work, task, entry.result)}


def _start(
    work: UnitOfWork,
    task: OpenTask,
    allowed: Allowed,
    key: str,
    action: Action,
    digest: str,
    earlier: EffectRecord | None,
    request: str | None,
) -> list[str]:
    """Returns the approvals spent: all that the action had, so that none is left for a second go."""
    record = task.authority
    entry = _new_entry(work, task, key, digest, action)
    entry.operator_settles = allowed.decision.operator_settles
    entry.counted = 1 + (earlier.counted if earlier else 0)
    entry.request = request
    entry.approvals = actions.unspent(task, digest)
    ledger.put(task.family, entry)
    ledger.note_run(work.tenant, task, digest)
    actions.forget_rejection(task, digest)
    record.started += [ref for ref in record.requested if ref.digest == digest and ref not in record.started]
    record.requested = [ref for ref in record.requested if ref.digest != digest]
    return actions.end_approvals(task, [digest])


def _new_entry(work: UnitOfWork, task: OpenTask, key: str, digest: str, action: Action) -> EffectRecord:
    return EffectRecord(
        key=key,
        action=actions.keep(task, digest, action),
        name=action["name"],
        status="unknown",
        task=task.name,
        task_uid=task.uid,
        epoch=task.authority.epoch,
        started_at=work.now,
    )


def _operator_may_settle(
    work: UnitOfWork, task: OpenTask, ask: SettleEffect, entry: EffectRecord | None, cleaner: Cleaner
) -> tuple[EffectRecord | None, dict[str, str]]:
    """The entry to settle, which is new if the operator records an effect that a restore lost."""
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
    ledger.note_run(work.tenant, task, given[0])
    task.authority.requested = [ref for ref in task.authority.requested if ref.digest != given[0]]
    actions.end_approvals(task, [given[0]])
    return _new_entry(work, task, key, *given), event | {"operation": "record"}


def _require_holder_may_settle(task: OpenTask, entry: EffectRecord, status: str) -> None:
    """Where policy leaves settling to operators, only the worker that ran the effect may report, and only success."""
    if entry.operator_settles and (
        status != "done" or (entry.task_uid, entry.epoch) != (task.uid, task.authority.epoch)
    ):
        message = "policy leaves the outcome of this effect to operators; have one check it and settle it"
        raise Denied([Reason("operator_must_settle", message)])


def _effect_mac(task: OpenTask, key: str) -> str:
    return task.family.mac("effect", key)


def _shown(task: OpenTask, entry: EffectRecord) -> dict[str, Any]:
    return {
        "key": entry.key,
        "status": entry.status,
        "action": task.family.get(entry.action.chunk),
        "action_digest": entry.action.digest,
        "idempotency_key": ledger.idempotency_key(task.family, entry.key, entry.action.digest),
        "task_id": entry.task,
        "started_at": timestamp(entry.started_at),
        "operator_settles": entry.operator_settles,
    }
