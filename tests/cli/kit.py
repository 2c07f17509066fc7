"""Runs `gateway` in this process, as one identity."""

import json
from pathlib import Path

from typer.testing import CliRunner

from gateway.cli import app

PAYOUT = {"name": "payments.send", "arguments": {"amount": 4200, "to": "garage"}}


def run(*arguments, code=0, stdin=None):
    result = CliRunner().invoke(app, [*map(str, arguments)], input=stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def write(name, value):
    Path(name).write_text(json.dumps(value), encoding="utf-8")
    return name


class User:
    def __init__(self, gateway, subject, role="agent"):
        self._options = ["--url", gateway.url, "--token", gateway.identity(subject, roles=[role])]

    def __call__(self, *arguments, **expected):
        return run(*arguments, *self._options, **expected)

    def json(self, *arguments, **expected):
        return json.loads(self(*arguments, "--json", **expected).stdout)

    def save(self, task, state, *options, **expected):
        return self.json("task", "save", task, "-", *options, stdin=json.dumps(state), **expected)

    def declare(self, task, *actions):
        return self.save(task, {}, "--record", json.dumps({"next_actions": actions}))
