"""Telling a tool whether a grant still stands."""

from contextlib import suppress
from typing import Any

from gateway.identity.claims import delegation_claims
from gateway.identity.tokens import GrantClaims, read_grant, token_issuer
from gateway.model.errors import Gone, NotFound, Unauthenticated
from gateway.model.requests import Presented
from gateway.service.core import actions, checkpoints, halts, ledger
from gateway.service.core.authority import OpenTask
from gateway.service.core.decisions import require
from gateway.service.core.work import UnitOfWork


def introspect(work: UnitOfWork, ask: Presented) -> dict[str, Any]:
    require(work, "introspect")
    try:
        grant = read_grant(ask.token.strip(), work.context.keys, work.context.keys.deployment)
    except Unauthenticated:
        return {"active": False}
    if not _stands(work, grant):
        return {"active": False}
    own = {"tenant", "task", "epoch", "scopes", "audience", "effect_key", "action_digest", "idempotency_key"}
    return {"active": True} | grant.model_dump(include=own) | _standard_members(grant, work.context.keys.deployment)


def _standard_members(grant: GrantClaims, deployment: str) -> dict[str, Any]:
    """What RFC 7662 names, and whose subject `sub` is. Each is the grant's claim of the same name, if it has one."""
    return {
        "token_type": "Bearer",
        "scope": " ".join(grant.scopes),
        "iss": token_issuer(deployment),
        "aud": grant.audience,
        "jti": grant.id,
        "iat": grant.issued_at,
        "exp": grant.expires_at,
        "sub_iss": grant.holder.issuer,
        **delegation_claims(grant.holder, grant.earlier_actors),
    }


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
    if work.tenant.record.halts and halts.covering(work.tenant, task, _action_names(work, task, grant)):
        return False
    return set(grant.scopes) <= set(record.scopes)


def _action_names(work: UnitOfWork, task: OpenTask, grant: GrantClaims) -> list[str]:
    """What a grant is for: its effect, or else what earned its scopes and what the task has yet to do."""
    if grant.effect_key is not None:
        effect = ledger.find(task.family, grant.effect_key)
        return [effect.name] if effect else []
    declared = {ref.digest: task.family.get(ref.chunk) for ref in task.authority.declared}
    with suppress(Gone, NotFound):
        declared |= actions.actions_in(checkpoints.load(work, task, task.authority.lease_checkpoint).claimed)
    to_do = [action["name"] for digest, action in declared.items() if ledger.status_of(task.family, digest) != "done"]
    return to_do + halts.granted_at(task, grant.issued_at) if grant.scopes else to_do
