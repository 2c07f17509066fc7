"""No restore gives back authority that was withdrawn, or lets an effect repeat unreviewed."""

import dataclasses
import shutil

import pytest

from gateway import EffectUnknown, Fenced, RollbackDetected, Unavailable
from gateway.audit.merkle import leaf_hash
from gateway.service.admin import key_lifecycle
from gateway.service.core import log
from gateway.service.core.tenant import Tenant
from gateway.service.scrub.scrubbing import scrub
from tests.promises.kit import (
    ASSESS,
    back_up,
    context,
    declaring,
    denied,
    digest,
    flush,
    payment,
    refused,
    witness_full,
)

PAY = payment()


@pytest.fixture
def gateway(quiet_gateway):
    yield quiet_gateway
    quiet_gateway.verify()


def findings(gateway):
    return [finding.code for finding in scrub(context(gateway), gateway.tenant).findings]


def witness_files(gateway, part):
    return sorted((gateway.folder / "keys" / "witness").glob(f"{gateway.tenant}-*.{part}.json"))


def test_a_revocation_made_while_the_witness_was_full_outlives_a_restore(gateway):
    agent, operator = gateway.client(), gateway.operator()
    agent.start("t", 1)
    restore = back_up(gateway)
    with witness_full(gateway):
        with pytest.raises(Unavailable):
            operator.revoke("agent")
        with denied("identity_revoked"):
            agent.resume("t")
    context(gateway).unsequenced.clear()  # as after a crash, when only the database remembers
    log.catch_up(context(gateway), gateway.tenant)
    restore()
    assert operator.acknowledge_restore().revocations_reapplied == 1
    operator.continue_("t")
    with denied("identity_revoked"):
        agent.resume("t")


def test_steering_is_applied_again(gateway):
    agent, operator = gateway.client(), gateway.operator()
    names = ["completed", "cut", "deleted", "handed", "paused", "rejected", "rewound", "terminated", "untouched"]
    first = {name: agent.start(name, 1, record=declaring(PAY) if name == "rejected" else None) for name in names}
    sound = first["rewound"].checkpoint_id
    poisoned = first["rewound"].save("poisoned").checkpoint_id
    agent.fork("handed", "fork")
    operator.publish({"crm://7": "1"})
    agent.start("reads", 1, record={"resources": [{"uri": "crm://7", "version": "1"}]})
    restore = back_up(gateway)
    agent.complete("completed")
    operator.set_scopes("cut", ["claims:read"])
    agent.delete("deleted")
    operator.handoff("handed", "heir")
    operator.pause("paused")
    gateway.approver().reject("rejected", digest(PAY))
    operator.rewind("rewound", sound)
    operator.terminate("terminated")
    operator.publish({"crm://7": "2"})
    agent.resume("untouched")

    for generation in (2, 3):
        restore()
        restored = operator.acknowledge_restore()
        assert (restored.generation, restored.witness_was_incomplete) == (generation, False)
        assert sorted(restored.tasks_changed) == sorted([*names[:-1], "fork"])
        assert operator.continue_restored().continued == ["cut", "handed", "reads", "rejected", "rewound", "untouched"]
        assert operator.continue_restored().continued == []
        for name, code in [
            ("completed", "task_closed"),
            ("terminated", "task_closed"),
            ("paused", "task_paused"),
            ("fork", "task_paused"),
            ("handed", "not_owner"),
            ("reads", "resource_changed"),
        ]:
            with denied(code):
                agent.resume(name)
        with refused("task_not_found"):
            agent.resume("deleted")
        with denied("checkpoint_abandoned"):
            agent.inspect("rewound", poisoned)
        with denied("action_rejected", "approval_required"):
            agent.resume("rejected").start_effect("pay", PAY)
        assert (agent.resume("rewound").state, agent.view("cut").scopes) == (1, ["claims:read"])
        assert gateway.client("heir").resume("handed").state == 1
        assert findings(gateway) == []


