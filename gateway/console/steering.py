"""Operators' forms: pause, continue, rewind, hand off, terminate, and settle an effect."""

from typing import Any

from starlette.responses import Response

from gateway.console.visitor import Visitor
from gateway.model import jsonvalue
from gateway.model.errors import Conflict, InvalidValue


def pause(visitor: Visitor) -> Response:
    return _steer(visitor, "pause")


def continue_(visitor: Visitor) -> Response:
    return _steer(visitor, "continue")


def rewind(visitor: Visitor) -> Response:
    return _steer(visitor, "rewind", checkpoint_id=visitor.typed("checkpoint"))


def handoff(visitor: Visitor) -> Response:
    if visitor.typed("subject") is None:
        raise InvalidValue("the new owner is missing; give the subject of an agent or a person")
    return _steer(visitor, "handoff", to={name: visitor.typed(name) for name in ("subject", "issuer", "on_behalf_of")})


def terminate(visitor: Visitor) -> Response:
    if not visitor.typed("sure"):
        raise InvalidValue("terminating a task cannot be undone; tick the box to confirm it")
    return _steer(visitor, "terminate")


def untaint(visitor: Visitor) -> Response:
    return _steer(visitor, "remove_taint", taint=visitor.typed("taint"))


def settle(visitor: Visitor) -> Response:
    text = visitor.typed("result")
    result = None if text is None else jsonvalue.parse(text.encode(), "the result")
    path = {"task": visitor.task_id, "key": visitor.typed("key") or ""}
    # The operator checked one attempt. Calling a later one failed would let it run twice.
    seen = path["key"], "unknown", visitor.typed("started")
    if all((e.key, e.status, e.started_at.isoformat()) != seen for e in visitor.call("list_effects").effects):
        raise Conflict(
            "the effect was settled or started again after this page was loaded; look at it again",
            code="action_changed",
        )
    visitor.call("settle_effect", path, status=visitor.typed("status"), result=result, note=visitor.typed("note"))
    return visitor.redirect(f"/console/tasks/{visitor.task_id}/effects", done="settle")


def _steer(visitor: Visitor, route: str, **fields: Any) -> Response:
    if visitor.typed("leave_forks"):
        fields["leave_forks"] = True
    visitor.call(route, note=visitor.typed("note"), **fields)
    return visitor.redirect(f"/console/tasks/{visitor.task_id}", done=route)
