"""Creating a task, which its first save does. Starting an id afresh shakes off nothing that was decided about it."""

import hashlib
from typing import Any

from gateway.model.errors import Denied, InvalidValue, Reason
from gateway.model.jsonvalue import encode
from gateway.model.requests import Save
from gateway.service.core import clients, decisions, escrow, facts
from gateway.service.core.authority import OpenTask
from gateway.service.core.records import Labels
from gateway.service.core.redact_input import refuse_secret_ids
from gateway.service.core.work import UnitOfWork
from gateway.service.tasks import forks


def create(work: UnitOfWork, ask: Save, about: dict[str, Any], lost: OpenTask | None) -> tuple[OpenTask, str]:
    """Returns the task and its decision. `lost` is the caller's task of that id, if a restore left it no checkpoint."""
    name = work.path["task"]
    if lost is None and work.caller.client:
        work.caller = clients.as_known_to_deleted(forks.newest_first(work.earlier_tasks(name)), work.caller)
    caller = work.caller
    refuse_secret_ids(work, task_id=name, scope=ask.scopes)
    if ask.namespace:
        raise InvalidValue("a task's first checkpoint is the one it resumes from; save it without a namespace")
    scopes = sorted(set(caller.scopes if ask.scopes is None else ask.scopes))
    asked = {"request": {"task_id": name, "scopes": scopes}, "claimed": facts.claims(about, about.get("tags", []))}
    document = facts.policy_input(work, "create", None, asked)
    decision = decisions.ask(work, document)
    if not decision.allow:
        decisions.record_decision(work, None, document, decision, task=name)
    given = Labels(agent_type=about.get("agent", {}).get("type"), tags=about.get("tags", []))
    task = _new_task(work, name, scopes, given) if lost is None else _take_up(work, lost, scopes)
    task.authority.labels = task.authority.labels or given
    clients.remember(task.authority, caller)
    escrow.adopt(work, task, decision.escrow)
    return task, decisions.record_decision(work, task, document, decision).id


def _new_task(work: UnitOfWork, name: str, scopes: list[str], given: Labels) -> OpenTask:
    """Whoever has owned a deleted task and starts it again gets the same ledger, so that nothing is paid twice."""
    owner = work.caller.identity
    earlier = forks.last_task_of(work.earlier_tasks(name), owner)
    origin = encode([work.context.keys.deployment, work.tenant.name, name, owner.model_dump()])
    family = earlier.family if earlier else work.new_family(hashlib.sha256(origin).hexdigest())
    task = work.new_task(family, name=name, scopes=scopes, owner=owner, holder=owner, principals=work.caller.subjects)
    task.authority.labels = given
    if earlier:
        forks.inherit(work, task, earlier)
        task.authority.forked_from = earlier.authority.forked_from
        task.authority.operators_fork = earlier.authority.operators_fork
    return task


def _take_up(work: UnitOfWork, task: OpenTask, scopes: list[str]) -> OpenTask:
    record = task.authority
    if record.status == "paused":
        raise Denied([Reason("task_paused", "the task is paused for review; an operator can continue it")])
    if record.status != "active":
        raise Denied([Reason("task_closed", "the task has ended, and a restore lost its checkpoints; use another id")])
    record.holder, record.lease_seq = work.caller.identity, record.seq
    record.scopes = [scope for scope in scopes if scope in record.scopes]
    task.add_principals(work.caller.subjects)
    return task
