"""Comparisons with a role, an operation or a status that the gateway never sends."""

import json
from collections.abc import Iterator

from gateway.model.identity import ROLES
from gateway.policy.runtime.files import Problem
from gateway.policy.runtime.syntax import Node, Ref, dotted, line_of
from gateway.policy.tooling.lint_data import closest
from gateway.policy.tooling.schema import field_at
from gateway.policy.tooling.values import Scope, Value, Values, call_in, operator

_ROLES: Ref = ("input", "caller", "roles", None)
_NOT_IN_THE_SCHEMA: dict[Ref, tuple[str, ...]] = {_ROLES: ROLES, ("input", "request", "status"): ("done", "failed")}
_WHO_MAY: Ref = ("data", "gateway", "manage", "who_may")
_ALSO_IN_WHO_MAY = ("owner", "anyone")


def impossible(values: Values) -> Iterator[Problem]:
    for rule, nodes in values.nodes.items():
        spared = _ALSO_IN_WHO_MAY if any(ref[: len(_WHO_MAY)] == _WHO_MAY for ref in rule.reads) else ()
        for node, scope in nodes:
            for one, other in _compared(node, scope, values):
                for field, choices, value in (*_never_equal(one, other), *_never_equal(other, one)):
                    if value.text in spared:
                        continue
                    close = closest(str(value.text), choices)
                    remedy = f'did you mean "{close}"?' if close else f"use one of: {', '.join(choices)}"
                    if field == _ROLES and not close:
                        remedy += ". Your provider's own names are in input.caller.groups or input.caller.claims"
                    message = f"{dotted(field)} is never {json.dumps(value.text, ensure_ascii=False)}; {remedy}"
                    if value.place is None:
                        message = f"this compares with a value in data.json, but {message}"
                    yield Problem("impossible", message, *(value.place or (rule.module.file, line_of(node))))


def _compared(node: Node, scope: Scope, values: Values) -> Iterator[tuple[list[Value], list[Value]]]:
    if (call := call_in(node)) and len(call) >= 3:
        name = operator(call)
        if name in ("equal", "neq", "eq"):
            yield values.of(call[1], scope), values.of(call[2], scope)
        elif name in ("internal.member_2", "internal.member_3"):
            yield values.of(call[-2], scope), values.members(values.of(call[-1], scope))
        elif name in ("and", "minus"):
            yield values.members(values.of(call[1], scope)), values.members(values.of(call[2], scope))
        elif name == "object.get":
            yield from _looked_up(call[1], call[2], scope, values)
    elif node.get("type") == "ref":
        for index, step in enumerate(node["value"]):
            if index and step["type"] != "string":
                yield from _looked_up({"type": "ref", "value": node["value"][:index]}, step, scope, values)


def _looked_up(table: Node, key: Node, scope: Scope, values: Values) -> Iterator[tuple[list[Value], list[Value]]]:
    if any(value.input for value in values.of(key, scope)):
        yield values.of(key, scope), [each for value in values.of(table, scope) for each in values.keys(value)]


def _never_equal(fields: list[Value], others: list[Value]) -> Iterator[tuple[Ref, list[str], Value]]:
    """Only if all that the first side can be is known: fields with a fixed list of values, or their defaults."""
    paths = [value.input for value in fields if value.input]
    if not paths or not all(map(_choices, paths)) or not all(value.input or value.term for value in fields):
        return
    choices = list(dict.fromkeys(choice for path in paths for choice in _choices(path)))
    possible = {None, *choices, *(value.text for value in fields)}
    yield from ((paths[0], choices, value) for value in others if value.text not in possible)


def _choices(field: Ref) -> list[str]:
    listed = _NOT_IN_THE_SCHEMA.get(field) or field_at(field).get("enum", ())
    return [choice for choice in listed if isinstance(choice, str)]
