"""A halt stops resumes and effects at once, whatever the agent saves or the database forgets."""

import threading

import pytest

from gateway import InvalidValue, NotFound
from gateway.testing import TemporaryGateway
from tests.promises.kit import ASSESS, Api, after_next_decision, back_up, declaring, denied
from tests.promises.remembering import action

LABELS = {"agent": {"type": "support"}, "tags": ["eu"]}


@pytest.fixture
def gateway(remembering):
    return remembering


@pytest.mark.parametrize(
    "terms", [{}, {"actions": "Claims.*"}, {"agent_type": "support"}, {"tag": "EU"}, {"actions": "*", "tag": "eu"}]
)
def test_a_halt_stops_resumes_effects_and_grants_until_it_is_lifted(gateway, terms):
    agent, operator = gateway.client(), gateway.operator()
    agent.start("t", 1, record=declaring(action("claims.read")), **LABELS)
    task = agent.resume("t")
    grants = [task.grant, task.start_effect("running", ASSESS).grant]
    token = agent.request_token("t")
    halt = operator.halt(**terms)
    for stopped in (lambda: agent.resume("t"), lambda: agent.redeem("t", token), task.renew_grant):
        with denied("halted"):
            stopped()
    with denied("halted"):
        task.start_effect("k", ASSESS)
    task.save(2, record={})
    assert [operator.introspect(grant).active for grant in grants] == [False, False]
    assert task.settle_effect("running", "done").status == "done"
    operator.lift_halt(halt.halt_id)
    assert operator.introspect(grants[0]).active
    assert agent.resume("t").start_effect("k", ASSESS).status == "started"


def test_no_save_or_pruning_frees_a_grant_from_a_halt_on_its_action():
    with TemporaryGateway() as gateway:  # here, a resume's grant has a scope
        agent, operator = gateway.client(), gateway.operator()
        first = agent.start("t", 1, record=declaring(action("claims.read"))).checkpoint_id
        task = agent.resume("t")
        grants = [task.grant]
        task.save(2, record=declaring(action("claims.write")))
        gateway.clock.advance(2)
        task.renew_grant()
        grants.append(task.grant)
        task.save(3, record={})
        agent.prune("t", [first])
        for name, active in (("claims.read", [False, True]), ("claims.write", [True, False])):
            halt = operator.halt(actions=name)
            assert [operator.introspect(grant).active for grant in grants] == active
            operator.lift_halt(halt.halt_id)


def test_it_leaves_other_work_alone(gateway):
    agent, operator = gateway.client(), gateway.operator()
    for terms in ({"actions": ["mail.*", "web.*"]}, {"agent_type": "sales"}, {"agent_type": "support", "tag": "us"}):
        operator.halt(**terms)
    with gateway.in_tenant("elsewhere") as other:
        other.operator().halt()
    agent.start("t", 1, **LABELS)
    assert operator.introspect(agent.resume("t").start_effect("k", ASSESS).grant).active


@pytest.mark.parametrize("terms", [{"agent_type": "support"}, {"tag": "eu"}])
@pytest.mark.parametrize("from_the_start", [True, False])
def test_dropping_a_label_is_no_way_out(gateway, terms, from_the_start):
    agent = gateway.client()
    task = agent.start("t", 1, **(LABELS if from_the_start else {}))
    task.save(2, **LABELS)
    task.save(3, agent={"type": "other"}, tags=[])
    gateway.operator().halt(**terms)
    agent.fork("t", "fork")
    agent.delete("t")
    with denied("halted"):
        agent.resume("fork")
    with denied("halted"):
        agent.start("t", 1).start_effect("k", ASSESS)
    gateway.operator().set_labels("fork", agent_type="other", tags=[])
    assert agent.resume("fork").state == 3


def test_nor_is_burying_it_under_others(gateway):
    task = gateway.client().start("t", 1)
    for batch in range(5):
        task.save(1, tags=[f"{batch}-{number}" for number in range(50)])
    task.save(1, tags=["eu"])
    gateway.operator().halt(tag="eu")
    task.save(1, tags=[])
    with denied("halted"):
        task.start_effect("k", ASSESS)


def test_the_sdk_waits_for_a_halt_to_be_lifted(gateway):
    task, operator = gateway.client().start("t", 1), gateway.operator()
    lifting = threading.Timer(0.2, operator.lift_halt, [operator.halt().halt_id])
    lifting.start()
    assert task.start_effect("k", ASSESS, wait=60).status == "started"
    lifting.join()


def test_a_halt_that_races_a_start_stops_it(gateway):
    task = gateway.client().start("t", 1)
    with after_next_decision(gateway, gateway.operator().halt), denied("halted"):
        task.start_effect("k", ASSESS)
    assert gateway.operator().list_effects("t") == []


def test_a_restore_keeps_halts_and_their_lifting(gateway):
    operator = gateway.operator()
    gateway.client().start("t", 1, **LABELS)
    lifted = operator.halt(agent_type="sales")
    restore = back_up(gateway)
    operator.lift_halt(lifted.halt_id)
    standing = operator.halt(tag="eu", note="INC-7 in Ghent")
    restore()
    operator.acknowledge_restore()
    operator.continue_("t")
    assert operator.list_halts() == [standing]
    with denied("halted"):
        gateway.client().resume("t")
    assert not any("INC-7 in" in path.read_text() for path in (gateway.folder / "keys" / "witness").glob("*.json"))


def test_only_operators_place_and_lift_them_and_strangers_learn_nothing(gateway):
    agent, operator = gateway.client(), gateway.operator()
    agent.start("t", 1)
    halt = operator.halt()
    assert operator.halt() == halt
    for call in (agent.halt, agent.list_halts, lambda: gateway.approver().lift_halt(halt.halt_id)):
        with denied("role_missing"):
            call()
    with denied("not_owner"):
        gateway.client("stranger").resume("t")
    with pytest.raises(NotFound):
        operator.lift_halt("ht_none")


def test_terms_that_could_match_nothing_are_refused(gateway):
    for terms in ({"actions": []}, {"actions": ""}, {"actions": "a b"}, {"actions": "{a,b}"}, {"tag": " "}):
        with pytest.raises(InvalidValue):
            gateway.operator().halt(**terms)
    assert Api(gateway, "operator", roles=["operator"]).post("halts", {"action": "mail.*"}).status_code == 422
    assert gateway.operator().list_halts() == []
