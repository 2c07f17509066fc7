"""A holder's saves and outcomes are checked here, in code, which keeps OPA off the hot path."""

import hmac

from gateway.model.errors import Denied, Fenced, Reason
from gateway.service.core import clients
from gateway.service.core.authority import OpenTask
from gateway.service.core.records import EffectRecord
from gateway.service.core.work import UnitOfWork

_WHY_FENCED = {
    "active": "the lease is stale or missing: the task exists, and another worker holds it or a person stepped in; "
    "stop this work, or resume the task to take it over",
    "paused": "the task is paused for review, which ended its lease; resume it once an operator has continued it",
}


def require_holder(work: UnitOfWork, task: OpenTask, lease: str | None) -> None:
    require_good_standing(work)
    require_lease(work, task, lease)


def require_holder_or_starter(work: UnitOfWork, task: OpenTask, lease: str, effect: EffectRecord | None) -> None:
    """A worker that has lost its lease is still the only one who knows how the effect that it started ended."""
    if effect is not None and started_under(task, lease, effect) and effect.starter == work.caller.identity:
        require_good_standing(work)
        work.by_holder = True
    else:
        require_holder(work, task, lease)


def started_under(task: OpenTask, lease: str, effect: EffectRecord) -> bool:
    """Whether the effect's latest start was made with this lease."""
    its_lease = task.lease_of(effect.epoch)
    return effect.task_uid == task.uid and not effect.lost and hmac.compare_digest(lease.encode(), its_lease.encode())


def require_good_standing(work: UnitOfWork) -> None:
    if work.tenant.is_revoked(work.caller):
        message = "the caller, or someone it acts for, is revoked; an operator can lift that, or hand the task off"
        raise Denied([Reason("identity_revoked", message)])


def require_lease(work: UnitOfWork, task: OpenTask, lease: str | None) -> None:
    if not task.accepts_lease(lease):
        closed = "the task has ended, and its lease with it; fork it to carry on"
        raise Fenced(_WHY_FENCED.get(task.authority.status, closed))
    if work.caller.identity != task.authority.holder:
        raise Denied([Reason("not_owner", "the lease was given to another identity; call as the task's owner")])
    clients.remember(task.authority, work.caller)
    work.by_holder = True
