"""Runs `gateway policy ...` in this process, and sets up what its tests share."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gateway import Denied
from gateway.cli import app
from gateway.policy.tooling.tools import default_policy_folder
from tests.compatibility.released import RELEASE

COOKBOOK = Path(__file__).parents[2] / "examples" / "policies"
PAYMENT = {"name": "payments.send", "arguments": {"amount": 500, "currency": "EUR"}}
READING = {"name": "claims.assess", "arguments": {}}


def run(*arguments, on=None, code=0):
    """`on` is a gateway whose folder to use."""
    config = ["--config", on.folder] if on else []
    result = CliRunner().invoke(app, ["policy", *map(str, [*arguments, *config])], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def default_policy(folder, *, tests=False, actions=None, **rules):
    """A copy of the default policy, with more entries in data.json and more files."""
    shutil.copytree(default_policy_folder(), folder, ignore=None if tests else shutil.ignore_patterns("*_test.rego"))
    data = json.loads((folder / "data.json").read_text())
    (folder / "data.json").write_text(json.dumps(data | {"actions": data["actions"] | (actions or {})}))
    for name, rego in rules.items():
        (folder / f"{name}.rego").write_text(rego)
    return folder


def released_policy(folder):
    """A copy of the default policy of 3c72d10, without its tests."""
    return shutil.copytree(RELEASE / "init" / "policies", folder, ignore=shutil.ignore_patterns("*_test.rego"))


def deny_if(condition, package="gateway.resume"):
    """A rule on line 3, with the code `ours`."""
    return f'package {package}\n\ndeny contains {{"code": "ours", "message": "ask us"}} if {condition}\n'


def refusal(call, *arguments, **options):
    with pytest.raises(Denied) as denial:
        call(*arguments, **options)
    return {reason.code for reason in denial.value.reasons}


def last_decision(gateway):
    return [event for event in gateway.events() if event["type"] == "decision"][-1]


def context_of(gateway):
    return gateway._running.service.context
