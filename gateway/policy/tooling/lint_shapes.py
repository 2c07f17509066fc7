"""Rules that the default policy collects, whose members do not have the shape that it expects."""

from collections.abc import Iterator

from gateway.policy.runtime.answer import CODE
from gateway.policy.runtime.defaults import default_files
from gateway.policy.runtime.files import Problem
from gateway.policy.runtime.syntax import Program, Rule, parts_of
from gateway.policy.tooling.schema import field_at
from gateway.policy.tooling.values import Value, Values

_REASON = '{"code": "a_code", "message": "what to do"}'
FORMS = {
    "deny": _REASON,
    "warn": _REASON,
    "also_required": '{"digest": action.digest, "approvals": 2, "why": "the reason"}',
    "withhold": '"state.customer.born"',
}
"""The sets that a team adds to, each with a sound member."""

_OF_A_REASON = {"code": "string", "message": "string"}
_OF_A_REQUIREMENT = {"digest": "string", "approvals": "number"}
_COLLECTIONS = ("set", "array", "unknown")
_Fault = tuple[Value, str]


def misshapen(program: Program, values: Values) -> Iterator[Problem]:
    collected = [rule for rule in program.rules if rule.name in FORMS and _is_collected(rule, program, values)]
    for rule in collected:
        # What one of them passes on from another is reported there.
        sources = {other for ref in rule.reads for other in program.rules_at(ref) if other.path != rule.path}
        passed_on = {member for other in sources.intersection(collected) for member in _members(other, values)}
        for value, fault in _faults(rule, program, values, passed_on):
            line = value.place[1] if value.place and value.place[0] == rule.module.file else rule.line
            message = f"`{rule.name}` {fault}; write it like: {rule.name} contains {FORMS[rule.name]} if ..."
            yield Problem("shape", message, rule.module.file, line)


def _members(rule: Rule, values: Values) -> list[Value]:
    collections = [value for value in values.given_by(rule, "value") if _kind(value) in _COLLECTIONS]
    return values.given_by(rule, "key") + values.members(collections)


def _readers(rule: Rule, program: Program) -> list[Rule]:
    size = len(rule.fixed_path)
    return [other for other in program.rules if any(ref[:size] == rule.fixed_path for ref in other.reads)]


def _is_collected(rule: Rule, program: Program, values: Values) -> bool:
    """A rule of such a name that only the team's own rules read may have any shape."""
    readers = _readers(rule, program)
    return any(reader.module.file in default_files() for reader in readers) or any(
        key["value"] == "reasons" and scope.resolve(item) == rule.fixed_path
        for reader in readers
        for node, scope in values.nodes[reader]
        if node.get("type") == "object"
        for key, item in node["value"]
    )


def _faults(rule: Rule, program: Program, values: Values, passed_on: set[Value]) -> Iterator[_Fault]:
    if rule.path != rule.fixed_path:
        yield Value(), "is an object here, and must be a set"
        return
    for value in values.given_by(rule, "value"):
        if _kind(value) not in _COLLECTIONS:
            yield value, f"is {_a(_kind(value))} here, and must be a set"
    for member in _members(rule, values):
        if member in passed_on:
            continue
        wanted = "string" if rule.name == "withhold" else "object"
        if _kind(member) not in (wanted, "unknown"):
            yield member, f"gets {_a(_kind(member))}, and needs {_a(wanted)}"
        elif member.term and member.term["type"] == "object":
            yield from _object_faults(member, rule, program, values)


def _object_faults(member: Value, rule: Rule, program: Program, values: Values) -> Iterator[_Fault]:
    keys = [key.text for key in values.keys(member)]
    if None in keys:
        return
    needed = kinds = _OF_A_REASON
    if rule.name == "also_required":
        needed, kinds = _OF_A_REQUIREMENT, _OF_A_REQUIREMENT | {"why": "string", "approver_groups": "array"}
        others = set(map(str, keys)) - kinds.keys()
        if unread := others - _words_in(_readers(rule, program), values):
            yield member, f"gets the member `{min(unread)}`, which nothing reads"
            return
        needed = {"digest": "string"} if others else needed
    if missing := [name for name in needed if name not in keys]:
        has = f" (it has {', '.join(f'`{key}`' for key in keys)})" if keys else ""
        yield member, f"gets an object without {' or '.join(f'`{name}`' for name in missing)}{has}"
    for name, kind in kinds.items():
        for value in values.members([member], name):
            if fault := _member_fault(name, kind, value):
                yield value, fault


def _member_fault(name: str, kind: str, value: Value) -> str | None:
    if _kind(value) not in (_COLLECTIONS if kind == "array" else (kind, "unknown")):
        return f"gets {_a(_kind(value))} as `{name}`, which must be {_a(kind)}"
    if name == "code" and value.text is not None and not CODE.fullmatch(value.text):
        return "gets a `code` that is not 1 to 64 letters, digits and _ . -"
    if name == "digest" and value.input and value.input[-1] not in ("digest", None):
        return f"gets `{value.input[-1]}` as `digest`, which matches no action"
    if name == "approvals" and value.term and not (type(count := value.term["value"]) is int and count >= 0):
        return f"gets {count} as `approvals`, which must be a count with no sign or decimal point"
    return None


def _words_in(rules: list[Rule], values: Values) -> set[str]:
    """Every string in these rules, which includes the members that they look up."""
    terms = (node for rule in rules for node, _ in values.nodes[rule] if "type" in node)
    return {part["value"] for term in terms for part in parts_of(term) if part["type"] == "string"}


def _kind(value: Value) -> str:
    kind = field_at(value.input).get("type") if value.input else value.kind
    return {"integer": "number"}.get(kind, kind) if isinstance(kind, str) else "unknown"


def _a(kind: str) -> str:
    return kind if kind == "null" else f"{'an' if kind[0] in 'ao' else 'a'} {kind}"
