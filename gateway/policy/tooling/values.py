"""What a term of Rego can stand for, as far as that shows without running it."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gateway.policy.runtime.files import DATA
from gateway.policy.runtime.syntax import Module, Node, Program, Ref, Rule, children, dotted, line_of, parts_of

_DEEPEST = 40
_KINDS = {
    "templatestring": "string",
    "setcomprehension": "set",
    "arraycomprehension": "array",
    "objectcomprehension": "object",
}
_EVERY: Node = {"type": "var", "value": "_"}


@dataclass(frozen=True, eq=False)
class Scope:
    """The local variables of one body, each with the terms that it is bound to."""

    module: Module
    bound: Mapping[str, list[Node]] = field(default_factory=dict)
    outer: "Scope | None" = None

    def holder(self, name: str) -> "Scope | None":
        return self if name in self.bound else self.outer and self.outer.holder(name)

    def resolve(self, term: Node) -> Ref | None:
        ref = self.module.resolve(term)
        return None if ref is None or self.holder(parts_of(term)[0]["value"]) else ref


@dataclass(frozen=True, eq=False)
class Value:
    """A term that is written out, a field of the input, or something of which at most the kind is known."""

    kind: str = "unknown"
    term: Node | None = None
    scope: Scope | None = None
    input: Ref | None = None

    @property
    def text(self) -> str | None:
        return self.term["value"] if self.term and self.term["type"] == "string" else None

    @property
    def place(self) -> tuple[str, int] | None:
        """The file and line, if it is written out in Rego."""
        line = line_of(self.term) if self.term else None
        return (self.scope.module.file, line) if line and self.scope else None


class Values:
    """Follows terms through variables, rules, calls and data.json. It ignores conditions, so it finds too many."""

    def __init__(self, program: Program, data: Any, results: Mapping[str, str]) -> None:
        """`results` has the kind that each built-in function returns."""
        self._program, self._results = program, results
        self._data = Value("object", _as_term(data), Scope(Module(DATA, (), None, {})))
        self._known: dict[tuple[int, Scope], tuple[Node, list[Value]]] = {}
        self._depth = 0
        self._inner = functools.cache(self._scopes_of)
        self.nodes = {rule: list(self._walk(rule.node, Scope(rule.module), rule.path)) for rule in program.rules}
        """Every node of each rule, with the scope that it is in."""
        self._calls: dict[Ref, list[tuple[list[Node], Scope]]] = defaultdict(list)
        for node, scope in (each for nodes in self.nodes.values() for each in nodes):
            if (call := call_in(node)) and (function := scope.resolve(call[0])):
                self._calls[function].append((call[1:], scope))

    def of(self, term: Node, scope: Scope) -> list[Value]:
        key = id(term), scope
        if key not in self._known:
            self._known[key] = term, [Value()]  # the answer for a term that depends on itself, or lies too deep
            if self._depth < _DEEPEST:
                self._depth += 1
                self._known[key] = term, list(dict.fromkeys(self._follow(term, scope)))
                self._depth -= 1
        return self._known[key][1]

    def given_by(self, rule: Rule, part: str) -> list[Value]:
        """The `key` or `value` of a rule's head, and of each `else`."""
        heads = ((node["head"], scope) for node, scope in self._inner(rule))
        return [value for head, scope in heads if part in head for value in self.of(head[part], scope)]

    def members(self, values: Iterable[Value], key: str | None = None) -> list[Value]:
        """What these collections hold: under one key, or under any."""
        return list(dict.fromkeys(member for value in values for member in self._members(value, key)))

    def keys(self, value: Value) -> list[Value]:
        """What can index an object or a set that is written out."""
        if value.term and value.scope and value.term["type"] == "object":
            return [each for key, _ in value.term["value"] for each in self.of(key, value.scope)]
        return self.members([value]) if value.kind == "set" else []

    def _members(self, value: Value, key: str | None) -> list[Value]:
        term, scope = value.term, value.scope
        if value.input:
            return [Value(input=(*value.input, key))]
        if term is None or scope is None:
            return [Value()]
        match term["type"]:
            case "rule":
                return self.given_by(term["value"], "key")
            case "object":
                held = [
                    item for name, item in term["value"] if name["type"] != "string" or key in (None, name["value"])
                ]
            case "set" | "array":
                held = term["value"]
            case "setcomprehension" | "arraycomprehension":
                held, scope = [term["value"]["term"]], _scope_in(term["value"], scope, ())
            case _:
                return [Value()]
        return [each for item in held for each in self.of(item, scope)]

    def _follow(self, term: Node, scope: Scope) -> list[Value]:
        match term["type"]:
            case "var" | "ref":
                return self._read(term, scope)
            case "call":
                return self._result(term["value"], scope)
            case "parameter":
                function, index = term["value"]
                calls = [(given[index], where) for given, where in self._calls[function] if index < len(given)]
                return [value for argument, where in calls for value in self.of(argument, where)] or [Value()]
            case _:
                return [Value(_KINDS.get(term["type"]) or term["type"], term, scope)]

    def _read(self, term: Node, scope: Scope) -> list[Value]:
        head, *steps = parts_of(term)
        rest: Ref = tuple(step["value"] if step["type"] == "string" else None for step in steps)
        if head["type"] != "var":
            values = self.of(head, scope)
        elif holder := scope.holder(head["value"]):
            values = [value for bound in holder.bound[head["value"]] for value in self.of(bound, holder)] or [Value()]
        elif (ref := scope.resolve(term)) is None:
            return [Value()]
        elif ref[0] == "input":
            return [Value(input=ref)]
        elif not (rules := self._program.rules_at(ref)):
            values, rest = [self._data], ref[1:]
        elif all(ref[: len(rule.path)] == rule.path == rules[0].fixed_path for rule in rules):
            values, rest = [value for rule in rules for value in self._value_of(rule)], ref[len(rules[0].path) :]
        else:
            return [Value()]
        for step in rest:
            values = self.members(values, step)
        return values

    def _value_of(self, rule: Rule) -> list[Value]:
        if "value" in rule.node["head"]:
            return self.given_by(rule, "value")
        return [Value("set", {"type": "rule", "value": rule, "location": rule.node["location"]}, Scope(rule.module))]

    def _result(self, call: list[Node], scope: Scope) -> list[Value]:
        if function := scope.resolve(call[0]):
            return [value for rule in self._program.rules_at(function) for value in self._value_of(rule)] or [Value()]
        name, given = operator(call), [self.of(argument, scope) for argument in call[1:]]
        if name == "object.get" and len(given) == 3 and call[2]["type"] == "string":
            return self.members(given[0], call[2]["value"]) + given[2]
        if name == "lower" and given and all(value.input for value in given[0]):
            return given[0]
        if name == "or":
            return [value for side in given for value in side]
        return [Value(self._results.get(name, "unknown"))]

    def _scopes_of(self, rule: Rule) -> list[tuple[Node, Scope]]:
        return [(node, scope) for node, scope in self.nodes[rule] if "head" in node]

    def _walk(self, node: Any, scope: Scope, function: Ref) -> Iterator[tuple[Node, Scope]]:
        if isinstance(node, dict):
            if "body" in node:
                scope = _scope_in(node, Scope(scope.module) if "head" in node else scope, function)
            yield node, scope
            node = children(node)
        if isinstance(node, list):
            for child in node:
                yield from self._walk(child, scope, function)


