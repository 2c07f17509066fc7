"""Values that a neighbour names: header pairs, argument lists, `{name, value}` objects, JWKs, Kubernetes Secrets."""

from collections.abc import Callable
from typing import Any

from gateway.redaction import names
from gateway.redaction.names import Expect, Meaning
from gateway.redaction.private_keys import JWK_MEMBERS

Lookup = Callable[[str], Meaning | None]

_VALUE_KEYS = ("value", "Value", "val", "ParameterValue")
_TYPED_KEYS = ("text", "input", "keys")  # what a browser agent types into the field that its selector names
_FIELD_KEYS = ("selector", "element", "field", "label")
_NAME_KEYS = ("name", "Name", "key", "Key", "header", "variable", "ParameterKey", "type", "id", *_FIELD_KEYS)
_PASSWORD_FLAGS = {
    **dict.fromkeys(("sshpass", "docker", "podman", "az", "mongosh", "mongo"), "-p"),
    **dict.fromkeys(("redis-cli",), "-a"),
    **dict.fromkeys(("sqlcmd",), "-P"),
}
_USER_AND_PASSWORD = Meaning("password", Expect.AFTER_COLON)
_GLUED_PASSWORD = Meaning("password", Expect.AFTER_FLAG)

_MAY_BE_NAMED = frozenset({*_VALUE_KEYS, *_TYPED_KEYS, "kty", "apiVersion", "pass"})

TELLING_KEYS = frozenset({"kty", "apiVersion", "httpOnly", "secure", "sensitive"})
HINT = rf"""{names.ENDING}(?: field| input)?["'\]: ]*$|^-[upaP]|^--user$|PRIVATE KEY|^SecureString$"""
"""Whatever this module says something about has one of `TELLING_KEYS`, or a key or string in which `HINT` occurs."""


def in_object(members: dict[str, Any], lookup: Lookup) -> dict[str, Meaning]:
    if _MAY_BE_NAMED.isdisjoint(members):
        return {}
    if "kty" in members:
        return dict.fromkeys(JWK_MEMBERS, names.PRIVATE_KEY)
    if "apiVersion" in members and members.get("kind") == "Secret":
        return dict.fromkeys(("data", "stringData"), Meaning("credential", Expect.EVERYTHING))
    if "pass" in members and ("user" in members or "username" in members):
        return {"pass": names.PASSWORD}
    for key in _NAME_KEYS:
        name = members.get(key)
        if type(name) is str and (meaning := lookup(_field_name(name))):
            return dict.fromkeys(_VALUE_KEYS + _TYPED_KEYS if key in _FIELD_KEYS else _VALUE_KEYS, meaning)
    if "domain" in members and ("httpOnly" in members or "secure" in members):
        return {"value": names.COOKIE}
    if members.get("sensitive") is True or members.get("Type") == "SecureString":  # Terraform, AWS Parameter Store
        return dict.fromkeys(_VALUE_KEYS, names.SECRET)
    return {}


def _field_name(label: str) -> str:
    """`input[name='password']` and `Password field` both name a password."""
    return label[-names.LONGEST :].rstrip("\"']: ").removesuffix(" field").removesuffix(" input")


def in_list(items: list[Any], suspect_ids: set[int], lookup: Lookup) -> dict[int, Meaning]:
    found: dict[int, Meaning] = {}
    program = items[0].rpartition("/")[2] if items and type(items[0]) is str else ""
    key_lines_end = 0
    for index, item in enumerate(items):
        if type(item) is not str:
            continue
        if index == key_lines_end > 0 and not item.startswith("-----") and " " not in item.strip():
            found[index] = names.PRIVATE_KEY
            key_lines_end += 1
        elif id(item) not in suspect_ids or len(item) > names.LONGEST:
            continue
        elif item.startswith("-----BEGIN") and "PRIVATE KEY" in item:
            key_lines_end = index + 1
        elif program.startswith(("mysql", "mariadb")) and item.startswith("-p"):
            found[index] = _GLUED_PASSWORD
        elif program == "curl" and item in ("-u", "--user"):
            found[index + 1] = _USER_AND_PASSWORD
        elif item == _PASSWORD_FLAGS.get(program) and (
            program not in ("docker", "podman", "az") or "login" in items[:4]
        ):
            found[index + 1] = names.PASSWORD
        elif index + 1 < len(items) and (meaning := _named_by(item, items[index + 1], len(items), lookup)):
            found[index + 1] = meaning
    return found


def _named_by(name: str, following: Any, length: int, lookup: Lookup) -> Meaning | None:
    meaning = None if "=" in name or " " in name or type(following) is not str else lookup(name)
    if meaning is None or following.startswith("--"):
        return None
    if meaning.expect is not Expect.ANYTHING or name.startswith("--") or (length == 2 and "-" in name):
        return meaning
    return Meaning(meaning.kind, Expect.OPAQUE)  # it may be a list of field names: ["password", "email"]
