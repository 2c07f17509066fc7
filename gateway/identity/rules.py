"""Claim rules, which give roles and scopes to workloads whose tokens carry none."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator

from gateway.identity import paths
from gateway.identity.jws import Claims
from gateway.model.identity import SCOPE_PATTERN

_IN_EVERY_TOKEN = {
    *("iss", "aud", "exp", "nbf", "iat", "auth_time", "jti", "typ", "ver"),
    *("token_use", "email_verified", "tid"),
}
"""Claims that say nothing of which of an issuer's subjects a token is for."""

_COMMON_TEXT = re.compile(r"^(?:system:serviceaccount:|spiffe://[^/*?]*|repo:)|[\W_]")
"""What all subjects of a kind have in common. A glob with nothing else narrows nothing."""

_NAMELESS = ("system:serviceaccount:\0:\0", "{issuer}/\0", "repo:\0/\0:\0")
"""A subject of each of those kinds with its names blanked out. A glob that matches one matches all of the kind."""

_GITHUB_OWNER = r"[^*?/]+/.*"
_SHARED_DOMAINS = r"(?:gmail\.com|googlemail\.com|(?:[\w-]+|gcp-sa-[\w-]+\.iam)\.gserviceaccount\.com)"
_PUBLIC_ISSUERS = {
    "token.actions.githubusercontent.com": {
        "repository": _GITHUB_OWNER,
        "workflow_ref": _GITHUB_OWNER,
        "sub": rf"repo:{_GITHUB_OWNER}|repository_(?:owner|owner_id|id):[^*?:]+(?::.*)?",
        **dict.fromkeys(("repository_owner", "repository_owner_id", "repository_id"), r"[^*?]+"),
        **dict.fromkeys(("enterprise", "enterprise_id"), r"[^*?]+"),
    },
    "accounts.google.com": {
        "email": rf"[^*?]+|.*@(?!{_SHARED_DOMAINS}$)[^*?]+",
        **dict.fromkeys(("sub", "hd", "google.compute_engine.project_id"), r"[^*?]+"),
    },
}
"""Anyone can get these issuers' tokens, for any audience. By claim: the globs that name one owner."""


@dataclass(frozen=True)
class Condition:
    path: paths.ClaimName
    accepted: tuple[str | int | bool, ...]

    def holds(self, claims: Claims) -> bool:
        found = paths.find(claims, self.path)
        values = found if isinstance(found, list) else [found]
        return any(_matches(value, wanted) for value in values for wanted in self.accepted)


class Rule(BaseModel):
    """One `[[identity.issuers.rules]]` entry."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, hide_input_in_errors=True)

    when: dict[str, Any] = {}
    roles: list[Literal["agent", "approver", "operator", "auditor", "publisher"]] = []
    scopes: list[Annotated[str, Field(pattern=f"^{SCOPE_PATTERN}$")]] = []
    everybody: bool = False
    """Says that the rule is meant to match every token of its issuer."""

    @field_validator("when")
    @classmethod
    def _well_formed(cls, when: dict[str, Any]) -> dict[str, Any]:
        list(_conditions(when, []))
        return when

    @cached_property
    def conditions(self) -> list[Condition]:
        return list(_conditions(self.when, []))

    def unmet(self, claims: Claims) -> list[Condition]:
        return [condition for condition in self.conditions if not condition.holds(claims)]

    def too_wide(self, issuer: str, same_for_all: Collection[str]) -> str | None:
        """What it must name so as not to match everybody, if it does not."""
        if self.everybody:
            return None
        if owners := _owner_claims(issuer):
            if any(_names_an_owner(condition, owners) for condition in self.conditions):
                return None
            return f"anyone can get a token from this issuer, so give the owner in full in one of {', '.join(owners)}"
        if any(_narrows(condition, issuer, same_for_all) for condition in self.conditions):
            return None
        return "name a subject, a namespace or a group in `when`"


def is_public(issuer: str) -> bool:
    return bool(_owner_claims(issuer))


def _owner_claims(issuer: str) -> dict[str, str]:
    """An issuer with a path is one enterprise's own."""
    parts = urlsplit(issuer if "://" in issuer else f"//{issuer}")
    return {} if parts.path.strip("/") else _PUBLIC_ISSUERS.get(parts.hostname or "", {})


def _conditions(table: dict[str, Any], above: list[str]) -> Iterator[Condition]:
    """TOML reads a dotted key as nested tables, so those are a path too."""
    for name, wanted in table.items():
        path = [*above, name.strip()]
        if isinstance(wanted, dict) and wanted:
            yield from _conditions(wanted, path)
            continue
        listed = wanted if isinstance(wanted, list) else [wanted]
        accepted = tuple(each.strip() if isinstance(each, str) else each for each in listed)
        if not (all(path) and accepted and all(isinstance(each, str | int) and each != "" for each in accepted)):
            raise ValueError(f"give {'.'.join(path)!r} a glob, a whole number, true or false, or a list of those")
        yield Condition(".".join(path) if "://" not in path[0] or not above else path, accepted)


def _matches(value: Any, wanted: str | int | bool) -> bool:
    """As text, since issuers differ on whether an id is a number. Brackets are no wildcard: names hold them."""
    return isinstance(value, str | int) and fnmatchcase(_text(value), _text(wanted).replace("[", "[[]"))


def _text(value: str | int | bool) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _narrows(condition: Condition, issuer: str, same_for_all: Collection[str]) -> bool:
    if paths.shown(condition.path) in {*_IN_EVERY_TOKEN, *same_for_all}:
        return False
    if any(_matches(blank.format(issuer=issuer), glob) for blank in _NAMELESS for glob in condition.accepted):
        return False
    return all(_COMMON_TEXT.sub("", glob) or not {"*", "?"} & set(glob) for glob in map(_text, condition.accepted))


def _names_an_owner(condition: Condition, owners: dict[str, str]) -> bool:
    pattern = owners.get(paths.shown(condition.path))
    return pattern is not None and all(re.fullmatch(pattern, _text(glob)) for glob in condition.accepted)
