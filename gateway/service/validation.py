"""Checks a call before any work is done on it. An error says where a value is, never what it is."""

import re
from typing import Any, NamedTuple

from pydantic import ValidationError

from gateway.model import jsonvalue, limits
from gateway.model.errors import InvalidValue, TooLarge
from gateway.model.limits import Limits
from gateway.model.requests import TASK_ID_PATTERN, Change, Request, Save
from gateway.model.routes import ROUTES
from gateway.model.transport import Call

_NAME = re.compile(TASK_ID_PATTERN), "1 to 200 letters, digits or ._:@-, starting with a letter or digit"
_ID = re.compile(r"[A-Za-z0-9_-]{1,64}"), "one that the gateway gave"
_IDEMPOTENCY_KEY = re.compile(r"[ -~]{1,255}")
_SIZES = {
    "record": limits.DESCRIPTION_BYTES,
    "metadata": limits.DESCRIPTION_BYTES,
    "action": limits.ACTION_BYTES,
    "result": limits.RESULT_BYTES,
}
_PROBLEMS_SHOWN = 5


class Validated(NamedTuple):
    request: Request | None
    size: int
    """Of its values as JSON, leaving out short strings."""


def validated(call: Call, bounds: Limits) -> Validated:
    for name, value in call.path.items():
        pattern, rule = _NAME if name in ("task", "key") else _ID
        if not pattern.fullmatch(value):
            raise InvalidValue(f"the {'effect key' if name == 'key' else name + ' id'} is refused; use {rule}")
    if call.idempotency_key is not None and not _IDEMPOTENCY_KEY.fullmatch(call.idempotency_key):
        raise InvalidValue("the Idempotency-Key is refused; use 1 to 255 printable ASCII characters, such as a UUID")
    model = ROUTES[call.route].request
    if model is None:
        return Validated(None, 0)
    size, changes_depth = _check_values(call.fields, bounds)
    try:
        request = model.model_validate(call.fields)
    except ValidationError as error:
        problems = [_problem(details) for details in error.errors(include_input=False, include_url=False)]
        raise InvalidValue("; ".join(dict.fromkeys(problems[:_PROBLEMS_SHOWN]))) from None
    if isinstance(request, Save) and request.changes:
        _check_depth_at_paths(request.changes, changes_depth, bounds)
    return Validated(request, size)


def require_state_size(size: int, bounds: Limits, what: str = "the state") -> None:
    if size > bounds.state_bytes:
        raise TooLarge(
            f"{what} would take more than {bounds.state_bytes:,} bytes; keep large content elsewhere and save a "
            "reference to it, or raise limits.state_bytes"
        )


def _check_values(fields: Any, bounds: Limits) -> tuple[int, int]:
    """Returns their size, and the depth of the changes if there are any."""
    if type(fields) is not dict:
        jsonvalue.check(fields, "")
        raise InvalidValue("the body must be a JSON object; put its fields between braces")
    depths = {"state": bounds.state_depth, "changes": bounds.state_depth + 2, "items": bounds.state_depth + 2}
    depths["attach"] = depths["items"] + 1
    size = changes_depth = 0
    for name, value in fields.items():
        if type(name) is not str or not name.isascii():
            raise InvalidValue("the body has a field that no call takes; check the names against /openapi.json")
        if name != "state" and type(value) is str and value.isascii() and len(value) < limits.KIB:
            continue
        text, depth = jsonvalue.check(
            value, jsonvalue.path_text("", [name]), depths.get(name, limits.DESCRIPTION_DEPTH)
        )
        size += len(text)
        if name in _SIZES and len(text) > _SIZES[name]:
            raise TooLarge(f"{name} may take {_SIZES[name]:,} bytes; keep large content in the state, or elsewhere")
        if name == "changes":
            changes_depth = depth
        elif name in depths:
            require_state_size(len(text), bounds, "the state" if name == "state" else "the attachments")
    return size, changes_depth


def _check_depth_at_paths(changes: list[Change], changes_depth: int, bounds: Limits) -> None:
    for number, change in enumerate(changes):
        room = max(0, bounds.state_depth - len(change.path))
        if change.op != "remove" and changes_depth > room:
            jsonvalue.check(change.value if change.op == "set" else change.values, f"changes[{number}]", room)


def _problem(details: Any) -> str:
    # A union's branches appear in the location as `constrained-str` or `function-after[...]`.
    steps = [step for step in details["loc"] if not (isinstance(step, str) and ("[" in step or "-" in step))]
    where = jsonvalue.path_text("", steps) if steps else "the body"
    match details["type"]:
        case "missing":
            return f"{where} is missing; add it"
        case "extra_forbidden":
            return f"{where} is not a field of this call; check its spelling against /openapi.json"
        case "value_error":
            return f"{where} {details['msg'].removeprefix('Value error, ')}"
    return f"{where} is refused: {details['msg'][0].lower()}{details['msg'][1:]}"
