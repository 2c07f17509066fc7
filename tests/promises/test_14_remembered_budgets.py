"""What an agent has spent counts against it, atomically, whatever it rewinds, forks, deletes or starts afresh."""

import random
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import partial

import pytest

from gateway import Client, Denied, EffectUnknown, IntegrityError, NotFound, Unavailable
from gateway.api.app import create_app
from gateway.model.identity import Identity
from gateway.model.transport import Call
from gateway.service.admin.dry_run import inputs_for
from gateway.service.core import meters
from gateway.service.core.records import Charge
from gateway.service.core.tenant import Tenant
from gateway.service.scrub.scrubbing import scrub
from gateway.service.service import Service
from gateway.settings import load_settings
from gateway.testing import TemporaryGateway
from gateway.testing._server import BackgroundServer
from tests.audit.test_commands import exported, rerun
from tests.promises.kit import (
    ASSESS,
    Api,
    at_once,
    back_up,
    context,
    database,
    declaring,
    denied,
    put_back,
    snapshot,
    witness_full,
)
from tests.promises.remembering import DAY, FETCH, REFUNDS, REMEMBERING, SHELL, action, refund
from tests.servers import Postgres


@pytest.fixture
def gateway(remembering):
    return remembering


def used(gateway, name="refunds"):
    (budget,) = gateway.operator().list_budgets(name)
    return {usage.holder: usage.used for usage in budget.usage}


@contextmanager
def changing_refunds(gateway):
    try:
        yield lambda **changes: gateway.add_policy_data(budgets={"refunds": REFUNDS | changes})
    finally:
        gateway.add_policy_data(**REMEMBERING)


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_of_twelve_refunds_racing_across_tasks_and_replicas_exactly_four_start(gateway, store):
    with ExitStack() as running:
        if store == "postgresql":
            url = running.enter_context(Postgres()).new_database()
            gateway = running.enter_context(TemporaryGateway(settings=f'[storage]\ndatabase = "{url}"'))
            gateway.add_policy_data(**REMEMBERING)
        replica = running.enter_context(Service(load_settings(gateway.folder), gateway.clock)).start()
        other = BackgroundServer(create_app(replica))
        running.callback(other.stop)
        agents = [running.enter_context(Client(url, gateway.identity(), retries=0)) for url in (gateway.url, other.url)]
        tasks = [agents[number % 2].start(f"t{number}", 1) for number in range(12)]
        results = at_once([partial(task.start_effect, "k", refund(500)) for task in tasks])
        outcomes = [result.codes if isinstance(result, Denied) else result.status for result in results]
        assert (outcomes.count("started"), outcomes.count({"budget_exceeded"})) == (4, 8)
        assert used(gateway) == {"agent": 2000}
        gateway.verify()


def test_a_denial_says_what_is_left_and_when_more_comes_and_then_it_does(gateway):
    task = gateway.client().start("t", 1)
    task.start_effect("first", refund(1500))
    with pytest.raises(Denied, match=r"500 of 2000 left for this agent, and this needs 501; more comes at 20\d\d-"):
        task.start_effect("second", refund(501))
    with pytest.raises(Denied, match="ask for less"):
        task.start_effect("second", refund(2001))
    gateway.clock.advance(DAY - 60)
    task = gateway.client().resume("t")
    with denied("budget_exceeded"):
        task.start_effect("second", refund(501))
    gateway.clock.advance(60)
    assert task.start_effect("second", refund(2000)).status == "started"


def test_an_amount_that_cannot_be_counted_is_denied(gateway):
    task = gateway.client().start("t", 1)
    for wrong in [*map(refund, (-1, -0.01, "5", None, True, [5], {"value": 5})), action("Refunds.Send")]:
        with denied("budget_amount_invalid"):
            task.start_effect("k", wrong)
    assert task.start_effect("k", refund(0)).status == "started"
    assert used(gateway) == {}


def test_sums_are_exact(gateway):
    task = gateway.client().start("t", 1)
    for number, amount in enumerate([0.1, 0.2, 1999.6, 0.1]):
        task.start_effect(f"k{number}", refund(amount))
    assert used(gateway) == {"agent": 2000}
    with denied("budget_exceeded"):
        task.start_effect("last", refund(1e-30))


