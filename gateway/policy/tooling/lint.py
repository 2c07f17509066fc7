"""Mistakes that compile: a rule that nothing asks for, a helper's name used twice, and unsound data."""

import json
import re
from collections.abc import Iterator

from gateway.policy.runtime.compiler import Workspace, printable, problems_in
from gateway.policy.runtime.files import DATA, Policy, Problem

_PACKAGE = re.compile(r"^package\s+([\w.]+)\s*(?:#.*)?$", re.MULTILINE)
_DENY = re.compile(r"^deny\b", re.MULTILINE)
_HELPER = re.compile(r"^(?:default\s+)?(_\w+)", re.MULTILINE)


def slips(work: Workspace, policy: Policy, allow_http: bool) -> list[Problem]:
    return _unasked(work, policy) + _shared_helpers(policy) + _unsound_data(work, allow_http)


def _unasked(work: Workspace, policy: Policy) -> list[Problem]:
    """A `deny` in a misspelt package would never refuse anything, and an older policy would pass over `escrow`."""
    done = work.run("deps", "--format=json", "--bundle", ".", "data.gateway.decision")
    if done.returncode:
        return problems_in(done.stderr)
    asked = {".".join(str(part["value"]) for part in ref[1:]) for ref in json.loads(done.stdout).get("virtual", ())}
    packages = ", ".join(sorted(rule.removesuffix(".deny") for rule in asked if rule.endswith(".deny")))
    problems = []
    for name, text, package in _modules(policy):
        if _DENY.search(text) and f"{package[1]}.deny" not in asked:
            message = f"no decision asks for `deny` in the package {package[1]}; use one of: {packages}"
            problems.append(Problem("unasked", message, name, _line(package)))
    read = {ref[1]["value"] for ref in json.loads(done.stdout).get("base", ()) if len(ref) > 1}
    if "escrow" not in read and json.loads(policy.files.get(DATA, b"{}")).get("escrow"):
        message = "no rule reads `escrow`, so it is off; take this release's default policy, which has escrow.rego"
        problems.append(Problem("unasked", message, DATA))
    return problems


def _shared_helpers(policy: Policy) -> list[Problem]:
    """Rego joins rules of one name with "or", so a new `_fresh` would widen the default policy's."""
    first_in: dict[tuple[str, str], str] = {}
    problems: dict[tuple[str, str], Problem] = {}
    for name, text, package in _modules(policy):
        for helper in _HELPER.finditer(text):
            if (other := first_in.setdefault((package[1], helper[1]), name)) != name:
                message = f"{other} also defines {helper[1]}, and the two would merge; rename the one that you added"
                problems.setdefault((name, helper[1]), Problem("shared_helper", message, name, _line(helper)))
    return list(problems.values())


def _modules(policy: Policy) -> Iterator[tuple[str, str, re.Match[str]]]:
    for name, content in sorted(policy.files.items()):
        if name.endswith(".rego") and (package := _PACKAGE.search(content.decode())):
            yield name, package.string, package


def _line(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1


def _unsound_data(work: Workspace, allow_http: bool) -> list[Problem]:
    query = "[problem.message | some problem in data.gateway.data_check.problems]"
    done = work.run("eval", "--format=raw", *work.capabilities(allow_http), "--bundle", ".", query)
    if done.returncode:
        return problems_in(done.stderr or done.stdout)
    return [Problem("data", printable(str(message)), DATA) for message in json.loads(done.stdout)]
