"""Grants: issuing them, renewing the holder's, and telling a tool whether one still stands."""

from typing import Any

from gateway.identity.tokens import GrantClaims, read_grant, sign_grant
from gateway.model.encoding import new_id, timestamp
from gateway.model.errors import PolicyUnavailable, Unauthenticated
from gateway.model.requests import Presented, RenewGrant
from gateway.service.core import actions, checkpoints, ledger
from gateway.service.core.authority import OpenTask
from gateway.service.core.checkpoints import Checkpoint
from gateway.service.core.decisions import Allowed, require
from gateway.service.core.facts import Facts, checkpoint_facts
from gateway.service.core.lease import require_lease
from gateway.service.core.redact_input import refuse_secret_ids
from gateway.service.core.work import UnitOfWork


def grant_facts(work: UnitOfWork, task: OpenTask, checkpoint: Checkpoint, scopes: list[str] | None) -> Facts:
    declared = actions.actions_in(checkpoint.claimed)
    return {
        **checkpoint_facts(task, checkpoint),
        "actions": [actions.action_facts(work, task, digest, action) for digest, action in declared.items()],
        "request": {"scopes": scopes},
    }


def issue(
    work: UnitOfWork, task: OpenTask, allowed: Allowed, grant_id: str, issued_at: float, **effect: str
) -> dict[str, Any]:
    caller, context = work.caller, work.context
    scopes = sorted(set(allowed.decision.scopes))
    if not set(scopes) <= set(caller.scopes) & set(task.authority.scopes):
        raise PolicyUnavailable("the policy granted a scope that the caller or the task lacks; correct the policy")
    lifetimes = context.settings.lifetimes
    claims = GrantClaims(
        id=grant_id,
        tenant=caller.tenant,
        task=task.name,
        task_uid=task.uid,
        epoch=task.authority.epoch,
        generation=task.authority.generation,
        holder=caller.identity,
        earlier_actors=list(caller.earlier_actors),
        scopes=scopes,
        audience=context.settings.grants.audience,
        issued_at=int(issued_at),
        # A grant does not outlive the identity that it narrows.
        expires_at=max(int(issued_at) + 1, min(int(issued_at) + lifetimes.grant_seconds, caller.expires_at)),
        **effect,
    )
    return {
        "grant": sign_grant(claims, context.keys, context.keys.deployment),
        "grant_expires_at": timestamp(claims.expires_at),
        "scopes": scopes,
    }


def renew_grant(work: UnitOfWork, ask: RenewGrant) -> dict[str, Any]:
    task = work.task()
    require_lease(work, task, ask.lease)
    refuse_secret_ids(work, scope=ask.scopes)
    allowed = require(work, "renew_grant", task, grant_facts(work, task, checkpoints.load(work, task), ask.scopes))
    work.emit("grant", task, decision=allowed.id)
    return issue(work, task, allowed, new_id("gr"), work.now)


def introspect(work: UnitOfWork, ask: Presented) -> dict[str, Any]:
    require(work, "introspect")
    try:
        grant = read_grant(ask.token.strip(), work.context.keys, work.context.keys.deployment)
    except Unauthenticated:
        return {"active": False}
    if not _stands(work, grant):
        return {"active": False}
    return {"active": True} | grant.model_dump(
        include={"task", "epoch", "scopes", "audience", "effect_key", "action_digest"}
    )


def _stands(work: UnitOfWork, grant: GrantClaims) -> bool:
    if grant.tenant != work.tenant.name or grant.expires_at <= work.now:
        return False
    task = work.find_task(grant.task)
    if task is None or not task.accepts_lease(task.lease):
        return False
    record = task.authority
    if (task.uid, record.generation, record.epoch) != (grant.task_uid, grant.generation, grant.epoch):
        return False
    if work.tenant.revokes_any(grant.holder.issuer, [*grant.holder.subjects, *grant.earlier_actors]):
        return False
    if grant.effect_key is not None:
        effect = ledger.find(task.family, grant.effect_key)
        if effect is None or effect.status != "unknown":
            return False
    return set(grant.scopes) <= set(record.scopes)