def test_nothing_that_happens_to_a_task_gives_budget_back(gateway):
    agent, operator = gateway.client(), gateway.operator()
    task = agent.start("t", 1)
    first = task.checkpoint_id
    task.start_effect("k", refund(2000))
    task.settle_effect("k", "failed")
    agent.rewind("t", first)
    agent.fork("t", "fork")
    tasks = [agent.resume("t"), agent.resume("fork"), agent.start("new", 1), gateway.client("AGENT").start("case", 1)]
    for each in tasks:
        with denied("budget_exceeded"):
            each.start_effect("k2", refund(1))
    operator.handoff("new", "heir")
    agent.delete("t")
    operator.erase("t")
    with denied("budget_exceeded"):
        agent.start("t", 1).start_effect("k", refund(1))
    gateway.client("heir").resume("new").start_effect("k", refund(7))
    assert used(gateway) == {"agent": 2000, "heir": 7}


@pytest.mark.parametrize(
    ("per", "shared_with"),
    [
        ("agent", {"fork", "same agent"}),
        ("person", {"fork", "same person"}),
        ("family", {"fork"}),
        ("tenant", {"fork", "same agent", "same person"}),
    ],
)
def test_each_holder_has_its_own(gateway, per, shared_with):
    agent = gateway.client(on_behalf_of="pat")
    agent.start("t", 1).start_effect("first", action(f"once.{per}"))
    agent.fork("t", "fork")
    others = {
        "fork": agent.resume("fork"),
        "same agent": gateway.client(on_behalf_of="sam").start("a", 1),
        "same person": gateway.client("other", on_behalf_of="pat").start("b", 1),
    }
    results = at_once([partial(task.start_effect, "k", action(f"once.{per}")) for task in others.values()])
    assert {name for name, result in zip(others, results, strict=True) if isinstance(result, Denied)} == shared_with


def test_a_retry_is_not_counted_twice_and_a_new_attempt_is(gateway):
    task = gateway.client().start("t", 1)
    body = {"key": "lost", "action": refund(1000), "lease": task.lease}
    for _ in range(2):
        assert Api(gateway).post("tasks/t/effects", body, key="same").status_code == 201
    task.start_effect("again", refund(250))
    task.settle_effect("again", "failed")
    task.start_effect("again", refund(250))
    for _ in range(2):
        assert task.start_effect("safe", refund(500, "refunds.safe")).status == "started"
    assert used(gateway) == {"agent": 2000}


def test_an_operators_settling_gives_it_back_once_unless_it_was_done_after_all(gateway):
    task, operator = gateway.client().start("t", 1), gateway.operator()
    task.start_effect("kept", refund(300))
    task.start_effect("k", refund(200))
    operator.settle_effect("t", "kept", "done")
    for _ in range(2):
        operator.settle_effect("t", "k", "failed")
        assert used(gateway) == {"agent": 300}
    task.settle_effect("k", "done")
    assert used(gateway) == {"agent": 500}


def test_a_start_that_was_never_answered_spends_nothing(gateway):
    task = gateway.client().start("t", 1)
    task.start_effect("first", refund(5))
    with witness_full(gateway), pytest.raises(Unavailable):
        task.start_effect("k", refund(1995))
    assert used(gateway) == {"agent": 5}
    assert task.start_effect("k", refund(1995)).status == "started"


def test_a_budget_can_ask_for_approval_and_the_start_still_counts(gateway):
    task, credit = gateway.client().start("t", 1), refund(0.75, "credits.give")
    task.start_effect("first", credit)
    with denied("approval_required"):
        task.start_effect("second", credit)
    assert [each.task_id for each in gateway.approver().list_tasks(needs_approval=True)] == ["t"]
    (pending,) = gateway.approver().view("t").pending_actions
    assert pending.why == ["It goes over a budget: credits has 0.25 of 1 left for this agent, and this needs 0.75."]
    gateway.approve("t")
    task.start_effect("second", credit)
    assert used(gateway, "credits") == {"agent": 1.5}


