"""Run OPA's command line on a private copy of a policy, and turn what it says into problems."""

import functools
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway.model.errors import ConfigurationError
from gateway.policy.runtime import network
from gateway.policy.runtime.disk import write_files
from gateway.policy.runtime.files import BrokenPolicy, Policy, Problem

ENTRY_POINT = "gateway/decision"
NULL_COMPARISON = "null_comparison"
"""The code of a problem that compares an object or an array with null."""
_COMMAND_SECONDS = 300
_PASSED_ON = ("SYSTEMROOT", "TZ", "ZONEINFO", "SSL_CERT_FILE", "SSL_CERT_DIR", "GOGC", "GOMAXPROCS", "GOMEMLIMIT")
_compiled: set[tuple[Path, str, bool]] = set()


def opa_environment() -> dict[str, str]:
    """Rego can read OPA's environment and `OPA_*` variables act as flags, so OPA gets next to none of ours."""
    return {name: os.environ[name] for name in _PASSED_ON if name in os.environ}


def run_opa(opa: Path, *arguments: str, cwd: Path | None = None, stdin: str = "") -> "subprocess.CompletedProcess[str]":
    try:
        done = subprocess.run(
            [str(opa), *arguments],
            cwd=cwd,
            env=({"GOGC": "400"} if arguments[0] == "test" else {}) | opa_environment(),  # tests make much garbage
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_COMMAND_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConfigurationError(f"`opa {arguments[0]}` did not run ({error}); check {opa}") from None
    if done.returncode < 0:
        raise ConfigurationError(f"`opa {arguments[0]}` was ended by signal {-done.returncode}; try again")
    return done


@dataclass(frozen=True)
class Workspace:
    """A copy of the policy as OPA's working folder, so that OPA's messages name files as their author does."""

    opa: Path
    folder: Path

    def run(self, *arguments: str, stdin: str = "") -> "subprocess.CompletedProcess[str]":
        return run_opa(self.opa, *arguments, cwd=self.folder, stdin=stdin)

    def beside(self, name: str, content: bytes) -> str:
        """Write a file that OPA must not load as part of the policy, and return its path."""
        (self.folder.parent / name).write_bytes(content)
        return f"../{name}"

    def capabilities(self, allow_http: bool) -> tuple[str, str]:
        return "--capabilities", self.beside("capabilities.json", _capabilities(self.opa, allow_http))

    def result_kinds(self) -> dict[str, str]:
        """The type that each built-in function returns, where it is always the same."""
        builtins = json.loads(_capabilities(self.opa, False))["builtins"]
        kinds = {builtin["name"]: builtin["decl"].get("result", {}).get("type", "any") for builtin in builtins}
        return {name: kind for name, kind in kinds.items() if kind != "any"}

    def check(self, allow_http: bool, *options: str) -> list[Problem]:
        command = "check", "--format=json", *self.capabilities(allow_http), *options
        as_bundle = self.run(*command, "--bundle", ".")
        if as_bundle.returncode == 0:
            return []
        # Only as a bundle does OPA compare rules with data, and only as plain files does it place a syntax error.
        as_files = self.run(*command, ".")
        return problems_in((as_files if as_files.returncode else as_bundle).stderr)

    def serving_problems(self, policy: Policy, allow_http: bool) -> list[Problem]:
        """What stops a policy that compiles from being served."""
        problems = self._entry_point_problems() if policy.version else []
        return problems + (self._network_problems(list(policy.files)) if allow_http else [])

    def _entry_point_problems(self) -> list[Problem]:
        done = self.run("deps", "--format=json", "--bundle", ".", "data.gateway.decision")
        if done.returncode:
            return problems_in(done.stderr)
        if not json.loads(done.stdout).get("virtual"):
            return [Problem("entry_point", "no rule defines data.gateway.decision; start from the default policy")]
        return []

    def _network_problems(self, names: Sequence[str]) -> list[Problem]:
        """Where these modules could get around the list of allowed hosts."""
        problems = []
        for name in names:
            if name.endswith(".rego"):
                done = self.run("parse", "--format=json", "--json-include=locations,-comments", f"./{name}")
                problems += problems_in(done.stderr) if done.returncode else network.escapes(name, done.stdout)
        return problems


@contextmanager
def workspace(opa: Path, files: Mapping[str, bytes]) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="gateway-rego-") as scratch:
        folder = Path(scratch, "policy")
        folder.mkdir()
        write_files(folder, files)
        yield Workspace(opa, folder)


def require_servable(opa: Path, policy: Policy, allow_http: bool) -> None:
    """Raise `BrokenPolicy` unless it compiles. `opa run` takes no capabilities, so they are enforced here."""
    key = opa, policy.revision, allow_http
    if key in _compiled:
        return
    with workspace(opa, policy.files) as work:
        problems = work.check(allow_http) or work.serving_problems(policy, allow_http)
    if problems:
        raise BrokenPolicy(*problems)
    _compiled.add(key)


def problems_in(output: str) -> list[Problem]:
    try:
        return [problem_from(error) for error in json.loads(output)["errors"]]
    except (ValueError, KeyError, TypeError):
        return [Problem("opa_error", printable(output)[:2000] or "OPA failed and did not say why")]


def problem_from(error: Mapping[str, Any]) -> Problem:
    location = error.get("location") or {}
    message = str(error.get("message", ""))
    details = error.get("details")
    if isinstance(details, dict) and details.get("oneOf"):
        message += f" (known here: {', '.join(map(str, details['oneOf']))})"
    code = error.get("code", "opa_error")
    if message == "match error" and isinstance(details, dict):
        kinds = [str((details.get(side) or {}).get("type")) for side in "ab"]
        message = f"these can never be equal: the types are {' and '.join(map(_type_name, map(details.get, 'ab')))}"
        code = NULL_COMPARISON if sorted(kinds) in (["null", "object"], ["array", "null"]) else code
    if message.removeprefix("undefined function ") in network.BUILTINS:
        message += f" ({network.REMEDY})"
    return Problem(code, printable(message), location.get("file"), location.get("row"))


def _type_name(described: Any) -> str:
    described = described or {}
    if described.get("type") == "any" and described.get("of"):
        return " or ".join(map(_type_name, described["of"]))
    return str(described.get("type"))


def printable(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


@functools.cache
def _capabilities(opa: Path, allow_http: bool) -> bytes:
    try:
        capabilities = json.loads(run_opa(opa, "capabilities", "--current").stdout)
    except ValueError:
        raise ConfigurationError(f"{opa} does not list its capabilities; use OPA 1.x") from None
    barred = network.BUILTINS - {"http.send"} if allow_http else network.BUILTINS
    capabilities["builtins"] = [builtin for builtin in capabilities["builtins"] if builtin["name"] not in barred]
    return json.dumps(capabilities | {"allow_net": []}).encode()