@pytest.mark.parametrize("backup_has", ["the task", "the tenant", "nothing"])
def test_an_effect_that_the_backup_lacks_comes_back_as_unknown(gateway, backup_has):
    agent, operator = gateway.client(), gateway.operator()
    if backup_has != "nothing":
        agent.start("t" if backup_has == "the task" else "other", 1)
    restore = back_up(gateway)
    task = agent.open("t", 1)
    task.save(2, record=declaring(PAY))
    gateway.approve("t")
    tool_key = task.effect("pay", PAY, run=lambda effect: effect.idempotency_key)
    restore()

    restored = operator.acknowledge_restore()
    listed = [(lost.task_id, lost.key, lost.action_name, lost.idempotency_key) for lost in restored.lost_effects]
    assert listed == [("t", "pay", "payments.send", tool_key)]
    assert restored.lost_tasks == ([] if backup_has == "the task" else ["t"])
    assert [(effect.action, effect.status, effect.lost) for effect in operator.list_effects("t")] == [
        (PAY, "unknown", True)
    ]
    assert [task.task_id for task in operator.list_tasks(pending=True)] == ["t"]
    assert findings(gateway) == []

    operator.continue_restored()
    task = agent.open("t", 1)
    with pytest.raises(EffectUnknown):
        task.start_effect("pay", PAY)
    with denied("operator_must_settle"):
        task.effect("pay", PAY, run=lambda _: "twice", reconcile=lambda _: None)
    with denied("operator_must_settle"):
        task.start_effect("asked-anew", PAY)
    assert task.effect("pay", PAY, run=lambda _: "twice", reconcile=lambda found: found.idempotency_key) == tool_key
    with denied("approval_required"):
        task.start_effect("asked-anew", PAY)
    assert findings(gateway) == []


def test_an_operator_can_let_a_lost_effect_run_again_and_sees_no_large_arguments(gateway):
    agent, operator = gateway.client(), gateway.operator()
    large = {"name": "claims.assess", "arguments": {"text": "word " * 2000}}
    restore = back_up(gateway)
    agent.start("t", 1).start_effect("k", large)
    restore()
    operator.acknowledge_restore()
    assert operator.list_effects("t")[0].action["arguments"] == {"arguments": "[REDACTED:lost_in_restore]"}
    operator.settle_effect("t", "k", "failed")
    assert agent.start("t", 1).effect("k", large, run=lambda _: "once") == "once"
    assert operator.list_effects("t")[0].action == large


def test_an_operators_word_that_an_effect_was_done_is_not_the_holders_to_overturn(gateway):
    agent, operator = gateway.client(), gateway.operator()
    agent.start("t", 1).start_effect("k", ASSESS)
    restore = back_up(gateway)
    operator.settle_effect("t", "k", "done")
    for _ in range(2):
        restore()
        assert [lost.key for lost in operator.acknowledge_restore().lost_effects] == ["k"]
        operator.continue_("t")
        with denied("operator_must_settle"):
            agent.resume("t").settle_effect("k", "failed")


def test_a_rewind_holds_in_whichever_backup_is_restored_next(gateway):
    agent, operator = gateway.client(), gateway.operator()
    task = agent.start("t", "sound")
    sound = task.checkpoint_id
    task.attach({"write": "the step's output"})
    earlier = back_up(gateway)
    task.save("poisoned")
    later = back_up(gateway)
    operator.rewind("t", sound)
    for restore in (earlier, later):
        restore()
        operator.acknowledge_restore()
        operator.continue_restored()
        task = agent.resume("t")
        assert (task.state, task.attachments) == ("sound", {})
    task.save("good work")
    last = back_up(gateway)
    agent.resume("t")
    last()
    operator.acknowledge_restore()
    assert operator.inspect("t").state == "good work"


def test_the_later_task_keeps_an_id_that_two_backups_disagree_on(gateway):
    agent, operator = gateway.client(), gateway.operator()
    agent.start("other", 1)
    earlier = back_up(gateway)
    agent.start("t", "forgotten")
    later = back_up(gateway)
    operator.revoke("someone")
    earlier()
    operator.acknowledge_restore()
    agent.start("t", "later").start_effect("k", ASSESS)
    operator.terminate("t")
    latest = back_up(gateway)
    for restore in (later, latest):
        restore()
        operator.acknowledge_restore()
        assert (operator.view("t").status, [effect.key for effect in operator.list_effects("t")]) == (
            "terminated",
            ["k"],
        )
    assert operator.inspect("t").state == "later"


def test_a_handoff_that_is_applied_again_still_gives_a_person_the_task_and_its_results(gateway):
    agent, operator = gateway.client(), gateway.operator()
    agent.start("t", 1)
    agent.fork("t", "fork")
    agent.resume("fork").effect("k", ASSESS, run=lambda _: "result")
    restore = back_up(gateway)
    operator.handoff("t", "ann")
    restore()
    operator.acknowledge_restore()
    operator.continue_restored()
    assert gateway.client("ann", roles=[]).resume("t").start_effect("k", ASSESS).result == "result"


def test_a_restore_does_not_change_which_forks_a_stop_reaches(gateway):
    agent, operator = gateway.client(), gateway.operator()
    agent.start("t", 1)
    agent.fork("t", "finished")
    agent.complete("finished")
    agent.fork("t", "given-away")
    restore = back_up(gateway)
    operator.handoff("given-away", "heir")
    operator.pause("t")
    restore()
    operator.acknowledge_restore()
    assert operator.continue_restored().continued == ["given-away"]
    assert agent.fork("finished", "again").status == "paused"
    assert "given-away" not in operator.terminate("t").forks_changed


