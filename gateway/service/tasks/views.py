"""Tasks' status, pending actions and effects. Never their state or results."""

import logging
from contextlib import suppress
from functools import partial
from typing import Any

from gateway.model.encoding import timestamp
from gateway.model.errors import IntegrityError, PolicyUnavailable
from gateway.model.requests import ListTasks
from gateway.service.core import actions, clients, decisions, labels, ledger, passkeys, taints
from gateway.service.core.authority import OpenTask
from gateway.service.core.decisions import require
from gateway.service.core.effects import callers_effects
from gateway.service.core.facts import action_facts
from gateway.service.core.records import EffectRecord, RejectionRecord
from gateway.service.core.work import UnitOfWork
from gateway.service.tasks.approval_requirements import Standing, may_need_approval, standings
from gateway.storage.tables import tasks

log = logging.getLogger("gateway.service")

_SEE_EVERY_TASK = {"approver", "operator", "auditor"}
_SCANNED_PER_PAGE = 2000
_ASKED_PER_PAGE = 500


def view(work: UnitOfWork, _: None) -> dict[str, Any]:
    task = work.task()
    sent = {ref.digest: task.family.get(ref.chunk) for ref in actions.listed(task)}
    pending = [action_facts(work, task, digest, action) for digest, action in sent.items()]
    needs = require(work, "view", task, {"actions": pending}).decision.needs
    if not sent.keys() <= needs.keys():
        raise PolicyUnavailable("the policy does not say what the pending actions need; correct its `needs`")
    found = standings(work, task, pending, needs, partial(decisions.ask, work))
    return summary(task) | {
        "pending_actions": [_pending(work, task, sent[each.action["digest"]], each) for each in found],
        "rejections": [_rejection(work, task, entry) for entry in task.authority.rejections if not entry.unseen],
        "forks": _forks_of(work, task),
    }


def list_effects(work: UnitOfWork, _: None) -> dict[str, Any]:
    task = work.task()
    require(work, "list_effects", task)
    only_own = work.caller.identity == task.authority.owner and not _reviews(work, task)
    found = callers_effects(work, task) if only_own else ledger.every(task.family)
    return {"effects": [_shown_effect(task, entry) for entry in found]}


def list_tasks(work: UnitOfWork, ask: ListTasks) -> dict[str, Any]:
    """A page can be short, even empty, and still have a `next`: tags are encrypted, so they are matched one by one."""
    caller = work.caller
    own_only = not _SEE_EVERY_TASK & set(caller.roles)
    require(work, "list_tasks", None, {"request": {"own_only": own_only}})
    columns = {"status": ask.status, "agent_type": ask.agent_type, "pending": ask.pending}
    own_names = clients.owner_subjects(caller)
    owners = [ask.owner] if ask.owner else own_names if own_only else None
    scanned = _SCANNED_PER_PAGE if ask.tag or own_only else ask.limit
    if ask.needs_approval:
        columns["pending"], scanned = True, _ASKED_PER_PAGE
    rows = tasks.page(work.tx, work.tenant.name, ask.after or "", scanned + 1, owners, **columns)
    found: list[dict[str, Any]] = []
    for position, row in enumerate(rows):
        if position == scanned or len(found) == ask.limit:
            return {"tasks": found, "next": rows[position - 1].name}
        try:
            task = work.glance_at(row)
        except IntegrityError:
            log.error("the record of task %r fails its seal, and is left out of the list", row.uid)
            continue
        record = task.authority
        listed = not own_only or record.owner == clients.as_known_to(record, caller).identity
        matches = listed and (ask.tag is None or ask.tag in record.tags)
        if matches and (not ask.needs_approval or may_need_approval(work, task)):
            found.append(summary(task))
    return {"tasks": found, "next": None}


def summary(task: OpenTask) -> dict[str, Any]:
    record = task.authority
    return {
        "task_id": record.name,
        "status": record.status,
        "epoch": record.epoch,
        "owner": record.owner.model_dump(),
        "scopes": record.scopes,
        "tags": record.tags,
        "legal_hold": record.legal_hold is not None,
        "archived": record.archived is not None,
        "agent_type": record.agent_type,
        "checkpoint_id": record.head,
        "seq": record.seq,
        "created_at": timestamp(record.created_at),
        "updated_at": timestamp(record.updated_at),
        "last_review": task.shown_review(),
        "forked_from": record.forked_from,
        "labels": labels.given(record).model_dump(),
        "taints": list(taints.standing(task.family)),
    }


def _reviews(work: UnitOfWork, task: OpenTask) -> bool:
    """Only approvers and operators learn what other tasks did. An agent could ask about payments that it guesses."""
    caller = work.caller
    in_person = caller.identity.on_behalf_of is None and not clients.is_borrowed(task.authority, caller)
    return in_person and not clients.REVIEWERS.isdisjoint(caller.roles)


def _forks_of(work: UnitOfWork, task: OpenTask) -> list[str]:
    found = []
    for row in tasks.in_family(work.tx, work.tenant.name, task.family.id) if task.family.record.tasks != 1 else ():
        with suppress(IntegrityError):
            record = work.glance_at(row).authority
            if record.forked_from == task.name and record.status != "deleted" and row.uid != task.uid:
                found.append(record.name)
    return sorted(found)


def _shown_effect(task: OpenTask, entry: EffectRecord) -> dict[str, Any]:
    return {
        "key": entry.key,
        "status": entry.status,
        "action": task.family.get(entry.action.chunk),
        "action_digest": entry.action.digest,
        "idempotency_key": ledger.idempotency_key(task.family, entry.key, entry.action.digest),
        "task_id": entry.task,
        "started_at": timestamp(entry.started_at),
        "operator_settles": entry.operator_settles,
        "lost": bool(entry.lost),
    }


def _pending(work: UnitOfWork, task: OpenTask, action: actions.Action, standing: Standing) -> dict[str, Any]:
    facts, needs, digest = standing.action, standing.needs, standing.action["digest"]
    live = [given for given in actions.unspent(task, digest) if given.expires_at > work.now]
    return {
        "action": action,
        "digest": digest,
        "status": standing.status,
        "obstacles": standing.obstacles,
        "approvals_required": needs.approvals_required,
        "approvals_valid": needs.approvals_valid,
        "why": needs.why,
        "escrowed": facts.get("escrowed", []),
        "signed_approvals": bool(needs.signed_approvals),
        "approvals": [
            actions.shown_approval(given) | {"signed": passkeys.stands(work.tenant, given.passkey)} for given in live
        ],
        "ran_in": facts["ran_in"] if _reviews(work, task) else [],
    }


def _rejection(work: UnitOfWork, task: OpenTask, rejection: RejectionRecord) -> dict[str, Any]:
    ran_in = ledger.ran_in(work.tenant, task, rejection.action.digest, anew=True) if _reviews(work, task) else []
    return actions.shown_rejection(task, rejection) | {"ran_in": ran_in}
