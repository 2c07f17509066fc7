"""What the tests that use a real gateway share."""

import json

import pytest
import sqlalchemy as sa

from gateway import Denied
from gateway.model.keys import PublicKeys

PAY = {"name": "payments.send", "arguments": {"amount": 120, "to": "account-77"}}


def context_of(gateway):
    return gateway._running.service.context


def keys_of(gateway):
    return PublicKeys.from_jwks(json.loads((gateway.folder / "keys" / "public.jwks.json").read_bytes()))


def auditor(gateway, *, inputs=False):
    return gateway.client("auditor", roles=["auditor"], scopes=["audit:inputs"] if inputs else [])


def sql(gateway, statement, **values):
    """As someone who can write the database, and has no key."""
    with context_of(gateway).storage.database.write() as tx:
        result = tx.execute(sa.text(statement), {"tenant": gateway.tenant, **values})
        return [tuple(row) for row in result] if result.returns_rows else None


def paid_claim(gateway, task_id="claim", agent="agent", approver="approver"):
    """Denied, approved, resumed and paid."""
    client = gateway.client(agent)
    client.start(task_id, {"step": 1}, record={"next_actions": [PAY]})
    with pytest.raises(Denied):
        client.resume(task_id)
    gateway.approve(task_id, by=approver)
    task = client.resume(task_id)
    task.effect("payout", PAY, run=lambda _: "paid")
    task.save({"step": 2}, record={})
    return task
