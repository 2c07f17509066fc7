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
from gateway.service.core.work import Scene
from gateway.service.tasks.reading import telling_only_viewers
from gateway.service.tasks.views import shown_review

_SPENT_TOKENS_KEPT = 32
"""Only so that a replay is called by its name. The epoch is what stops it."""


def request_token(scene: Scene, ask: RequestToken) -> dict[str, Any]:
    task, context = scene.task(), scene.context
    refuse_secret_ids(scene, scope=ask.scopes)
    with telling_only_viewers(scene, task):
        checkpoint = checkpoints.load(scene, task, ask.checkpoint_id)
    named = set(Cleaner(scene).field("acknowledge") or ())
    found = resources.resource_facts(scene, checkpoint.record, lambda resource: resource["uri"] in named)
    resources.acknowledge(scene, task, found)

    token_id = new_id("rt")
    facts = grants.grant_facts(scene, task, checkpoint, ask.scopes) | {"resources": found}
    allowed = require(scene, "request_token", task, facts, checkpoint=checkpoint.id, token=token_id)
    claims = ResumeClaims(
        id=token_id,
        tenant=scene.tenant.name,
        task=task.name,
        task_uid=task.uid,
        checkpoint=checkpoint.id,
        epoch=task.record.epoch,
        revision=task.record.revision,
        generation=task.record.generation,
        holder=scene.caller.identity,
        scopes=ask.scopes,
        acknowledge=[resources.fingerprint(task, resource) for resource in found if resource["acknowledged"]],
        policy=allowed.decision.policy,
        issued_at=int(scene.now),
        expires_at=int(scene.now) + context.settings.lifetimes.resume_token_seconds,
    )
    return {
        "token": sign_resume_token(claims, context.keys, context.keys.deployment),
        "expires_at": timestamp(claims.expires_at),
        "checkpoint_id": checkpoint.id,
    }


def resume(scene: Scene, ask: Presented) -> dict[str, Any]:
    token = _read_token(scene, ask.token)
    task = scene.find_task(token.task)
    if task is None or task.uid != token.task_uid:
        raise _stale("the task was deleted")
    record = task.record
    request = scene.request_mark(task.family, token.id)
    repeated = _repeated_release(scene, task, token, request)
    moved_on = None if repeated else _what_changed(scene, task, token)
    if moved_on and record.status == "active":  # otherwise policy has the better reason to give
        raise _stale(moved_on)
    scene.holds_until(token.expires_at)

    checkpoint = checkpoints.load(scene, task, token.checkpoint)
    found = resources.resource_facts(
        scene, checkpoint.record, lambda resource: resources.fingerprint(task, resource) in token.acknowledge
    )
    facts = grants.grant_facts(scene, task, checkpoint, token.scopes) | {"resources": found}
    allowed = require(scene, "resume", task, facts, checkpoint=checkpoint.id, token=token.id)
    if moved_on or (allowed.decision.policy != token.policy and not repeated):
        raise _stale(moved_on or "the policy has changed")

    release = repeated or LastRelease(token=token.id, request=request, at=scene.now)
    if not repeated:
        _take_over(scene, task, checkpoint, release)
    relied_on = [approval.id for approval in record.approvals if approval.id in allowed.decision.approvals]
    event = {"checkpoint": checkpoint.id, "token": token.id, "approvals": relied_on or None}
    scene.record("release", task, decision=allowed.id, repeat=True if repeated else None, **event)
    scene.witnessed = True
    return {
        **checkpoints.described(scene, task, checkpoint, state=True),
        **grants.issue(scene, task, allowed, "gr" + token.id.removeprefix("rt"), release.at),
        **_authority(task, found),
    }


def _read_token(scene: Scene, text: str) -> ResumeClaims:
    keys = scene.context.keys
    try:
        token = scene.once("token", lambda: read_resume_token(text.strip(), keys, keys.deployment))
    except Unauthenticated:
        message = "this is not a resume token of this gateway; ask for one, and send it unchanged"
        raise Denied([Reason("token_invalid", message)]) from None
    if (token.tenant, token.holder) != (scene.tenant.name, scene.caller.identity):
        raise Denied([Reason("not_owner", "the token was issued to another caller; ask for one of your own")])
    scene.visit.call.path["task"] = token.task  # so that a refusal's event can name it
    return token


def _repeated_release(scene: Scene, task: OpenTask, token: ResumeClaims, request: str | None) -> LastRelease | None:
    """The earlier release, if this call retries it in time. Any other use of a spent token is refused."""
    if token.id not in task.record.spent_tokens:
        return None
    last = task.record.last_release  # forgotten as soon as its lease ends
    if last and request and (last.token, last.request) == (token.id, request) and scene.now < token.expires_at:
        return last
    raise TokenSpent("the token has already released its state; ask for a new one")


def _what_changed(scene: Scene, task: OpenTask, token: ResumeClaims) -> str | None:
    record = task.record
    if scene.now >= token.expires_at:
        return "it has expired"
    if (token.generation, token.epoch) != (record.generation, record.epoch):
        return "another worker took the task, or a person stepped in"
    return None if token.revision == record.revision else "the task has a newer checkpoint, or other terms"


def _stale(cause: str) -> TokenStale:
    return TokenStale(f"the token is stale: {cause}; ask for a new one")


def _take_over(scene: Scene, task: OpenTask, checkpoint: Checkpoint, release: LastRelease) -> None:
    record = task.record
    task.fence()
    record.holder, record.last_release = scene.caller.identity, release
    record.lease_seq, record.lease_checkpoint = record.seq, checkpoint.id
    record.spent_tokens = [*record.spent_tokens, release.token][-_SPENT_TOKENS_KEPT:]
    task.add_principals(scene.caller.subjects)


def _authority(task: OpenTask, found: list[Facts]) -> dict[str, Any]:
    """What the checkpoint cannot know, because it only moves forward."""
    record = task.record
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
