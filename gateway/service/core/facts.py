"""The policy's input, as policies/schemas/input.json describes it."""

from typing import Any

from gateway.service.core.authority import OpenTask
from gateway.service.core.checkpoints import Checkpoint
from gateway.service.core.work import UnitOfWork

INPUT_VERSION = 1

Facts = dict[str, Any]


def policy_input(work: UnitOfWork, operation: str, task: OpenTask | None, facts: Facts) -> Facts:
    caller = work.caller
    return {
        "version": INPUT_VERSION,
        "operation": operation,
        "now": work.now,
        "now_ns": round(work.now * 1000) * 1_000_000,
        "tenant": caller.tenant,
        "source": work.request.source,
        "caller": {
            **caller.identity.model_dump(),
            "earlier_actors": list(caller.earlier_actors),
            "roles": list(caller.roles),
            "scopes": list(caller.scopes),
            "auth_time": caller.auth_time,
            "amr": list(caller.amr),
            "acr": caller.acr,
            "revoked": work.tenant.is_revoked(caller),
        },
        "task": None if task is None else _task_facts(task),
        "request": {},
        **facts,
    }


def checkpoint_facts(task: OpenTask, *checkpoints: Checkpoint) -> Facts:
    """The first checkpoint is the input's own. Policy takes the others in turn."""
    if not checkpoints:
        return {"checkpoint": None, "claimed": None}
    first, *others = (_checkpoint_facts(task, checkpoint) for checkpoint in checkpoints)
    return first | ({"other_checkpoints": others} if others else {})


def claims(about: dict[str, Any], tags: list[str]) -> Facts:
    return {
        "agent": {"type": None, "version": None} | about.get("agent", {}),
        "record": about.get("record", {}),
        "metadata": about.get("metadata", {}),
        "tags": list(tags),
        "schema_version": about.get("schema_version"),
        "milestone": about.get("milestone", False),
        "namespace": about.get("namespace", ""),
    }


def _checkpoint_facts(task: OpenTask, checkpoint: Checkpoint) -> Facts:
    verified = {
        "id": checkpoint.id,
        "seq": checkpoint.seq,
        "saved_at": checkpoint.saved_at,
        "size": checkpoint.size,
        "latest": checkpoint.id == task.authority.head,
        "abandoned": task.is_abandoned(checkpoint.seq),
    }
    return {"checkpoint": verified, "claimed": claims(checkpoint.about, task.authority.tags)}


def _task_facts(task: OpenTask) -> Facts:
    record = task.authority
    return {
        "id": record.name,
        "status": record.status,
        "epoch": record.epoch,
        "seq": record.seq,
        "owner": record.owner.model_dump(),
        "principals": list(record.principals),
        "handed_off": record.handed_off,
        "scopes": list(record.scopes),
        "created_at": record.created_at,
        "forked_from": record.forked_from,
        "last_review": record.last_review.model_dump() if record.last_review else None,
    }
