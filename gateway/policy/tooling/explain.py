"""Which `deny` rules gave a denial's reasons, and the facts that each one read. OPA says both; no Rego is run here.

A coverage report of the decision shows the rules that ran. Each is then run alone, under another name: its value is its
reasons, and its own coverage is the lines that it took to get there.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from gateway.model.errors import PolicyUnavailable, Reason
from gateway.model.jsonvalue import decode, encode
from gateway.policy.programs import find_opa
from gateway.policy.runtime.compiler import Workspace, workspace
from gateway.policy.runtime.files import DATA, Policy
from gateway.policy.settings import PolicySettings
from gateway.policy.tooling.offline import calls_out

Path = tuple[str | int, ...]
Lines = dict[str, set[int]]

_ALONE = "deny_run_alone"
_EITHER = {"input.action", "input.actions"}  # an input has one of them, so the other is not news
_PER_CHECKPOINT = ("checkpoint", "claimed")


@dataclass(frozen=True)
class Refusal:
    file: str
    line: int
    reasons: list[Reason]
    facts: dict[str, Any]
    """By their names in Rego, such as `input.task.status`."""
    missing: list[str]
    """Facts that it looked for and did not find."""


@dataclass(frozen=True)
class _Rule:
    file: str
    line: int
    column: int
    package: str
    passes_on: bool
    """Whether it only collects another package's `deny`."""


def explain(
    policy: Policy, document: dict[str, Any], reasons: list[Reason], settings: PolicySettings | None = None
) -> list[Refusal]:
    """A reason that comes from no rule named `deny` is left out."""
    if not reasons:
        return []
    with workspace(find_opa(settings), policy.files) as work:
        tracer = _Tracer(work, policy)
        ran = sorted(tracer.rules_run(document), key=lambda rule: rule.passes_on)
        refusals: list[Refusal] = []
        for rule in ran:
            unexplained = set(reasons) - {reason for refusal in refusals for reason in refusal.reasons}
            wanted = unexplained if rule.passes_on else set(reasons)
            if wanted and (refusal := tracer.refusal(rule, document, wanted)):
                refusals.append(refusal)
    return refusals


