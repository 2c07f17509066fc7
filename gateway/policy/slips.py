"""Mistakes that compile: a rule that nothing asks for, and data that the policy itself finds unsound."""

import json
import re

from gateway.policy.compiler import Workspace, printable, problems_in
from gateway.policy.files import DATA, Policy, Problem

_PACKAGE = re.compile(r"^package\s+([\w.]+)\s*(?:#.*)?$", re.MULTILINE)
_DENY = re.compile(r"^deny\b", re.MULTILINE)


def slips(work: Workspace, policy: Policy, allow_http: bool) -> list[Problem]:
    return _unasked_rules(work, policy) + _unsound_data(work, allow_http)


def _unasked_rules(work: Workspace, policy: Policy) -> list[Problem]:
    """A `deny` in a misspelt package would never refuse anything."""
    done = work.run("deps", "--format=json", "--bundle", ".", "data.gateway.decision")
    if done.returncode:
        return problems_in(done.stderr)
    asked = {".".join(str(part["value"]) for part in ref[1:]) for ref in json.loads(done.stdout).get("virtual", ())}
    packages = ", ".join(sorted(rule.removesuffix(".deny") for rule in asked if rule.endswith(".deny")))
    problems = []
    for name, content in sorted(policy.files.items()):
        text = content.decode() if name.endswith(".rego") else ""
        if (package := _PACKAGE.search(text)) and _DENY.search(text) and f"{package[1]}.deny" not in asked:
            message = f"no decision asks for `deny` in the package {package[1]}; use one of: {packages}"
            problems.append(Problem("unasked", message, name, text.count("\n", 0, package.start()) + 1))
    return problems


def _unsound_data(work: Workspace, allow_http: bool) -> list[Problem]:
    query = "[problem.message | some problem in data.gateway.data_check.problems]"
    done = work.run("eval", "--format=raw", *work.capabilities(allow_http), "--bundle", ".", query)
    if done.returncode:
        return problems_in(done.stderr or done.stdout)
    return [Problem("data", printable(str(message)), DATA) for message in json.loads(done.stdout)]
