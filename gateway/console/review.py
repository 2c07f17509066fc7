"""Actions as a reviewer sees them, and the reviewer's answers."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from starlette.responses import Response

from gateway.console import passkeys
from gateway.console.visitor import Visitor, own_page
from gateway.model.errors import Conflict, Denied, IntegrityError, InvalidValue
from gateway.model.jsonvalue import encode
from gateway.model.responses import PendingAction, Rejection, TaskView


@dataclass(frozen=True)
class Card:
    task: TaskView
    pending: PendingAction
    objective: Any = field(repr=False)

    @property
    def rejection(self) -> Rejection | None:
        return _rejection(self.task, self.pending.digest)

    @property
    def seen(self) -> str:
        return circumstances(self.task, self.pending.digest)


def cards(visitor: Visitor, task: TaskView, actions: list[PendingAction]) -> list[Card]:
    try:
        objective = visitor.call("objective", {"task": task.task_id}).objective if actions else None
    except (Denied, IntegrityError):  # the page is also where an operator mends a damaged task
        objective = None
    return [Card(task, action, objective) for action in actions]


def circumstances(task: TaskView, digest: str) -> str:
    """What a page said about an action, beyond what its digest covers.

    The API lets an approver overrule a rejection. From a page that never showed the rejection, that is a mistake.
    """
    action, rejection = _find(task, digest), _rejection(task, digest)
    facts = [task.created_at, task.owner.model_dump(), action and action.ran_in, rejection and rejection.at]
    return hashlib.sha256(encode(facts)).hexdigest()


def approve(visitor: Visitor) -> Response:
    digest, task = visitor.typed("digest") or "", visitor.call("view")
    action = _find(task, digest)
    if action is None or visitor.typed("seen") != circumstances(task, digest):
        raise Conflict(
            "the action changed after this page was loaded, so nothing was approved; look at the task again",
            code="action_changed",
        )
    if action.ran_in and not visitor.typed("again"):
        raise InvalidValue("this exact action was already started once; tick the box if it should run again")
    signature = passkeys.answer_in(visitor)
    if signature is None and isinstance(action, PendingAction) and action.signed_approvals:
        return _ask_for_signature(visitor, task, action, digest)
    try:
        visitor.call("approve", action_digest=digest, note=visitor.typed("note"), signature=signature)
    except Denied as denial:
        if denial.codes != {"signature_required"} or signature is not None:
            raise
        return _ask_for_signature(visitor, task, action, digest)  # a view does not say so of a rejected action
    return _back(visitor, "approve")


def reject(visitor: Visitor) -> Response:
    visitor.call("reject", action_digest=visitor.typed("digest"), note=visitor.typed("note"))
    return _back(visitor, "reject")


def withdraw(visitor: Visitor) -> Response:
    visitor.call("withdraw", {"task": visitor.task_id, "approval": visitor.typed("approval") or ""})
    return _back(visitor, "withdraw")


def _ask_for_signature(visitor: Visitor, task: TaskView, action: PendingAction | Rejection, digest: str) -> Response:
    """A page of its own, which shows the action once more and sends the same form again with the signature."""
    passkeys.require_their_origin(visitor)
    challenge = visitor.call("challenge_approval", action_digest=digest)
    return visitor.page(
        "sign",
        task=task,
        action=action,
        digest=digest,
        challenge=challenge,
        expires_at=datetime.fromisoformat(challenge.statement["expires_at"]),
        seen=circumstances(task, digest),
        back=own_page(visitor.typed("back")),
        typed=visitor.typed("note") or "",
    )


def _back(visitor: Visitor, done: str) -> Response:
    return visitor.redirect(own_page(visitor.typed("back")).partition("?")[0], done=done)


def _find(task: TaskView, digest: str) -> PendingAction | Rejection | None:
    return next((action for action in task.pending_actions if action.digest == digest), _rejection(task, digest))


def _rejection(task: TaskView, digest: str) -> Rejection | None:
    return next((rejection for rejection in task.rejections if rejection.action_digest == digest), None)
