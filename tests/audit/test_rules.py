"""Logs that the gateway really signed. Each broken one must fail at its last event, and for its own reason."""

import pytest

from gateway.audit import rules
from gateway.audit.table import Table
from gateway.audit.verifier import verify
from tests.audit.simulator import AGENT, APPROVER, GATEWAY, KEYS, Log, failure, story

PAIRS = [
    ("inspect", "read", {}),
    ("history", "read", {}),
    ("diff", "read", {}),
    ("effect_result", "read", {}),
    ("renew_grant", "grant", {}),
    ("approve", "approval", {"approvals": ["a2"]}),
    ("withdraw", "withdrawal", {}),
    ("reject", "rejection", {}),
    ("effect", "effect_start", {"effect": "e2"}),
    ("pause", "steer", {"operation": "pause"}),
    ("delete", "delete", {}),
    ("revoke", "revocation", {}),
    ("reinstate", "reinstatement", {}),
    ("publish", "publish", {}),
]


@pytest.fixture
def log():
    return Log().create("t1").create("t2")


def assert_passes(log):
    assert verify(log.lines(), KEYS).events == len(log.entries)


def assert_fails(log, code, why):
    error = failure(log.lines())
    assert (error.code, error.record) == (code, len(log.entries) - 1)
    assert why in error.why


@pytest.mark.parametrize(("operation", "type", "members"), PAIRS, ids=[pair[0] for pair in PAIRS])
class TestDecisions:
    def test_gated_an_allow_is_good_once(self, log, operation, type, members):
        decision = log.allow(operation)
        log.save("t2", "c2")
        log.add(type, decision=decision, **members)
        assert_passes(log)
        log.add(type, decision=decision, **members)
        assert_fails(log, "decision", "already used")

    @pytest.mark.parametrize(
        ("decide", "why"),
        [
            (lambda log, operation: None, "cites no decision"),
            (lambda log, operation: "ev_99", "not a recent, earlier allow"),
            (lambda log, operation: log.deny(operation), "not a recent, earlier allow"),
            (lambda log, operation: log.allow(operation, actor=APPROVER), "another actor"),
            (lambda log, operation: log.allow(operation, "t2"), "another task"),
            (lambda log, operation: log.allow("list"), "another operation"),
        ],
    )
    def test_gated_by_its_own_allow(self, log, operation, type, members, decide, why):
        log.add(type, decision=decide(log, operation), **members)
        assert_fails(log, "decision", why)


def test_gated_the_person_acted_for_is_part_of_the_actor(log):
    log.add("read", decision=log.allow("inspect", actor=AGENT.model_copy(update={"on_behalf_of": "customer-1"})))
    assert_fails(log, "decision", "another actor")


def test_gated_a_decision_cannot_be_renewed_under_its_id(log):
    log.allow("inspect", id="ev_0")
    assert_fails(log, "decision", "same id")


def test_gated_an_old_allow_cannot_be_cited(log, monkeypatch):
    monkeypatch.setattr(rules, "DECISION_WINDOW", 2)
    oldest, older, _ = (log.allow("inspect") for _ in range(3))
    log.add("read", decision=older)
    log.add("read", decision=oldest)
    assert_fails(log, "decision", "not a recent")


@pytest.mark.parametrize("type", ["prune", "erase", "export", "attach"])
def test_an_optional_decision_is_checked_when_cited(log, type):
    log.add(type)
    log.decided(type, type)
    log.add(type, decision=log.deny(type))
    assert_fails(log, "decision", "not a recent, earlier allow")


@pytest.mark.parametrize(("type", "operation"), [("read", "inspect"), ("grant", None), ("steer", "fork")])
def test_gated_the_gateway_acts_alone_only_where_no_state_moves(log, type, operation):
    for alone in ("steer", "revocation", "prune"):
        log.add(alone, actor=GATEWAY, operation="pause")
    log.add(type, actor=GATEWAY, operation=operation)
    assert_fails(log, "decision", "cites no decision")


def test_gated_a_forks_decision_opens_one_task(log):
    decision = log.allow("fork")
    log.add("steer", "t3", operation="fork", decision=decision, epoch=1)
    log.save("t3", decision=decision)
    log.resume(uid="t3")
    log.add("steer", "t4", operation="fork", decision=decision)
    assert_fails(log, "decision", "already used")


def test_gated_a_fork_does_not_land_in_an_existing_task(log):
    log.add("steer", "t2", operation="fork", decision=log.allow("fork"))
    assert_fails(log, "decision", "another task")