def test_what_reached_a_deleted_fork_is_applied_again(gateway):
    agent, operator = gateway.client(), gateway.operator()
    agent.start("t", 1, record=declaring(PAY))
    agent.fork("t", "fork")
    agent.delete("fork")
    restore = back_up(gateway)
    gateway.approver().reject("t", digest(PAY))
    operator.set_scopes("t", [])
    operator.terminate("t")
    restore()
    operator.acknowledge_restore()
    agent.start("fork", 1)
    view = agent.view("fork")
    assert (view.status, view.scopes, [rejection.action for rejection in view.rejections]) == ("paused", [], [PAY])


def test_a_lost_fork_can_be_made_again(gateway):
    agent, operator = gateway.client(), gateway.operator()
    agent.start("t", 1)
    restore = back_up(gateway)
    agent.fork("t", "fork")
    operator.set_scopes("fork", [])
    restore()
    operator.acknowledge_restore()
    operator.continue_restored()
    assert (agent.fork("t", "fork").scopes, agent.resume("fork").state, findings(gateway)) == ([], 1, [])


def test_a_task_that_the_backup_lacks_keeps_what_was_decided_about_it(gateway):
    agent, operator = gateway.client(), gateway.operator()
    agent.start("reused", 1).effect("k", ASSESS, run=lambda _: 1)
    agent.start("erased", 1)
    restore = back_up(gateway)
    for name in ("cut", "handed", "paused", "terminated"):
        agent.start(name, 1)
    operator.set_scopes("cut", [])
    operator.handoff("handed", "heir")
    operator.pause("paused")
    operator.terminate("terminated")
    agent.delete("reused")
    operator.erase("erased")
    for name in ("reused", "erased"):
        agent.start(name, 2).start_effect("later", ASSESS)
    restore()
    assert len(operator.acknowledge_restore().lost_tasks) == 6

    agent.open("cut", 1)
    assert agent.view("cut").scopes == []
    with pytest.raises(Fenced):
        agent.start("handed", 1)
    assert gateway.client("heir").open("handed", 3).state == 3
    for name, code in (("paused", "task_paused"), ("terminated", "task_closed")):
        with denied(code):
            agent.open(name, 1)
    assert agent.open("reused", 1).start_effect("k", ASSESS).result == 1
    for name in ("reused", "erased"):
        with pytest.raises(EffectUnknown):
            agent.open(name, 1).start_effect("later", ASSESS)
    assert findings(gateway) == []


def test_only_an_operator_continues_in_bulk_and_each_task_is_decided(gateway, monkeypatch):
    monkeypatch.setattr("gateway.service.recovery.restore._CONTINUED_AT_ONCE", 2)
    agent, operator = gateway.client(), gateway.operator()
    names = [f"t{number}" for number in range(5)]
    for name in [*names, "paused-before", "paused-after"]:
        agent.start(name, 1)
    operator.pause("paused-before")
    operator.pause("t0")
    restore = back_up(gateway)
    operator.continue_("t0")
    restore()
    operator.acknowledge_restore()
    operator.pause("paused-after")
    with denied("role_missing"):
        agent.continue_restored()
    assert gateway.approver().continue_restored().denied == names
    assert operator.continue_restored(note="Carry on.").continued == names
    assert agent.resume("t4").instruction == "Carry on."


def test_a_long_journal_is_replayed_whole_and_a_missing_part_is_reported(gateway):
    agent, operator = gateway.client(), gateway.operator()
    task = agent.start("t", 1)
    restore = back_up(gateway)
    for number in range(30):
        task.start_effect(f"k{number}", {"name": "claims.assess", "arguments": {"number": number}})
    (head,) = witness_files(gateway, "head")
    assert (len(witness_files(gateway, "journal-*")) > 1, head.stat().st_size < 12_000) == (True, True)
    restore()
    restored = operator.acknowledge_restore()
    assert (len(restored.lost_effects), restored.witness_was_incomplete) == (30, False)

    segment = witness_files(gateway, "journal-*")[0]
    segment.write_bytes(segment.read_bytes().replace(b'"generation":1', b'"generation":2'))
    assert findings(gateway) == ["witness_incomplete"]
    restore()
    assert operator.acknowledge_restore().witness_was_incomplete


def test_an_erasure_destroys_the_key_to_what_the_witness_knows(gateway):
    operator = gateway.operator()
    restore = back_up(gateway)
    gateway.client().start("t", 1).start_effect("k", ASSESS)
    (key,) = witness_files(gateway, "fm_*")
    assert b'"keys"' in key.read_bytes()
    operator.erase("t")
    assert key.read_bytes() == b'{"erased":true}'
    restore()
    restored = operator.acknowledge_restore()
    assert (restored.lost_tasks, restored.lost_effects, restored.witness_was_incomplete) == ([], [], False)


