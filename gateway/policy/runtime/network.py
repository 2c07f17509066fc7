"""Keep a policy off the network, except for `http.send` to the allowed hosts.

An OPA server has no such list of its own. So the decision is asked through a rule that replaces `http.send` with a
function that looks at the host first.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from gateway.policy.runtime.files import Problem

BUILTINS = frozenset({"http.send", "net.lookup_ip_addr", "json.match_schema", "json.verify_schema"})
"""All that can reach the network. The schema functions fetch a remote `$ref`."""
REMEDY = "it can reach the network; only http.send can be turned on, by listing hosts in allow_network"

GUARD_FILE = "checkpoint_gateway/allow_network.rego"
GUARDED_ENTRY_POINT = "checkpoint_gateway/network/decision"

_GUARD = r"""package checkpoint_gateway.network

decision := answer if answer := data.gateway.decision with http.send as send

send(request) := http.send(object.union(request, {"enable_redirect": false})) if allowed(request)

send(request) := to_number("the host is not in allow_network") if not allowed(request)

allowed(request) if {
	pattern := `^https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:]+\])(:[0-9]+|)(?:$|[/?#])`
	[[_, host, port]] := regex.find_all_string_submatch_n(pattern, request.url, 1)
	some name in [host, concat("", [host, port])]
	lower(name) in %s
}
"""


def guard(hosts: Sequence[str]) -> dict[str, bytes]:
    """The module to serve beside the policy. Another host is an error, since "undefined" would switch a deny off."""
    return {GUARD_FILE: (_GUARD % json.dumps(list(hosts))).encode()}


def escapes(name: str, syntax_tree: str) -> list[Problem]:
    """Where a module adds to the guard's rules, or replaces a function: a replacement sees the real `http.send`."""
    module = json.loads(syntax_tree)
    if module["package"]["path"][1]["value"] == "checkpoint_gateway":
        return [Problem("network", "the package checkpoint_gateway is reserved; choose another name", name, 1)]
    message = "with allow_network set, `with` may replace only input; pass the value as an argument"
    return [
        Problem("network", message, name, change.get("location", {}).get("row"))
        for change in _replacements(module)
        if _first_name(change["target"]) != "input"
    ]


def _replacements(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield from node.get("with", ())
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _replacements(child)


def _first_name(term: dict[str, Any]) -> Any:
    return term["value"][0]["value"] if term["type"] == "ref" else term["value"]
