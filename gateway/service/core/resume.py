"""Asking for a resume token, and redeeming it. Policy decides both times."""

from typing import Any

from gateway.identity.tokens import ResumeClaims, read_resume_token, sign_resume_token
from gateway.model.encoding import new_id, timestamp
from gateway.model.errors import Denied, Reason, TokenSpent, TokenStale, Unauthenticated
from gateway.model.requests import Presented, RequestToken
from gateway.service.core import actions, checkpoints, grants, ledger, resources
from gateway.service.core.authority import OpenTask
from gateway.service.core.checkpoints import Checkpoint
from gateway.service.core.decisions import require
from gateway.service.core.facts import Facts
from gateway.service.core.records import LastRelease
from gateway.service.core.redact_input import Cleaner, refuse_secret_ids
from gateway.service.core.work import UnitOfWork
from gateway.service.tasks.reading import telling_only_viewers
from gateway.service.tasks.views import shown_review

_SPENT_TOKENS_KEPT = 32
"""Only so that a replay is called by its name. The epoch is what stops it."""


def request_token(work: UnitOfWork, ask: RequestToken) -> dict[str, Any]:
    task, context = work.task(), work.context
    refuse_secret_ids(work, scope=ask.scopes)
    with telling_only_viewers(work, task):
        checkpoint = checkpoints.load(work, task, ask.checkpoint_id)
    named = set(Cleaner(work).field("acknowledge") or ())
    found = resources.resource_facts(work, checkpoint.claimed, lambda resource: resource["uri"] in named)
    resources.acknowledge(work, task, found)

    token_id = new_id("rt")
    facts = grants.grant_facts(work, task, checkpoint, ask.scopes) | {"resources": found}
    allowed = require(work, "request_token", task, facts, checkpoint=checkpoint.id, token=token_id)
    claims = ResumeClaims(
        id=token_id,
        tenant=work.tenant.name,
        task=task.name,
        task_uid=task.uid,
        checkpoint=checkpoint.id,
        epoch=task.authority.epoch,
        revision=task.authority.revision,
        generation=task.authority.generation,
        holder=work.caller.identity,
        scopes=ask.scopes,
        acknowledge=[resources.fingerprint(task, resource) for resource in found if resource["acknowledged"]],
        policy=allowed.decision.policy,
        issued_at=int(work.now),
        expires_at=int(work.now) + context.settings.lifetimes.resume_token_seconds,
    )
    return {
        "token": sign_resume_token(claims, context.keys, context.keys.deployment),
        "expires_at": timestamp(claims.expires_at),
        "checkpoint_id": checkpoint.id,
    }


def resume(work: UnitOfWork, ask: Presented) -> dict[str, Any]:
    token = _read_token(work, ask.token)
    task = work.find_task(token.task)
    if task is None or task.uid != token.task_uid:
        raise _stale("the task was deleted")
    record = task.authority
    request = work.retry_mac(task.family, token.id)
    repeated = _repeated_release(work, task, token, request)
    moved_on = None if repeated else _what_changed(work, task, token)
    if moved_on and record.status == "active":  # otherwise policy has the better reason to give
        raise _stale(moved_on)
    work.holds_until(token.expires_at)

    checkpoint = checkpoints.load(work, task, token.checkpoint)
    found = resources.resource_facts(
        work, checkpoint.claimed, lambda resource: resources.fingerprint(task, resource) in token.acknowledge
    )
    facts = grants.grant_facts(work, task, checkpoint, token.scopes) | {"resources": found}
    allowed = require(work, "resume", task, facts, checkpoint=checkpoint.id, token=token.id)
    if moved_on or (allowed.decision.policy != token.policy and not repeated):
        raise _stale(moved_on or "the policy has changed")

    release = repeated or LastRelease(token=token.id, request=request, at=work.now)
    if not repeated:
        _take_over(work, task, checkpoint, release)
    relied_on = [approval.id for approval in record.approvals if approval.id in allowed.decision.approvals]
    event = {"checkpoint": checkpoint.id, "token": token.id, "approvals": relied_on or None}
    work.emit("release", task, decision=allowed.id, repeat=True if repeated else None, **event)
    work.witnessed = True
    return {
        **checkpoints.described(work, task, checkpoint, state=True),
        **grants.issue(work, task, allowed, "gr" + token.id.removeprefix("rt"), release.at),
        **_authority(task, found),
    }


def _read_token(work: UnitOfWork, text: str) -> ResumeClaims:
    keys = work.context.keys
    try:
        token = work.once("token", lambda: read_resume_token(text.strip(), keys, keys.deployment))
    except Unauthenticated:
        message = "this is not a resume token of this gateway; ask for one, and send it unchanged"
        raise Denied([Reason("token_invalid", message)]) from None
    if (token.tenant, token.holder) != (work.tenant.name, work.caller.identity):
        raise Denied([Reason("not_owner", "the token was issued to another caller; ask for one of your own")])
    work.request.call.path["task"] = token.task  # so that a refusal's event can name it
    return token


def _repeated_release(work: UnitOfWork, task: OpenTask, token: ResumeClaims, request: str | None) -> LastRelease | None:
    """The earlier release, if this call retries it in time. Any other use of a spent token is refused."""
    if token.id not in task.authority.spent_tokens:
        return None
    last = task.authority.last_release  # forgotten as soon as its lease ends
    if last and request and (last.token, last.request) == (token.id, request) and work.now < token.expires_at:
        return last
    raise TokenSpent("the token has already released its state; ask for a new one")


def _what_changed(work: UnitOfWork, task: OpenTask, token: ResumeClaims) -> str | None:
    record = task.authority
    if work.now >= token.expires_at:
        return "it has expired"
    if (token.generation, token.epoch) != (record.generation, record.epoch):
        return "another worker took the task, or a person stepped in"
    return None if token.revision == record.revision else "the task has a newer checkpoint, or other terms"


def _stale(cause: str) -> TokenStale:
    return TokenStale(f"the token is stale: {cause}; ask for a new one")


def _take_over(work: UnitOfWork, task: OpenTask, checkpoint: Checkpoint, release: LastRelease) -> None:
    record = task.authority
    task.fence()
    record.holder, record.last_release = work.caller.identity, release
    record.lease_seq, record.lease_checkpoint = record.seq, checkpoint.id
    record.spent_tokens = [*record.spent_tokens, release.token][-_SPENT_TOKENS_KEPT:]
    task.add_principals(work.caller.subjects)


def _authority(task: OpenTask, found: list[Facts]) -> dict[str, Any]:
    """What the checkpoint cannot know, because it only moves forward."""
    record = task.authority
    standing = [rejection for rejection in record.rejections if not rejection.reopened]
    return {
        "epoch": record.epoch,
        "lease": task.lease,
        "effects": [{"key": effect.key, "status": effect.status} for effect in ledger.every(task.family)],
        "rejections": [actions.shown_rejection(task, rejection) for rejection in standing],
        "acknowledged": [
            {name: value for name, value in resource.items() if name != "acknowledged"}
            for resource in found
            if resource["acknowledged"]
        ],
        "instruction": record.instruction,
        "last_review": shown_review(task),
    }