@pytest.mark.parametrize(
    ("redeem", "code", "why"),
    [
        (lambda log: log.redeem(decision=None), "decision", "cites no decision"),
        (lambda log: log.redeem(decision="ev_4"), "decision", "another operation"),
        (lambda log: log.redeem(decision=log.allow("resume", token="k2", checkpoint="c1")), "decision", "or token"),
        (lambda log: log.redeem(decision=log.allow("resume", token="k1", checkpoint="c2")), "decision", "or token"),
        (lambda log: log.redeem("k2"), "token", "no earlier allow"),
        (lambda log: (log.deny("request_token", token="k2"), log.redeem("k2")), "token", "no earlier allow"),
        (lambda log: log.redeem(actor=APPROVER), "token", "issued for another"),
        (lambda log: log.redeem(uid="t2"), "token", "issued for another"),
        (lambda log: (log.save(checkpoint="c2"), log.redeem(checkpoint="c2")), "token", "issued for another"),
        (lambda log: log.redeem(epoch=None), "event", "lacks epoch"),
    ],
)
def test_provable_a_release_follows_both_of_its_allows(log, redeem, code, why):
    log.request()
    redeem(log)
    assert_fails(log, code, why)


def test_provable_a_release_is_of_a_checkpoint_saved_in_that_task(log):
    log.save("t2", "c2")
    log.request(checkpoint="c2")
    log.redeem(checkpoint="c2")
    assert_fails(log, "checkpoint", "not saved earlier")


@pytest.mark.parametrize(
    ("again", "why"),
    [
        (lambda log: log.redeem(epoch=3), "spent twice"),
        (lambda log: log.redeem(epoch=3, repeat=True), "no release at this epoch"),
        (lambda log: log.redeem(actor=APPROVER, repeat=True), "issued for another"),
        (lambda log: log.resume("k2", repeat=True), "no release at this epoch"),
        (lambda log: log.request(), "issued before"),
    ],
)
def test_once_a_token_releases_once_but_for_a_retry(log, again, why):
    log.resume()
    log.redeem(repeat=True)
    again(log)
    assert_fails(log, "token", why)


def test_one_holder_each_release_raises_the_epoch(log):
    log.request("k2")
    log.add("refusal", outcome="refused", reasons=["fenced"], epoch=9)
    log.resume("k1")
    log.resume("k3", "t2")
    log.redeem("k2")
    assert_fails(log, "epoch", "not above")


@pytest.mark.parametrize(
    "end",
    [
        lambda log: log.start("e0", approvals=["a1"]),
        lambda log: log.save(checkpoint="c2", approvals=["a1"]),
        lambda log: log.decided("withdraw", "withdrawal", approvals=["a1"]),
        lambda log: log.decided("reject", "rejection", approvals=["a1"]),
        lambda log: log.decided("rewind", "steer", approvals=["a1"]),
        lambda log: log.restore(),
    ],
)
@pytest.mark.parametrize("use", [Log.start, Log.resume])
def test_approved_by_others_an_ended_approval_is_no_use(log, end, use):
    log.approve()
    log.resume("k0", approvals=["a1"])
    end(log)
    use(log, approvals=["a1"], epoch=3)
    assert_fails(log, "approval", "ended")


@pytest.mark.parametrize(
    ("use", "why"),
    [
        (lambda log: log.approve(), "given before"),
        (lambda log: log.start(approvals=["a2"]), "never given"),
        (lambda log: log.start(approvals=["a1", "a1"]), "already spent"),
        (lambda log: log.start(uid="t2", approvals=["a1"]), "another task's"),
        (lambda log: log.resume(uid="t2", approvals=["a1"]), "another task's"),
        (lambda log: (log.start(), log.start(repeat=True, approvals=["a1"])), "repeated start"),
        (lambda log: [log.decided("reject", "rejection", approvals=["a1"]) for _ in range(2)], "already spent"),
    ],
)
def test_approved_by_others_an_approval_serves_one_task_once(log, use, why):
    log.approve()
    use(log)
    assert_fails(log, "approval", why)


@pytest.mark.parametrize("outcome", [None, "done"])
@pytest.mark.parametrize("uid", ["t1", "t2"])
def test_not_repeated_an_effect_starts_again_only_after_failing(log, outcome, uid):
    log.start()
    log.start(repeat=True)
    log.settle("failed")
    log.start()
    if outcome:
        log.settle(outcome)
    log.start(uid=uid)
    assert_fails(log, "effect", "without having failed")


@pytest.mark.parametrize("step", [lambda log: log.start(repeat=True), lambda log: log.settle("failed")])
def test_not_repeated_an_effect_is_recorded_before_anything_else_happens_to_it(log, step):
    step(log)
    assert_fails(log, "effect", "never started")


@pytest.mark.parametrize(("version", "why"), [(2, "put back"), (4, "missing"), (None, "missing")])
def test_no_silent_rollback_of_one_task(log, version, why):
    log.save(checkpoint="c2", task_version=version)
    assert_fails(log, "task_version", why)


def test_no_silent_rollback_a_restore_ends_tokens(log):
    log.approve()
    log.request()
    log.restore()
    log.add("steer", actor=GATEWAY, operation="pause", approvals=["a1"])
    log.resume("k2")
    log.redeem(epoch=3)
    assert_fails(log, "token", "before a restore")


