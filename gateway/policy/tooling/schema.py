"""The input's JSON Schema: fitted to OPA's type checker, and looked up by field."""

import functools
import json
from typing import Any

from gateway.policy.runtime.defaults import default_files
from gateway.policy.runtime.syntax import Ref

SCHEMA = "schemas/input.json"
_NULL = {"type": "null"}


def for_type_checking(schema: bytes) -> bytes:
    """OPA takes "this or null" for "anything", which would hide every misspelling below an optional field."""
    return json.dumps(_without_null(json.loads(schema))).encode()


def field_at(path: Ref) -> dict[str, Any]:
    """What this release sends at a path of the input, whatever a folder's own schema says. Empty if it is not known."""
    schema = node = _shipped()
    for step in path[1:]:
        others = node.get("additionalProperties")
        node = node.get("properties", {}).get(step) or node.get("items") or (others if isinstance(others, dict) else {})
        if "$ref" in node:
            node = schema["definitions"][node["$ref"].rpartition("/")[2]]
    return node


@functools.cache
def _shipped() -> dict[str, Any]:
    return dict(_without_null(json.loads(default_files()[SCHEMA])))


def _without_null(node: Any) -> Any:
    if isinstance(node, list):
        return [_without_null(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _without_null(value) for key, value in node.items()}
    if isinstance(kinds := node.get("type"), list) and set(map(str, kinds)) in ({"object", "null"}, {"array", "null"}):
        node["type"] = "object" if "object" in kinds else "array"
    elif isinstance(kinds, list):  # of a list of types, OPA reads only the first
        return {"anyOf": [{"type": kind} for kind in kinds]}
    for keyword in ("anyOf", "oneOf"):
        if isinstance(choices := node.get(keyword), list) and _NULL in choices:
            others = [choice for choice in choices if choice != _NULL]
            if len(others) == 1 and isinstance(others[0], dict) and _has_fields(others[0]):
                return others[0]
    return node


def _has_fields(schema: dict[str, Any]) -> bool:
    return "$ref" in schema or schema.get("type") in ("object", "array")
