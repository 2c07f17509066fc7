"""The tables of docs/reference/policy-input.md, from the schema.

To rewrite them: python -m tests.policy.input_reference
"""

import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "reference" / "policy-input.md"
SCHEMA = json.loads((ROOT / "policies" / "schemas" / "input.json").read_text())
START = "## Fields\n"


def tables():
    text = [START, _table("input", SCHEMA)]
    for name, node in SCHEMA["properties"].items():
        if "properties" in node.get("items", node):
            text.append(_table(f"input.{name}{'[_]' * ('items' in node)}", node.get("items", node)))
    text += [_table(name, node) for name, node in SCHEMA["definitions"].items()]
    return "\n".join(text)


def _table(title, node):
    rows = [f"### `{title}`\n", "| field | type | meaning |", "|---|---|---|"]
    for name, field, required in _fields(node, nested=title != "input"):
        rows.append(f"| `{name}` | {_type(field)}{'' if required else ', optional'} | {field.get('description', '')} |")
    return "\n".join(rows) + "\n"


def _fields(node, nested):
    for name, field in node["properties"].items():
        yield name, field, name in node.get("required", ())
        if nested and "properties" in field:
            yield from ((f"{name}.{inner}", *rest) for inner, *rest in _fields(field, nested))


def _type(field):
    if "$ref" in field:
        name = field["$ref"].rpartition("/")[2]
        return f"[{name}](#{name})"
    if "enum" in field:
        return ", ".join(f"`{value if isinstance(value, str) else json.dumps(value)}`" for value in field["enum"])
    if "anyOf" in field:
        return " or ".join(map(_type, field["anyOf"]))
    kinds = field["type"] if isinstance(field["type"], list) else [field["type"]]
    return " or ".join(f"array of {_type(field['items'])}" if kind == "array" else kind for kind in kinds)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(START)[0] + tables())
