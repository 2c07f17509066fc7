import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

from gateway.service.retention import applying as retention
from tests.promises.kit import ASSESS, context, database, declaring, denied, payment, refused
from tests.service.kit import cli, cli_json, retain, saved, states

ONE = {"keep_last": 1, "keep_hourly": 0}


def chunk_bytes(gateway):
    query = "SELECT sum(length(data)) FROM chunks JOIN families USING (family) WHERE tenant = ?"
    with database(gateway) as connection:
        return connection.execute(query, [gateway.tenant]).fetchone()[0]


def test_nothing_is_removed_until_there_is_a_rule(gateway):
    agent = gateway.client()
    saved(agent, "t", 7).complete()
    assert retain(gateway) == []
    assert retain(gateway, {"tenant": "another"}) == []
    assert states(agent, "t") == [1, 2, 3, 4, 5, 6, 7]


def test_a_dry_run_changes_nothing_and_names_what_the_real_run_removes(gateway):
    agent = gateway.client()
    saved(agent, "t", 8, milestone=True)
    saved(agent, "done", 2).complete()
    before = gateway.events()
    planned = retain(gateway, {"keep_hourly": 0}, dry_run=True)
    assert gateway.events() == before
    assert [(each.action, each.task, len(each.checkpoints)) for each in planned] == [
        ("delete", "done", 2),
        ("prune", "t", 2),
    ]
    assert retain(gateway, {"keep_hourly": 0}) == planned
    logged = [(event["type"], event["actor"]["subject"], event["reasons"]) for event in gateway.events()[len(before) :]]
    assert logged == [("delete", "gateway", ["retention"]), ("prune", "gateway", ["retention"])]
    assert states(agent, "t") == [1, 4, 5, 6, 7, 8]
    assert [task.task_id for task in agent.list_tasks()] == ["t"]
    assert retain(gateway, {"keep_hourly": 0}) == []


def test_chunks_are_freed_unless_a_fork_shares_them(gateway):
    agent, shared = gateway.client(), secrets.token_hex(20_000)
    task = agent.start("t", shared)
    agent.fork("t", "copy")
    task.save(secrets.token_hex(20_000))
    task.save("small")
    before = chunk_bytes(gateway)
    retain(gateway, ONE)
    assert 20_000 < before - chunk_bytes(gateway) < 30_000
    assert agent.resume("copy").state == shared


def test_the_head_stays_after_a_rewind_and_abandoned_checkpoints_are_counted_apart(gateway):
    agent, operator = gateway.client(), gateway.operator()
    saved(agent, "t", 5)
    second = next(each.checkpoint_id for each in agent.history("t") if each.seq == 2)
    agent.rewind("t", second)
    retain(gateway, ONE)
    assert states(agent, "t") == [2, 5]
    task = agent.resume("t")
    task.save(6)
    task.save(7)
    operator.rewind("t", next(each.checkpoint_id for each in agent.history("t") if each.seq == 6))
    retain(gateway, ONE)
    assert states(operator, "t", abandoned=True) == [6, 7]


def test_each_namespace_keeps_its_head_and_a_kept_checkpoint_keeps_all_that_it_needs(gateway):
    agent = gateway.client()
    task = agent.start("t", 1, label="a")
    task.attach({"write": "kept"}, label="a")
    task.save(2, label="unneeded")
    task.save(3, label="b", needs=["a"])
    task.save(4, label="c", needs=["b"])
    task.save(5, namespace="side", label="b")
    task.save(6, namespace="side")
    retain(gateway, ONE)
    assert states(agent, "t") == [1, 3, 4, 6]
    assert agent.inspect("t", label="a").attachments == {"write": "kept"}


def test_the_checkpoint_that_a_holder_resumed_stays_until_its_lease_ends(gateway):
    agent = gateway.client()
    saved(agent, "t", 2)
    task = agent.resume("t")
    task.save(3)
    task.save(4)
    retain(gateway, ONE)
    assert states(agent, "t") == [2, 4]
    agent.resume("t")
    retain(gateway, ONE)
    assert states(agent, "t") == [4]


def test_a_pending_approval_keeps_what_its_approver_saw_and_still_works(gateway):
    agent = gateway.client()
    task = saved(agent, "t", 2, record=declaring(payment()))
    gateway.approve("t")
    task.save(3)
    task.save(4)
    retain(gateway, ONE)
    assert states(gateway.operator(), "t") == [2, 4]
    assert agent.resume("t").start_effect("pay", payment()).status == "started"


def test_a_completed_task_waits_for_its_effects_to_be_settled_and_leaves_its_ledger(gateway):
    agent = gateway.client()
    task = agent.start("t", 1)
    task.start_effect("once", ASSESS)
    task.complete()
    assert retain(gateway, {}) == []
    gateway.operator().settle_effect("t", "once", "done", "assessed")
    assert [outcome.action for outcome in retain(gateway, {})] == ["delete"]
    assert agent.start("t", 1).start_effect("once", ASSESS).result == "assessed"


