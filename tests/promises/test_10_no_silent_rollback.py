"""A database behind its witness blocks releases and effects until an operator acknowledges the restore."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from gateway import EffectUnknown, Fenced, RollbackDetected, TokenStale, Unavailable
from gateway.audit.failures import VerificationFailed
from gateway.audit.verifier import verify
from tests.promises.kit import ASSESS, context, database, declaring, denied, payment, refused


@pytest.fixture(params=["stopped", "folder_replaced_while_running", "restored_in_place_while_running"])
def backup(request, own_gateway, tmp_path):
    """Takes a backup of data/, and returns the function that restores it."""
    data = own_gateway.folder / "data"

    def replace_folder():
        data.rename(tmp_path / f"abandoned-{time.monotonic_ns()}")
        shutil.copytree(tmp_path / "backup", data)

    def restore():
        if request.param == "stopped":
            with own_gateway.outage("gateway"):
                replace_folder()
        elif request.param == "folder_replaced_while_running":
            replace_folder()
        else:
            with closing(sqlite3.connect(tmp_path / "backup" / "gateway.db")) as copy, database(own_gateway) as live:
                copy.backup(live)

    def take():
        (tmp_path / "backup").mkdir()
        with database(own_gateway) as live, closing(sqlite3.connect(tmp_path / "backup" / "gateway.db")) as copy:
            live.backup(copy)
        return restore

    return take


def test_restoring_a_copy_from_before_a_revocation_blocks_until_acknowledged(own_gateway, backup):
    rogue, honest, operator = own_gateway.client("rogue"), own_gateway.client(), own_gateway.operator()
    rogue.start("rogues", 1)
    honest.start("erased", "personal data")
    task = honest.start("t", 1, record=declaring(payment()))
    own_gateway.approve("t")
    token, grant = honest.request_token("t"), task.renew_grant()
    restore = backup()
    operator.revoke("rogue")
    own_gateway.operator("chief").revoke("operator")
    operator = own_gateway.operator("chief")
    operator.erase("erased")
    paid = task.start_effect("pay", payment())
    honest.start("lost", 1)
    abandoned = own_gateway.verify().note
    restore()

    blocked = [
        lambda: rogue.resume("rogues"),
        lambda: honest.redeem("t", token),
        lambda: honest.inspect("erased"),
        lambda: honest.open("lost", "from scratch"),
        lambda: task.start_effect("pay", payment()),
        lambda: operator.introspect(grant),
        own_gateway.verify,
    ]
    for attempt in blocked:
        with pytest.raises(RollbackDetected):
            attempt()
    task.save(2)
    with denied("role_missing"):
        honest.acknowledge_restore()
    with denied("identity_revoked"):
        own_gateway.operator().acknowledge_restore()

    restored = operator.acknowledge_restore(note="Disk failure.")
    assert (restored.generation, restored.revocations_reapplied, restored.erasures_reapplied) == (2, 2, 1)
    assert {summary.task_id for summary in operator.list_tasks(status="paused")} == {"rogues", "t"}
    with denied("identity_revoked", "task_paused"):
        rogue.resume("rogues")
    with refused("task_not_found"):
        honest.inspect("erased")

    operator.continue_("t")
    assert not operator.introspect(grant).active
    with pytest.raises(Fenced):
        task.save(3)
    with pytest.raises(TokenStale):
        honest.redeem("t", token)
    with pytest.raises(EffectUnknown):
        honest.resume("t").start_effect("pay", payment())
    assert [pending.approvals for pending in operator.view("t").pending_actions] == [[]]

    operator.settle_effect("t", "pay", "done", "found at the bank", action=payment())
    replay = honest.resume("t").start_effect("pay", payment())
    assert (replay.result, replay.idempotency_key) == ("found at the bank", paid.idempotency_key)

    assert [event["abandoned_head"] for event in own_gateway.events() if event["type"] == "restore"] == [abandoned]
    assert [event["task"] for event in own_gateway.events() if event["type"] == "erase"] == ["erased"]
    assert own_gateway.verify().head.generation == 2
    with pytest.raises(VerificationFailed) as failure:
        verify(own_gateway._evidence(), context(own_gateway).keys.public(), since=abandoned)
    assert failure.value.code == "since"

    restore()
    with pytest.raises(RollbackDetected):
        honest.resume("t")
    assert operator.acknowledge_restore().generation == 3


def test_a_copy_that_lost_nothing_is_no_rollback(own_gateway, backup):
    client = own_gateway.client()
    client.start("t", 1).save(2)
    restore = backup()
    own_gateway._running.service.sequencer.flush()
    restore()
    assert client.resume("t").state == 2
    with refused("no_rollback"):
        own_gateway.operator().acknowledge_restore()


def test_a_save_is_witnessed_without_any_later_call(own_gateway):
    task, witness = own_gateway.client().start("t", 1), context(own_gateway).witness
    before = witness.head("default").frontier.size
    task.save(2)
    deadline = time.monotonic() + 30
    while witness.head("default").frontier.size == before:
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("content", [None, b"", b'{"head": "forged", "frontier": []}'])
def test_a_missing_witness_blocks_too(own_gateway, content):
    client, operator = own_gateway.client(), own_gateway.operator()
    client.start("t", 1)
    (head,) = (own_gateway.folder / "keys" / "witness").glob("*.head.json")
    head.unlink() if content is None else head.write_bytes(content)
    with pytest.raises(RollbackDetected):
        client.resume("t")
    assert operator.acknowledge_restore().witness_was_missing
    operator.continue_("t")
    assert client.resume("t").state == 1
    own_gateway.verify()


def test_an_emptied_database_is_not_taken_for_a_new_deployment(own_gateway):
    client = own_gateway.client()
    client.start("t", 1)
    with own_gateway.outage("gateway"):
        shutil.rmtree(own_gateway.folder / "data")
    with pytest.raises(RollbackDetected):
        client.open("t", "from scratch")


def test_nothing_is_answered_until_it_is_witnessed(own_gateway, monkeypatch):
    task = own_gateway.client().start("t", 1)

    def down(*_):
        raise Unavailable("the witness is down")

    with monkeypatch.context() as patch:
        patch.setattr(context(own_gateway).storage.witness, "update", down)
        attempts = [
            lambda: task.start_effect("k", ASSESS),
            lambda: own_gateway.client().resume("t"),
            lambda: own_gateway.operator().revoke("someone"),
        ]
        for attempt in attempts:
            with pytest.raises(Unavailable):
                attempt()
    assert own_gateway.client().resume("t").state == 1


WORKER = """
import sys
from gateway import Client

client = Client.local(sys.argv[1], sys.argv[2])
while True:
    task = client.open("t", 0)
    task.save(task.state + 1)
    print(task.state, flush=True)
"""


def test_an_ordinary_crash_never_trips_it(own_gateway):
    client, command = own_gateway.client(), [sys.executable, "-c", WORKER, own_gateway.folder, own_gateway.identity()]
    for delay in (0.0, 0.004, 0.009):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as worker:
            acknowledged = int(worker.stdout.readline())
            time.sleep(delay)
            os.kill(worker.pid, signal.SIGKILL)
        assert client.resume("t").state >= acknowledged
    own_gateway.verify()
