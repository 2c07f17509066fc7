"""Data and rules to which this release gives a meaning, in a policy that would pass over them.

Every deployment has its own copy of the default policy, which may be older than what its team has since written.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gateway.policy.runtime.compiler import printable, require_servable
from gateway.policy.runtime.defaults import default_files
from gateway.policy.runtime.files import DATA, BrokenPolicy, Policy, Problem, is_served
from gateway.policy.runtime.syntax import DECISION, Node, Program, Ref, Rule, dotted, nodes_in, overlap, parse

MEMBERS: dict[str, tuple[Any, ...]] = {
    "escrow": (None, {}),
    "budgets": (None, {}),
    "unlisted_actions": (None, "deny"),
}
"""Optional members of data.json, each with the values that ask for nothing."""
RULES = {
    "warn": ("gateway", "gateway.effect", "gateway.manage", "gateway.resume"),
    "withhold": ("gateway.resume",),
}
"""Optional rules, each with the packages in which the default policy reads it."""

_UPGRADE = "run `gateway policy upgrade` to take this release's default policy, or remove it"
_ALSO_REQUIRED: Ref = ("data", "gateway", "actions", "also_required")
_GROUPS = "approver_groups"
_NEWER_NAME = re.compile(rf"\b(?:{'|'.join([*RULES, _GROUPS])})\b".encode())


def require_enforceable(opa: Path, policy: Policy, allow_http: bool) -> None:
    """Raise `BrokenPolicy` unless it can be served, and would act on all that it says.

    A past decision is re-run without this test, on whatever policy made it.
    """
    require_servable(opa, policy, allow_http)
    if _worth_parsing(policy) and (problems := unenforced(parse(opa, policy.files), policy)):
        raise BrokenPolicy(*problems)


def unenforced(program: Program, policy: Policy) -> list[Problem]:
    reached = program.reached_from(DECISION)
    read = {ref for rule in reached for ref in rule.reads}
    problems = [
        Problem("unasked", f"no rule reads `{name}`, so it would be ignored; {_UPGRADE}", DATA, data_line(policy, name))
        for name in _members_in_use(policy)
        if not any(overlap(ref, ("data", name)) for ref in read)
    ]
    for rule in program.rules:
        if rule.name in RULES and rule.path[1] == "gateway" and rule not in reached:
            package, homes = dotted(rule.fixed_path[1:-1]), RULES[rule.name]
            remedy = _UPGRADE if package in homes else f"move it to {' or '.join(homes)}"
            message = f"no decision reads `{rule.name}` in the package {package}, so it would be ignored; {remedy}"
            problems.append(Problem("unasked", printable(message), rule.module.file, rule.line))
    return [*problems, *_unread_groups(program, reached)]


def _unread_groups(program: Program, reached: set[Rule]) -> Iterator[Problem]:
    """An older policy would count the approvals that `also_required` asks for, and take them from anybody."""
    asking = program.reached_from(_ALSO_REQUIRED)
    if any(_names_groups(node) for rule in reached - asking for node in nodes_in(rule.node)):
        return
    for rule in filter(asking.__contains__, program.rules):
        keys = (key for node in nodes_in(rule.node) if node.get("type") == "object" for key, _ in node["value"])
        if any(map(_names_groups, keys)):
            message = f"no decision reads `{_GROUPS}` in `also_required`, so anybody could approve; {_UPGRADE}"
            yield Problem("unasked", message, rule.module.file, rule.line)


def _names_groups(node: Node) -> bool:
    return node.get("type") == "string" and node["value"] == _GROUPS


def data_line(policy: Policy, key: str, value: str = "") -> int | None:
    """The first line of data.json that has this key, with a value that starts as given."""
    text = policy.files.get(DATA, b"").decode(errors="replace")
    found = re.search(rf"{re.escape(json.dumps(key, ensure_ascii=False))}\s*:\s*{re.escape(value)}", text)
    return text.count("\n", 0, found.start()) + 1 if found else None


def _members_in_use(policy: Policy) -> Iterator[str]:
    data = json.loads(policy.files.get(DATA, b"{}"), parse_int=float)  # `int` refuses very long numbers
    return (name for name, idle in MEMBERS.items() if data.get(name) not in idle)


def _worth_parsing(policy: Policy) -> bool:
    """Parsing takes a process for each file, and most policies plainly have nothing to find."""
    modules = {name: content for name, content in policy.files.items() if name != DATA}
    defaults = {name: content for name, content in default_files().items() if is_served(name) and name != DATA}
    if defaults.items() <= modules.items():  # intact, they read their own rules
        modules = {name: content for name, content in modules.items() if name not in defaults}
    return any(_members_in_use(policy)) or any(map(_NEWER_NAME.search, modules.values()))
