"""Slips between the rules and data.json: a path that leads nowhere, and data that would be misread."""

import difflib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from gateway.policy.runtime.compiler import Workspace, problems_in
from gateway.policy.runtime.files import DATA, Policy, Problem
from gateway.policy.runtime.syntax import Program, Ref, dotted, line_of, overlap
from gateway.policy.runtime.unenforced import MEMBERS, RULES, data_line
from gateway.policy.tooling.values import Values

_OURS = ("actions", "max_checkpoint_age_seconds", *MEMBERS)
"""The default policy reads these whether or not they are there, and checks them itself."""


def dangling(program: Program, values: Values, data: dict[str, Any]) -> Iterator[Problem]:
    """A read of what is not there is undefined, so the rule around it does not fire."""
    nodes = [each for nodes in values.nodes.values() for each in nodes]
    replaced = [ref for node, scope in nodes if "target" in node and (ref := scope.resolve(node["target"]))]
    for node, scope in nodes:
        ref = scope.resolve(node)
        if not ref or ref[0] != "data" or program.rules_at(ref) or any(overlap(ref, other) for other in replaced):
            continue
        if ref[1] == "gateway" and _is_optional_rule(ref):
            continue
        if (gap := _gap(ref, program, data)) is not None:
            depth, beside = gap
            close = closest(str(ref[depth]), beside)
            remedy = f"did you mean `{close}`?" if close else "correct the name, or add it (as null, if it is optional)"
            message = f"{dotted(ref[: depth + 1])} is neither a rule nor in data.json, so this never holds; {remedy}"
            yield Problem("dangling", message, scope.module.file, line_of(node))


def misspelt_members(program: Program, policy: Policy, data: dict[str, Any]) -> Iterator[Problem]:
    read = {ref for rule in program.rules for ref in rule.reads}
    for name in data:
        close = name not in _OURS and closest(name, _OURS)
        if close and not any(overlap(ref, ("data", name)) for ref in read):
            message = f"no rule reads `{name}`, so it would be ignored; did you mean `{close}`?"
            yield Problem("unasked", message, DATA, data_line(policy, name))


def decimal_counts(policy: Policy) -> Iterator[Problem]:
    """Rego takes 1.0 for 1, but cannot print it as a count, so approvers would read a garbled message."""
    data = json.loads(policy.files.get(DATA, b"{}"), parse_int=float, parse_float=str.encode)
    pending = [data.get(name) for name in _OURS]
    while pending:
        node = pending.pop()
        if isinstance(node, dict) and isinstance(count := node.get("approvals"), bytes) and float(count).is_integer():
            message = f"`approvals` is {count.decode()}, and must be a plain count; write {float(count):.0f}"
            yield Problem("data", message, DATA, data_line(policy, "approvals", count.decode()))
        pending += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()


def unsound(work: Workspace, policy: Policy, allow_http: bool) -> list[Problem]:
    """What the policy's own data_check.rego finds."""
    query = "[problem.message | some problem in data.gateway.data_check.problems]"
    done = work.run("eval", "--format=raw", *work.capabilities(allow_http), "--bundle", ".", query)
    if done.returncode:
        return problems_in(done.stderr or done.stdout)
    return [Problem("data", text, DATA, _line_named_in(text, policy)) for text in map(str, json.loads(done.stdout))]


def _line_named_in(message: str, policy: Policy) -> int | None:
    """The line of the entry that the message quotes, or else of the member that it names."""
    keys = [*message.split('"')[1:2], *(name for name in _OURS if name in message)]
    return next(filter(None, (data_line(policy, key) for key in keys)), None)


def _is_optional_rule(ref: Ref) -> bool:
    optional = RULES | {"also_required": ("gateway.actions",)}
    return any(overlap(ref, ("data", *home.split("."), name)) for name, homes in optional.items() for home in homes)


def _gap(ref: Ref, program: Program, data: dict[str, Any]) -> tuple[int, set[str]] | None:
    """The first step that leads nowhere, and the names that are there instead."""
    held: list[Any] = [data]
    for depth, step in enumerate(ref[1:], 1):
        if None in held or (depth == 1 and step in _OURS and step not in data):
            return None
        objects = [each for each in held if isinstance(each, dict)]
        if step is None:
            held = [item for each in objects for item in each.values()] + [
                item for each in held if isinstance(each, list) for item in each
            ]
            continue
        rules = [rule for rule in program.rules_at(ref[:depth]) if len(rule.path) > depth]
        names = {name for each in objects for name in each} | {str(rule.path[depth]) for rule in rules}
        if step not in names:
            # A table's entries may all lack an optional member, so there only a near miss counts.
            return None if None in ref[:depth] and not closest(step, names) else (depth, names)
        held = [each[step] for each in objects if step in each]
    return None


def closest(name: str, names: Iterable[str]) -> str | None:
    spellings = {each.lower(): each for each in sorted(names)}
    return next(map(spellings.get, difflib.get_close_matches(name.lower(), spellings, 1, 0.8)), None)