class _Tracer:
    def __init__(self, work: Workspace, policy: Policy) -> None:
        self._work = work
        self._policy = policy
        self._data = decode(policy.files.get(DATA, b"{}"))
        self._module = cache(self._parse)

    def rules_run(self, document: dict[str, Any]) -> Iterator[_Rule]:
        _, lines = self._eval("data.gateway.decision", document)
        for file in sorted(lines):
            if b"deny" not in self._policy.files[file]:
                continue
            module = self._module(file)
            package = "data" + "".join(f"[{json.dumps(part['value'])}]" for part in module["package"]["path"][1:])
            for rule in module.get("rules", ()):
                head = rule["head"]
                line, column = head["location"]["row"], head["location"]["col"]
                if head.get("name") == "deny" and "key" in head and line in lines[file]:
                    passes_on = any("deny" in path[1:] for path, _ in _references(rule["body"]))
                    yield _Rule(file, line, column, package, passes_on)

    def refusal(self, rule: _Rule, document: dict[str, Any], wanted: set[Reason]) -> Refusal | None:
        path, query = self._work.folder / rule.file, f"{rule.package}.{_ALONE}"
        path.write_bytes(_renamed(self._policy.files[rule.file], rule))
        try:
            given, lines = self._eval(query, document)
            other = None if _among(given, wanted) else self._first_other(query, document)
            if other is not None:
                document = _about_other(document, other)
                given, lines = self._eval(query, document)
        finally:
            path.write_bytes(self._policy.files[rule.file])
        if not (reasons := _among(given, wanted)):
            return None
        facts, missing, known = {}, [], {"input": document, "data": self._data}
        for fact in self._facts_on(lines):
            try:
                facts[_name(fact, other)] = _look_up(known, fact)
            except LookupError:
                missing.append(_name(fact, other))
        if facts.keys() & _EITHER:
            missing = [name for name in missing if name not in _EITHER]
        return Refusal(rule.file, rule.line, reasons, facts, missing)

    def _first_other(self, query: str, document: dict[str, Any]) -> int | None:
        """In a read of several checkpoints, the first for which the rule refuses."""
        if not (others := document.get("other_checkpoints")):
            return None
        each = [_about_other(document, index) for index in range(len(others))]
        found, _ = self._eval(f"[i | some i, one in input; r := {query} with input as one; count(r) > 0]", each)
        return int(found[0]) if found else None

    def _facts_on(self, lines: Lines) -> list[Path]:
        found: set[Path] = set()
        for file, rows in lines.items():
            module = self._module(file)
            roots: dict[str | int, Path] = {"input": ("input",), "data": ("data",)}
            for imported in module.get("imports", ()):
                for path, _ in _references(imported["path"]):
                    roots[imported.get("alias", path[-1])] = path
            for path, row in _references(module.get("rules", [])):
                if row in rows and path[0] in roots:
                    found.add(roots[path[0]] + path[1:])
        facts = {path for path in found if len(path) > 1 and (path[0] == "input" or path[1] in self._data)}
        outermost = (path for path in facts if not any(path[:length] in facts for length in range(len(path))))
        return sorted(outermost, key=lambda path: (path[0] != "input", _name(path, None)))

    def _eval(self, query: str, document: Any) -> tuple[Any, Lines]:
        # An index would pass over the very comparison that failed.
        options = "--format=json", "--coverage", "--disable-indexing", "--stdin-input", "--bundle", "."
        capabilities = self._work.capabilities(calls_out(self._policy))
        done = self._work.run("eval", *capabilities, *options, query, stdin=encode(document).decode())
        if done.returncode:  # what OPA said can quote the input
            raise PolicyUnavailable("OPA could not trace this decision; check the policy with `gateway policy check`")
        report = json.loads(done.stdout)
        lines = {
            name: {row for stretch in covered for row in range(stretch["start"]["row"], stretch["end"]["row"] + 1)}
            for file, about in report["coverage"]["files"].items()
            if (name := file.replace("\\", "/").lstrip("/")) in self._policy.files and (covered := about.get("covered"))
        }
        return report["result"][0]["expressions"][0]["value"] if report.get("result") else None, lines

    def _parse(self, file: str) -> Any:
        done = self._work.run("parse", "--format=json", "--json-include=locations,-comments", f"./{file}")
        return json.loads(done.stdout)


def _renamed(source: bytes, rule: _Rule) -> bytes:
    """Every line keeps its number, and `deny` its value."""
    lines, start = source.decode().split("\n"), rule.column - 1
    text = lines[rule.line - 1]
    lines[rule.line - 1] = text[:start] + text[start:].replace("deny", _ALONE, 1)
    return "\n".join([*lines, f"deny contains {_ALONE}[_]\n"]).encode()


def _among(given: Any, wanted: set[Reason]) -> list[Reason]:
    pairs = [(reason.get("code"), reason.get("message")) for reason in given or () if isinstance(reason, dict)]
    return sorted((reason for reason in wanted if (reason.code, reason.message) in pairs), key=str)


def _about_other(document: dict[str, Any], index: int) -> dict[str, Any]:
    rest = {name: value for name, value in document.items() if name != "other_checkpoints"}
    return rest | dict(document["other_checkpoints"][index])


def _references(node: Any) -> Iterator[tuple[Path, int]]:
    """Each reference in a syntax tree, as far as it is constant, with its line."""
    if isinstance(node, dict):
        if node.get("type") == "ref" and node["value"][0]["type"] == "var":
            first, *rest = node["value"]
            constant = next((at for at, part in enumerate(rest) if part["type"] not in ("string", "number")), len(rest))
            yield (first["value"], *(part["value"] for part in rest[:constant])), node.get("location", {}).get("row", 0)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _references(child)


def _look_up(value: Any, path: Path) -> Any:
    for step in path:
        value = (dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, dict) else {})[step]
    return value


def _name(path: Path, other: int | None) -> str:
    root, *steps = path
    if other is not None and root == "input" and steps[0] in _PER_CHECKPOINT:
        steps = ["other_checkpoints", other, *steps]
    return str(root) + "".join(f".{step}" if str(step).isidentifier() else f"[{json.dumps(step)}]" for step in steps)
