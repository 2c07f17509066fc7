"""A holder's saves and outcomes are checked here, in code, which keeps OPA off the hot path."""

from gateway.model.errors import Denied, Fenced, Reason
from gateway.service.core.authority import OpenTask
from gateway.service.core.work import UnitOfWork

_WHY_FENCED = {
    "active": "the lease is stale or missing: the task exists, and another worker holds it or a person stepped in; "
    "stop this work, or resume the task to take it over",
    "paused": "the task is paused for review, which ended its lease; resume it once an operator has continued it",
}


def require_holder(work: UnitOfWork, task: OpenTask, lease: str | None) -> None:
    require_good_standing(work)
    require_lease(work, task, lease)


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
    work.by_holder = True