def test_a_resumes_grant_lacks_the_scope_of_a_budgeted_action(gateway):
    gateway.client().start("t", 1, record=declaring(refund(5)))
    assert gateway.client().resume("t").scopes == []


def test_a_restore_resets_nothing_and_returns_nothing_twice(gateway):
    agent, operator = gateway.client(), gateway.operator()
    task = agent.start("t", 1)
    task.start_effect("kept", refund(1000))
    task.start_effect("returned", refund(100))
    restore = back_up(gateway)
    operator.settle_effect("t", "returned", "failed")
    task.start_effect("lost", refund(20))
    agent.start("erased", 1).start_effect("k", refund(3))
    operator.erase("erased")
    for _ in range(2):
        restore()
        operator.acknowledge_restore()
        assert used(gateway) == {"agent": 1023}
    operator.settle_effect("t", "returned", "failed")
    operator.settle_effect("t", "lost", "failed")
    assert used(gateway) == {"agent": 1003}
    assert scrub(context(gateway), gateway.tenant).findings == []


def test_a_start_that_was_given_back_leaves_no_free_retry(gateway):
    agent, operator, safe = gateway.client(), gateway.operator(), refund(2000, "refunds.safe")
    task = agent.start("t", 1)
    task.start_effect("k", safe)
    operator.settle_effect("t", "k", "failed")
    with witness_full(gateway), pytest.raises(Unavailable):
        task.start_effect("k", safe)
    task.start_effect("k", safe)
    assert used(gateway) == {"agent": 2000}

    restore = back_up(gateway)
    operator.settle_effect("t", "k", "failed")
    restore()
    operator.acknowledge_restore()
    operator.continue_("t")
    task = agent.resume("t")
    with pytest.raises(EffectUnknown):
        task.start_effect("k", safe)
    task.settle_effect("k", "failed")
    task.start_effect("k", safe)
    assert used(gateway) == {"agent": 2000}


def test_a_backup_with_starts_that_were_never_witnessed_hides_no_later_charge_or_taint(gateway):
    agent, operator = gateway.client(), gateway.operator()
    task = agent.start("t", 1)
    restore_early = back_up(gateway)
    task.start_effect("first", refund(1))
    with witness_full(gateway):
        for key, undone in (("refund", refund(20)), ("fetch", FETCH)):
            with pytest.raises(Unavailable):
                task.start_effect(key, undone)
        restore_unwitnessed = back_up(gateway)
        restore_early()
    operator.acknowledge_restore()
    operator.continue_("t")
    task = agent.resume("t")
    task.start_effect("second", refund(300))
    task.start_effect("fetched", FETCH)
    for restore in (restore_unwitnessed, back_up(gateway), restore_early):
        restore()
        operator.acknowledge_restore()
        assert (used(gateway), operator.view("t").taints) == ({"agent": 301}, ["untrusted"])


def test_usage_that_is_deleted_refuses_until_it_is_counted_again_from_the_witness(gateway):
    task = gateway.client().start("t", 1)
    task.start_effect("first", refund(1999))
    with database(gateway) as db:
        db.execute("DELETE FROM index_nodes WHERE owner = ?", [f"{gateway.tenant}/budgets"])
    with pytest.raises(IntegrityError):
        task.start_effect("second", refund(2))
    assert [finding.code for finding in scrub(context(gateway), gateway.tenant).findings] == ["tenant_damaged"]
    gateway.operator().acknowledge_restore()
    assert used(gateway) == {"agent": 1999}


def test_putting_the_tenants_row_back_resets_nothing(gateway):
    task = gateway.client().start("t", 1)
    task.start_effect("first", refund(1))
    older = snapshot(gateway, "tenants")
    task.start_effect("second", refund(2))
    put_back(gateway, older)
    gateway.operator().acknowledge_restore()
    assert used(gateway) == {"agent": 3}