def test_the_scrub_gives_the_witness_what_it_lacks(gateway):
    agent, operator = gateway.client(), gateway.operator()
    restore = back_up(gateway)
    agent.start("t", 1).start_effect("k", ASSESS)
    agent.start("erased", 1)
    operator.erase("erased")
    operator.set_retention("t", legal_hold=True)
    operator.revoke("rogue")
    for path in witness_files(gateway, "withdrawn-*") + witness_files(gateway, "fm_*"):
        path.unlink()
    assert (findings(gateway), findings(gateway)) == (["witness_incomplete"] * 4, [])
    restore()
    restored = operator.acknowledge_restore()
    assert (restored.revocations_reapplied, restored.lost_tasks, len(restored.lost_effects)) == (1, ["t"], 1)
    assert operator.view("t").legal_hold


def test_the_witness_refuses_a_log_that_does_not_extend_its_own(gateway):
    task, witness = gateway.client().start("t", 1), context(gateway).witness
    with context(gateway).storage.database.read() as tx:
        tenant = Tenant.open(context(gateway), tx, gateway.tenant, lock=False)
    task.start_effect("k", ASSESS)
    seen = witness.head(gateway.tenant)
    branch = log.offer(tenant, log.Growth(tenant.frontier, []))
    rival = [branch.entries[0].model_copy(update={"number": seen.journal.count, "id": "rival"})]
    for more in (1, 2, 3, 9):  # shorter, as long, and longer
        leaves = [leaf_hash(b"%d" % number) for number in range(more)]
        with pytest.raises(RollbackDetected):
            witness.advance(dataclasses.replace(branch, leaves=leaves, entries=rival))
    with pytest.raises(RollbackDetected):
        witness.advance(dataclasses.replace(branch, generation=2, supersedes="another root"))
    with pytest.raises(Unavailable):
        witness.advance(dataclasses.replace(branch, base=branch.base.extended(leaves)))
    assert witness.head(gateway.tenant) == seen


def test_an_older_copy_of_the_witness_blocks_too(gateway):
    task, operator = gateway.client().start("t", 1), gateway.operator()
    (head,) = witness_files(gateway, "head")
    older = head.read_bytes()
    operator.revoke("one")
    operator.revoke("two")
    head.write_bytes(older)
    with pytest.raises(RollbackDetected, match="older copy"):
        task.start_effect("k", ASSESS)
    operator.acknowledge_restore()
    assert operator.continue_restored().continued == ["t"]


def test_no_lease_or_approval_outlives_a_restore_that_lost_the_witness_too(gateway):
    agent, operator = gateway.client(), gateway.operator()
    agent.start("t", 1)
    with denied("approval_required"):
        agent.resume("t").start_effect("pay", PAY)
    (approval,) = gateway.approve("t")
    operator.revoke("someone")  # so that the backup's outbox says nothing of the task
    restore = back_up(gateway)
    gateway.approver().withdraw("t", approval.approval_id)
    leases = {agent.resume("t").lease for _ in range(3)}
    restore()
    witness_files(gateway, "head")[0].unlink()
    operator.acknowledge_restore()
    operator.continue_("t")
    task = agent.resume("t")
    assert task.lease not in leases
    with denied("approval_required"):
        task.start_effect("pay", PAY)


def test_another_tenants_head_counts_as_a_missing_witness(gateway):
    with gateway.in_tenant(f"other-{gateway.tenant}") as other:
        other.client().start("t", 1)
    gateway.client().start("t", 1)
    witness_files(gateway, "head")[0].write_bytes(witness_files(other, "head")[0].read_bytes())
    assert gateway.operator().acknowledge_restore().witness_was_missing


def test_what_a_backup_had_not_yet_sent_is_not_lost(gateway):
    agent, operator = gateway.client(), gateway.operator()
    agent.start("t", 1)
    earlier = back_up(gateway)
    with witness_full(gateway), pytest.raises(Unavailable):
        operator.terminate("t")
    later = back_up(gateway)
    earlier()
    operator.revoke("someone")
    for restore in (later, earlier):
        restore()
        operator.acknowledge_restore()
        assert operator.view("t").status == "terminated"


def test_the_journal_can_be_read_after_the_keys_are_retired_and_the_database_is_lost(own_gateway):
    own_gateway.client().start("t", 1).start_effect("k", ASSESS)
    flush(own_gateway)
    context(own_gateway).keys.rotate()
    key_lifecycle.rewrap(context(own_gateway))
    assert key_lifecycle.retire(context(own_gateway)) == [1]
    with own_gateway.outage("gateway"):
        shutil.rmtree(own_gateway.folder / "data")
    assert [lost.key for lost in own_gateway.operator().acknowledge_restore().lost_effects] == ["k"]
