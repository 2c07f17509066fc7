"""Checks a call before any work is done on it. An error says where a value is, never what it is."""

import re
from typing import Any

from pydantic import ValidationError

from gateway.model import jsonvalue, limits
from gateway.model.errors import InvalidValue, TooLarge
from gateway.model.limits import Limits
from gateway.model.requests import TASK_ID_PATTERN, Attach, Request, Save
from gateway.model.routes import ROUTES
from gateway.model.transport import Call

_NAME = re.compile(TASK_ID_PATTERN), "1 to 200 letters, digits or ._:@-, starting with a letter or digit"
_ID = re.compile(r"[A-Za-z0-9_-]{1,64}"), "one that the gateway gave"
_IDEMPOTENCY_KEY = re.compile(r"[ -~]{1,255}")
_SIZES = dict.fromkeys(("record", "metadata", "action"), limits.DESCRIPTION_BYTES) | {"result": limits.RESULT_BYTES}
_CARRY_STATE = ("changes", "items")
_PROBLEMS_SHOWN = 5


def validated(call: Call, bounds: Limits) -> Request | None:
    for name, value in call.path.items():
        pattern, rule = _NAME if name in ("task", "key") else _ID
        if not pattern.fullmatch(value):
            raise InvalidValue(f"the {'effect key' if name == 'key' else name + ' id'} is refused; use {rule}")
    if call.idempotency_key is not None and not _IDEMPOTENCY_KEY.fullmatch(call.idempotency_key):
        raise InvalidValue("the Idempotency-Key is refused; use 1 to 255 printable ASCII characters, such as a UUID")
    model = ROUTES[call.route].request
    if model is None:
        return None
    _check_values(call.fields, bounds)
    try:
        request = model.model_validate(call.fields)
    except ValidationError as error:
        problems = [_problem(details) for details in error.errors(include_input=False, include_url=False)]
        raise InvalidValue("; ".join(dict.fromkeys(problems[:_PROBLEMS_SHOWN]))) from None
    _check_state(request, bounds)
    return request


def require_state_size(size: int, bounds: Limits, what: str = "the state") -> None:
    if size > bounds.state_bytes:
        raise TooLarge(
            f"{what} would take more than {bounds.state_bytes:,} bytes; keep large content elsewhere and save a "
            "reference to it, or raise limits.state_bytes"
        )


def _check_values(fields: Any, bounds: Limits) -> None:
    if type(fields) is not dict:
        jsonvalue.check(fields, "")
        raise InvalidValue("the body must be a JSON object; put its fields between braces")
    jsonvalue.check(list(fields), "the body's field names")
    for name, value in fields.items():
        root = jsonvalue.path_text("", [name])
        if name == "state":
            jsonvalue.check(value, root, bounds.state_depth)
        elif name in _CARRY_STATE:
            jsonvalue.check(value, root, bounds.state_depth + 3)
        else:
            jsonvalue.check(value, root, limits.DESCRIPTION_DEPTH)
        if name in _SIZES and len(jsonvalue.encode(value)) > _SIZES[name]:
            raise TooLarge(f"{name} may take {_SIZES[name]:,} bytes; keep large content in the state, or elsewhere")


def _check_state(request: Request, bounds: Limits) -> None:
    if isinstance(request, Attach):
        require_state_size(len(jsonvalue.encode([item.value for item in request.items])), bounds, "the attachments")
    elif isinstance(request, Save) and request.changes is None:
        require_state_size(len(jsonvalue.encode(request.state)), bounds)
    elif isinstance(request, Save):
        for number, change in enumerate(request.changes or ()):
            value = change.value if change.op == "set" else change.values
            if change.op != "remove":
                jsonvalue.check(value, f"changes[{number}]", max(0, bounds.state_depth - len(change.path)))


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