def test_a_changed_limit_window_or_pattern_keeps_the_usage(gateway):
    task = gateway.client().start("t", 1)
    task.start_effect("first", refund(1500))
    with changing_refunds(gateway) as change:
        change(limit=1600, window_seconds=2 * DAY, actions=["refunds.*", "credits.*"])
        gateway.clock.advance(DAY + 1)
        task = gateway.client().resume("t")
        with denied("budget_exceeded"):
            task.start_effect("second", refund(101, "credits.give"))
        task.start_effect("second", refund(100, "credits.give"))
        assert used(gateway) == {"agent": 1600}


def test_policy_is_asked_once_for_each_start(gateway, monkeypatch):
    task, engine, asked = gateway.client().start("t", 1), context(gateway).policy, []
    task.start_effect("first", refund(1))
    decide = engine.decide
    monkeypatch.setattr(engine, "decide", lambda document: asked.append(document["budgets"]) or decide(document))
    task.start_effect("second", refund(1))
    task.start_effect("other", ASSESS)
    assert [[usage["used"] for usage in shown.values()] for shown in asked] == [[1], []]


def test_a_dry_run_shows_the_usage(gateway):
    gateway.client().start("t", 1).start_effect("first", refund(7))
    with Service(load_settings(gateway.folder), gateway.clock) as service:  # its OPA is not running
        caller = service.authenticate(gateway.identity())
        (document,) = inputs_for(service.context, caller, "local", "effect", "t", {"action": refund(1)})
    assert document["budgets"]["refunds"]["remaining"] == 1993


def test_an_auditor_gets_each_decision_again_from_the_evidence(gateway, tmp_path):
    task = gateway.client().start("t", 1)
    task.start_effect("first", refund(1999.5))
    task.start_effect("read", FETCH)
    for code, stopped in {"budget_exceeded": refund(1), "tainted": SHELL}.items():
        with denied(code):
            task.start_effect("k", stopped)
    assert rerun(gateway, exported(gateway, tmp_path))[0] == 0


def test_an_agent_counts_under_its_tokens_name_even_where_a_task_knows_it_by_another(gateway):
    service = gateway._running.service
    person = service.authenticate(gateway.identity("pat")).model_copy(update={"client": "bot"})
    pair = Identity(issuer=person.identity.issuer, subject="bot", on_behalf_of="pat")
    bot = person.model_copy(update={"identity": pair, "delegated_by_client": True})
    for name, creator in {"older": person, "newer": bot}.items():
        lease = service.call(Call("save", {"task": name}, {"state": 1}), creator, "local")["lease"]
        start = {"key": "k", "action": refund(5), "lease": lease}
        service.call(Call("start_effect", {"task": name}, start), bot, "local")
    assert used(gateway) == {"bot": 10}


def test_only_operators_and_auditors_list_usage(gateway):
    with denied("role_missing"):
        gateway.client().list_budgets()
    assert len(gateway.client("eve", roles=["auditor"]).list_budgets()) == len(REMEMBERING["budgets"])
    with pytest.raises(NotFound):
        gateway.operator().list_budgets("refund")


@pytest.fixture
def tenant(gateway):
    gateway.client().start("t", 1)
    with context(gateway).storage.database.read() as tx:
        yield Tenant.open(context(gateway), tx, gateway.tenant, lock=False)


def test_a_meter_never_counts_less_than_a_full_list_nor_keeps_it_much_longer(tenant):
    chance, now, starts = random.Random(1), 0.0, []
    for _ in range(600):
        now += chance.expovariate(chance.choice([0.1, 5]))
        starts.append((now, chance.randrange(1, 100)))
        meters.apply(tenant, Charge(meter=["m"], holder="", at=now, window=640, amount=str(starts[-1][1])))
        slices = meters.slices(tenant, ["m"], now - 640)
        least, most = (sum(amount for at, amount in starts if at > now - window) for window in (640, 661))
        assert least <= sum((each.amount for each in slices), Fraction()) <= most
        assert len(slices) <= meters.MOST_SLICES


def test_meters_whose_windows_have_passed_make_way(tenant):
    for number in range(2000):
        meters.apply(tenant, Charge(meter=[str(number)], holder="", at=number, window=10, amount="1"))
    assert len(meters.every(tenant)) == 10