def test_a_tag_adds_a_rule_and_neither_adding_nor_removing_one_shortens_anything(gateway):
    agent = gateway.client()
    rules = [
        ONE | {"keep_last": 2},
        ONE | {"tag": "scratch"},
        ONE | {"tag": "regulated", "keep_last": 3, "keep_completed_days": 30},
    ]
    saved(agent, "scratch", 5, tags=["scratch"])
    task = saved(agent, "regulated", 4, tags=["regulated"])
    task.save(5, tags=["scratch"])
    retain(gateway, *rules)
    task.complete()
    assert retain(gateway, *rules) == []
    assert (states(agent, "scratch"), states(agent, "regulated")) == ([4, 5], [3, 4, 5])


def test_only_an_operator_places_or_lifts_a_hold_and_it_stops_every_removal(gateway):
    agent, operator = gateway.client(), gateway.operator()
    task = agent.start("t", 1)
    first = task.checkpoint_id
    agent.fork("t", "copy")
    with denied("role_missing"):
        agent.set_retention("t", legal_hold=True)
    assert operator.set_retention("t", legal_hold=True, note="case 12").legal_hold
    task.save(2, tags=[])
    task.complete()
    with denied("role_missing"):
        agent.set_retention("t", legal_hold=False)
    assert retain(gateway, ONE) == []
    for removal in (
        lambda: agent.prune("t", [first]),
        lambda: agent.delete("t"),
        lambda: operator.delete("t"),
        lambda: operator.erase("t"),
        lambda: operator.erase("copy"),
    ):
        with refused("legal_hold"):
            removal()
    assert (states(agent, "t"), states(agent, "copy")) == ([1, 2], [1])
    operator.set_retention("t", legal_hold=False)
    operator.erase("t")
    changes = [event["reasons"] for event in gateway.events() if event["type"] == "steer" and "reasons" in event]
    assert changes == [["hold_placed"], ["hold_lifted"]]


def test_rules_pass_over_an_archived_task_which_its_owner_may_still_delete(gateway):
    agent, operator = gateway.client(), ["--url", gateway.url, "--token", gateway.identity("o", roles=["operator"])]
    saved(agent, "t", 2).complete()
    assert "not on legal hold, and archived" in cli("retention", "archive", "t", *operator).output
    assert retain(gateway, ONE) == []
    cli("retention", "hold", "t", *operator)
    assert agent.view("t").legal_hold
    cli("retention", "hold", "t", "--lift", *operator)
    agent.delete("t")


def test_a_hold_placed_between_the_plan_and_its_commit_wins(gateway, monkeypatch):
    agent, operator = gateway.client(), gateway.operator()
    saved(agent, "t", 2).complete()
    remove = retention.removal.remove

    def held_meanwhile(*arguments, **event):
        remove(*arguments, **event)
        operator.set_retention("t", legal_hold=True)

    monkeypatch.setattr(retention.removal, "remove", held_meanwhile)
    assert retain(gateway, {}) == []
    assert states(agent, "t") == [1, 2]


def test_a_damaged_task_is_reported_and_left_alone_while_the_others_are_pruned(own_gateway):
    agent = own_gateway.client()
    broken = saved(agent, "a", 3)
    saved(agent, "b", 3)
    with database(own_gateway) as connection:
        connection.execute("UPDATE checkpoints SET signature = zeroblob(64) WHERE id = ?", [broken.checkpoint_id])
    (own_gateway.folder / "gateway.toml").write_text("[[retention.rules]]\nkeep_last = 1\nkeep_hourly = 0\n")
    assert (
        "Would remove 2 checkpoints"
        in cli("retention", "run", "--dry-run", "--config", own_gateway.folder, code=1).output
    )
    outcomes = cli_json(own_gateway.folder, "retention", "run", code=1)["outcomes"]
    assert [(outcome["action"], outcome["task"]) for outcome in outcomes] == [("failed", "a"), ("prune", "b")]
    assert len(list(agent.history("a"))) == 3


def test_a_task_is_deleted_only_once_its_days_have_passed_and_pruning_does_not_restart_them(own_gateway):
    saved(own_gateway.client(), "t", 3).complete()
    for days, actions in ((20, ["prune"]), (9, []), (2, ["delete"])):
        own_gateway.clock.advance(days=days)
        assert [outcome.action for outcome in retain(own_gateway, ONE | {"keep_completed_days": 30})] == actions


def test_two_runs_at_once_are_safe_beside_saves_and_resumes(gateway):
    agent, finished = gateway.client(), threading.Event()
    texts = [secrets.token_hex(3000) for _ in range(3)]  # they recur, so a save meets chunks that are being swept
    task = agent.start("t", {"step": 0, "text": texts[0]})
    retain(gateway, ONE)

    def keep_pruning():
        outcomes = []
        while not finished.wait(0.01):
            outcomes += retention.apply_rules(context(gateway), tenant=gateway.tenant)
        return outcomes

    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(keep_pruning) for _ in range(2)]
        try:
            for step in range(1, 30):
                task.save(state := {"step": step, "text": texts[step % 3]})
                task = agent.resume("t") if step % 4 == 0 else task
                assert agent.inspect("t").state == state
        finally:
            finished.set()
    outcomes = [outcome for run in runs for outcome in run.result()]
    dropped = [checkpoint for outcome in outcomes for checkpoint in outcome.checkpoints]
    assert not [outcome for outcome in outcomes if outcome.error]
    assert 0 < len(dropped) == len(set(dropped))
