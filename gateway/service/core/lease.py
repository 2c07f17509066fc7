"""A holder's saves and outcomes are checked here, in code, which keeps OPA off the hot path."""

from gateway.model.errors import Denied, Fenced, Reason
from gateway.service.core.authority import OpenTask
from gateway.service.core.work import Scene

_WHY_FENCED = {
    "active": "the lease is stale or missing: the task exists, and another worker holds it or a person stepped in; "
    "stop this work, or resume the task to take it over",
    "paused": "the task is paused for review, which ended its lease; resume it once an operator has continued it",
}


def require_holder(scene: Scene, task: OpenTask, lease: str | None) -> None:
    require_good_standing(scene)
    require_lease(scene, task, lease)


def require_good_standing(scene: Scene) -> None:
    if scene.tenant.is_revoked(scene.caller):
        message = "the caller, or someone it acts for, is revoked; an operator can lift that, or hand the task off"
        raise Denied([Reason("identity_revoked", message)])


def require_lease(scene: Scene, task: OpenTask, lease: str | None) -> None:
    if not task.accepts_lease(lease):
        closed = "the task has ended, and its lease with it; fork it to carry on"
        raise Fenced(_WHY_FENCED.get(task.record.status, closed))
    if scene.caller.identity != task.record.holder:
        raise Denied([Reason("not_owner", "the lease was given to another identity; call as the task's owner")])