def call_in(node: Node) -> list[Node] | None:
    """The function and arguments, if the node is a call or a line that is one."""
    terms = node.get("value") if node.get("type") == "call" else node.get("terms")
    return terms if isinstance(terms, list) else None


def operator(call: list[Node]) -> str:
    """A built-in's name. `==` is `equal`, `=` is `eq`, `:=` is `assign`, and `in` is `internal.member_2`."""
    return dotted(tuple(str(part["value"]) for part in parts_of(call[0])))


def _scope_in(node: Node, outer: Scope, function: Ref) -> Scope:
    """The scope of a rule, a comprehension or an `every`."""
    bound: dict[str, list[Node]] = {}

    def bind(pattern: Node | None, term: Node | None) -> None:
        if pattern and pattern["type"] == "var":
            bound.setdefault(pattern["value"], []).extend([term] if term else [])
        elif pattern and pattern["type"] in ("array", "object"):
            for item in pattern["value"]:
                bind(item[1] if isinstance(item, list) else item, None)

    for index, argument in enumerate(node.get("head", {}).get("args", ())):
        bind(argument, {"type": "parameter", "value": (function, index)})
    if "domain" in node:
        bind(node.get("key"), None)
        bind(node["value"], {"type": "ref", "value": [*parts_of(node["domain"]), _EVERY]})
    for line in node["body"]:
        for symbol in line["terms"].get("symbols", ()) if isinstance(line["terms"], dict) else ():
            if call := call_in(symbol):  # some key, item in collection
                bind(call[1], None)
                bind(call[-2], {"type": "ref", "value": [*parts_of(call[-1]), _EVERY]})
            else:
                bind(symbol, None)
        if (call := call_in(line)) and len(call) == 3 and not line.get("negated"):
            if operator(call) == "assign":
                bind(call[1], call[2])
            elif operator(call) == "eq":
                for one, other in (call[1:], call[:0:-1]):
                    name = one["value"] if one["type"] == "var" else None
                    if name and not (bound.get(name) or outer.holder(name) or name in outer.module.names):
                        bind(one, other)
                        break
    return Scope(outer.module, bound, outer)


def _as_term(value: Any) -> Node:
    if isinstance(value, dict):
        return {"type": "object", "value": [[_as_term(key), _as_term(item)] for key, item in value.items()]}
    if isinstance(value, list):
        return {"type": "array", "value": [*map(_as_term, value)]}
    kinds = {str: "string", bool: "boolean", type(None): "null"}
    return {"type": kinds.get(type(value), "number"), "value": value}
