"""The walk over a JSON value."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import re2

from gateway.model.errors import InvalidValue
from gateway.model.jsonvalue import path_text
from gateway.redaction.settings import RedactionSettings

_TOKEN = r"\b(?:sk-[\w-]{20,}|gh[pousr]_\w{36,}|AKIA[A-Z0-9]{16}|cgl_[\w-]{43}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+)"
_NAMES = ("password", "secret", "api_key", "access_token", "authorization")


@dataclass(frozen=True)
class Finding:
    """Where a secret was and what kind it was. Neither field holds the secret."""

    path: str
    kind: str


class Redactor:
    """Removes secrets from JSON values. One instance serves any number of threads."""

    def __init__(self, settings: RedactionSettings | None = None) -> None:
        self._settings = settings or RedactionSettings()
        self._token = re2.compile(_TOKEN)
        self.version = hashlib.sha256((_TOKEN + self._settings.model_dump_json()).encode()).hexdigest()

    def redact(self, value: Any, path: Sequence[str | int]) -> tuple[Any, list[Finding]]:
        """`value`, which sits at `path`, without its secrets."""
        findings: list[Finding] = []
        result = self._visit(value, tuple(path), findings)
        if findings and self._settings.on_secret == "refuse":
            places = ", ".join(f"{finding.path} ({finding.kind})" for finding in findings[:10])
            raise InvalidValue(f"secrets were found at {places}; remove them", code="secret_found")
        return (result if findings else value), findings

    def _visit(self, value: Any, path: tuple[str | int, ...], findings: list[Finding]) -> Any:
        if isinstance(value, dict):
            return {key: self._visit(member, (*path, key), findings) for key, member in value.items()}
        if isinstance(value, list):
            return [self._visit(member, (*path, index), findings) for index, member in enumerate(value)]
        if not isinstance(value, str) or not value or value.startswith("[REDACTED:"):
            return value
        named = bool(path) and str(path[-1]).lower().endswith(_NAMES)
        kind = "password" if named else "token"
        result = f"[REDACTED:{kind}]" if named else self._token.sub(f"[REDACTED:{kind}]", value)
        if result != value:
            findings.append(Finding(path_text("", path), kind))
        return result
