"""Mistakes that compile. Most would let through what their author meant to stop."""

import json
from collections.abc import Iterator
from dataclasses import replace

from gateway.policy.runtime.compiler import Workspace, printable
from gateway.policy.runtime.files import DATA, Policy, Problem
from gateway.policy.runtime.syntax import DECISION, Program, Ref, Rule, dotted, parse
from gateway.policy.runtime.unenforced import RULES, unenforced
from gateway.policy.tooling import lint_data
from gateway.policy.tooling.lint_choices import impossible
from gateway.policy.tooling.lint_shapes import FORMS, misshapen
from gateway.policy.tooling.values import Values

_DATA_CHECK: Ref = ("data", "gateway", "data_check", "problems")
_VERDICTS = {
    *("allow", "deny", "denies", "denied", "denial", "denials", "violation", "violations", "warn", "warning"),
    *("warnings", "withhold", "permit", "forbid", "block", "reject", "refuse"),
}
"""How other tools, and slips of memory, begin the name of a rule that decides."""


def slips(work: Workspace, policy: Policy, allow_http: bool) -> list[Problem]:
    program, data = parse(work.opa, policy.files), json.loads(policy.files.get(DATA, b"{}"))
    values = Values(program, data, work.result_kinds())
    problems = [
        *unenforced(program, policy),
        *_unasked(program),
        *_shared_helpers(program),
        *misshapen(program, values),
        *impossible(values),
        *lint_data.dangling(program, values, data),
        *lint_data.misspelt_members(program, policy, data),
        *lint_data.decimal_counts(policy),
        *lint_data.unsound(work, policy, allow_http),
    ]
    return list(dict.fromkeys(replace(problem, message=printable(problem.message)) for problem in problems))


def _unasked(program: Program) -> Iterator[Problem]:
    """Rules that were written to decide something, and that no decision reads."""
    reached = program.reached_from(DECISION, _DATA_CHECK)
    helpers = {other for rule in program.rules for ref in rule.reads for other in program.rules_at(ref)}
    for rule in program.rules:
        name, package = rule.name, dotted(rule.fixed_path[1:-1])
        in_gateway = rule.path[1] == "gateway"
        if rule in reached or (name in RULES and in_gateway):  # `unenforced` reports those
            continue
        if rule.path[1] == "system":  # OPA itself asks these, such as `system.authz.allow`
            continue
        if name in FORMS:
            homes = RULES.get(name) or sorted({dotted(one.fixed_path[1:-1]) for one in reached if one.name == name})
            message = f"no decision asks for `{name}` in the package {package}; use one of: {', '.join(homes)}"
            yield Problem("unasked", message, rule.module.file, rule.module.package_line)
        elif _is_verdict(rule) or (in_gateway and rule not in helpers and _looks_meant_to_act(rule)):
            message = (
                f"no decision reads `{name}` in the package {package}, so it has no effect; a call is allowed unless "
                f"a rule says `deny contains {FORMS['deny']}`, so write it that way, use it in one, or remove it"
            )
            yield Problem("unasked", message, rule.module.file, rule.line)


def _is_verdict(rule: Rule) -> bool:
    first_words = {
        str(step).lower().strip("_").partition("_")[0] for step in rule.fixed_path[len(rule.module.package) :]
    }
    return "args" not in rule.node["head"] and not first_words.isdisjoint(_VERDICTS)


def _looks_meant_to_act(rule: Rule) -> bool:
    """A spare function, constant, private helper or test does no harm."""
    head = rule.node["head"]
    is_constant = "value" in head and not rule.reads
    return not ("args" in head or is_constant or rule.name.startswith(("_", "test_", "todo_test_")))


def _shared_helpers(program: Program) -> Iterator[Problem]:
    """Rego joins rules of one name with "or", so a new `_fresh` would widen the default policy's."""
    files: dict[Ref, list[str]] = {}
    for rule in program.rules:
        if rule.name.startswith("_") and rule.module.file not in (seen := files.setdefault(rule.fixed_path, [])):
            seen.append(rule.module.file)
            if len(seen) > 1:
                message = f"{seen[0]} also defines {rule.name}, and the two would merge; rename the one that you added"
                yield Problem("shared_helper", message, rule.module.file, rule.line)