@pytest.mark.parametrize(
    ("members", "why"),
    [
        ({"outcome": "deny"}, "lacks reasons"),
        ({"outcome": "ok"}, "neither allow nor deny"),
        ({"policy": None}, "lacks policy"),
        ({"epoch": 2**63}, "out of range"),
    ],
)
def test_an_event_says_what_its_type_must(members, why):
    log = story()
    log.allow("inspect", **members)
    assert_fails(log, "event", why)


def test_a_table_remembers_what_a_dict_would():
    table, twin = Table("q?"), {}
    for step in range(40_000):
        key, row = f"id{step * step % 30_011}", (step, step % 3 == 0)
        assert table.get(key) == twin.get(key)
        table.put(key, *row)
        twin[key] = row
    assert all(table.get(key) == row for key, row in twin.items())


def undo(log, uid="t1", **members):
    return log.add("undo", uid, actor=GATEWAY, **members)


def test_an_undone_start_gives_back_its_own_approvals_and_may_start_again(log):
    log.approve()
    log.approve("a2")
    log.start(approvals=["a1"])
    log.start("e2", approvals=["a2"])
    undo(log, effect="e1", approvals=["a1"])
    log.start(approvals=["a1"])
    assert_passes(log)
    undo(log, effect="e1", approvals=["a2"])
    assert_fails(log, "approval", "did not spend")


def test_an_undo_cannot_give_back_a_withdrawn_approval(log):
    log.approve()
    log.decided("withdraw", "withdrawal", "t1", APPROVER, approvals=["a1"])
    undo(log, approvals=["a1"])
    assert_fails(log, "approval", "did not spend")


def test_an_effect_that_is_done_cannot_be_undone(log):
    log.start()
    log.settle("done")
    undo(log, effect="e1")
    assert_fails(log, "effect", "not under way")


def test_an_undone_release_frees_its_token_once(log):
    log.resume()
    undo(log, token="k1")
    log.redeem(epoch=3)
    undo(log, token="k1")
    assert_passes(log)
    undo(log, token="k1")
    assert_fails(log, "token", "was not made")


@pytest.mark.parametrize("type", ["undo", "effect_lost", "upgrade"])
def test_only_the_gateway_undoes_recovers_and_upgrades(log, type):
    log.start()
    log.add(type, effect="e1")
    assert_fails(log, "decision", "only the gateway")


def test_a_lost_effect_does_not_start_until_it_has_failed(log):
    log.add("effect_lost", actor=GATEWAY, effect="e1")
    log.settle("failed")
    log.start()
    log.add("effect_lost", actor=GATEWAY, effect="e2")
    assert_passes(log)
    log.start("e2")
    assert_fails(log, "effect", "without having failed")


def test_a_result_that_is_read_is_the_one_recorded(log):
    log.start()
    log.add("effect_outcome", effect="e1", outcome="done", result="r1")
    log.decided("effect_result", "read", effect="e1", result="r1")
    assert_passes(log)
    log.decided("effect_result", "read", effect="e1", result="r2")
    assert_fails(log, "content", "another result")


def test_attachments_that_are_released_are_those_last_recorded(log):
    one, two = ([{"to": "label", "digest": digest}] for digest in ("d1", "d2"))
    log.add("attach", attachments=one)
    log.add("attach", attachments=two)
    log.add("attach", "t2", attachments=one)
    log.resume(attachments=two)
    assert_passes(log)
    log.decided("inspect", "read", attachments=one)
    assert_fails(log, "content", "other attachments")


ONE_PASSWORD = {"password": 1}


class TestEscrow:
    @pytest.fixture
    def log(self, log):
        log.save(checkpoint="c2", escrow_kept=ONE_PASSWORD)
        log.resume("k0", escrow_released=ONE_PASSWORD)
        assert_passes(log)
        return log

    @pytest.mark.parametrize("operation", ["complete", "terminate", "handoff", "delete", "restore"])
    def test_no_release_follows_its_destruction(self, log, operation):
        if operation == "restore":
            log.restore()
        else:
            log.decided(operation, "delete" if operation == "delete" else "steer")
        log.resume(epoch=3, escrow_released=ONE_PASSWORD)
        assert_fails(log, "escrow", "destroyed")

    def test_another_actor_gets_none(self, log):
        log.request(actor=APPROVER)
        log.redeem(actor=APPROVER, epoch=3, escrow_released=ONE_PASSWORD)
        assert_fails(log, "escrow", "did not send")

    def test_another_task_gets_none(self, log):
        log.resume(uid="t2", escrow_released=ONE_PASSWORD)
        assert_fails(log, "escrow", "did not send")

    def test_a_look_gets_none(self, log):
        log.decided("inspect", "read", escrow_released=ONE_PASSWORD)
        assert_fails(log, "escrow", "only a resume")
