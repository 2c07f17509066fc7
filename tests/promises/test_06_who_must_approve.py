"""Approvers come from the groups that policy names, and are shown what the effect gate would say."""

import shutil

import pytest

from gateway.testing import TemporaryGateway
from tests.compatibility.released import RELEASE
from tests.programs import program
from tests.promises.kit import ASSESS, database, declaring, denied, digest, payment
from tests.tenants import verified_tenant

WIRE = {"name": "wires.send", "arguments": {}}
RULES = {
    "asking": """package gateway.actions
        also_required contains {"digest": action.digest, "approvals": 1} if {
            some action in at_hand
            input.claimed.metadata.risky
        }
        also_required contains {"digest": action.digest, "approvals": 1} if {
            some action in at_hand
            input.caller.subject == "junior"
        }
        also_required contains {"digest": action.digest, "approvals": 1} if {
            some action in input.actions
            action.arguments.before_resuming
        }
        also_required contains {"digest": action.digest, "approvals": 1} if {
            some action in at_hand
            action.arguments.unless_checked
            not input.claimed.metadata.checked
        }""",
    "denying": """package gateway.effect
        deny contains {"code": "needs_bea", "message": "ask Bea"} if {
            input.action.arguments.ask_bea
            not "bea" in {approval.approver.subject | some approval in input.action.approvals}
        }
        deny contains {"code": "approval_required", "message": "ask anybody"} if {
            input.action.arguments.ask_anybody
            input.action.approvals == []
        }
        deny contains {"code": "wrong_key", "message": "use another"} if input.effect.key == "forbidden"
        deny contains {"code": "mfa_required", "message": "sign in again"} if {
            input.action.arguments.sensitive
            not "mfa" in input.caller.amr
        }""",
}


@pytest.fixture(scope="module", params=["default", "released"])
def served(request):
    program("opa")
    with TemporaryGateway() as running:
        if request.param == "released":
            shutil.rmtree(running.folder / "policies")
            shutil.copytree(RELEASE / "init" / "policies", running.folder / "policies")
        for name, rego in RULES.items():
            running.add_policy(name, rego)
        yield running


@pytest.fixture
def team(served):
    with verified_tenant(served) as tenant:
        yield tenant


def pending(gateway):
    [action] = gateway.approver().view("t").pending_actions
    return action


def inbox(gateway):
    return [task.task_id for task in gateway.approver().list_tasks(needs_approval=True)]


@pytest.mark.parametrize(("agent", "metadata"), [("agent", {"risky": True}), ("junior", {})])
@pytest.mark.parametrize("declared", [False, True])
def test_a_rule_on_the_record_or_the_agent_shows_in_the_inbox(team, agent, metadata, declared):
    task = team.client(agent).start("t", 1, metadata=metadata, record=declaring(*[ASSESS] * declared))
    if not declared:
        with denied("approval_required"):
            task.start_effect("k", ASSESS)
    assert (pending(team).status, pending(team).approvals_required, inbox(team)) == ("awaiting_approval", 1, ["t"])
    team.approve("t")
    assert pending(team).status == "ready"
    assert task.start_effect("k", ASSESS).status == "started"


def test_an_action_that_a_rule_would_deny_is_not_shown_as_ready(team):
    action = payment(ask_bea=True)
    task = team.client().start("t", 1, record=declaring(action))
    team.approve("t", by="ann")
    assert (pending(team).status, pending(team).obstacles, inbox(team)) == ("blocked", ["needs_bea"], ["t"])
    team.approver("bea").approve("t", digest(action))
    assert (pending(team).status, pending(team).obstacles) == ("ready", [])

    halt = team.operator().halt(actions=["payments.*"])
    assert pending(team).obstacles == ["halted"]
    team.operator().lift_halt(halt.halt_id)
    assert task.start_effect("k", action).status == "started"


def test_the_gate_is_asked_with_the_agents_token_and_key(team):
    action = payment(sensitive=True)
    task = team.client().start("t", 1)
    with denied("approval_required", "mfa_required", "wrong_key"):
        task.start_effect("forbidden", action)
    assert pending(team).obstacles == ["mfa_required", "wrong_key"]
    with denied("approval_required"):
        team.client(claims={"amr": ["mfa"]}).rejoin("t", task.lease).start_effect("k", action)
    assert pending(team).obstacles == []

    team.operator().handoff("t", "heir")
    assert (pending(team).status, pending(team).obstacles) == ("awaiting_approval", [])


def assess(**arguments):
    return ASSESS | {"arguments": arguments}


def test_a_rule_that_asks_for_approval_by_its_code_shows_in_the_inbox(team):
    task = team.client().start("t", 1)
    with denied("approval_required"):
        task.start_effect("k", assess(ask_anybody=True))
    assert (pending(team).status, pending(team).approvals_required, inbox(team)) == ("awaiting_approval", 1, ["t"])


def test_an_approval_that_only_a_resume_needs_shows_in_the_inbox(team):
    team.client().start("t", 1, record=declaring(assess(before_resuming=True)))
    team.client().start("free", 1, record=declaring(assess(unless_checked=True)), metadata={"checked": True})
    with denied("approval_required"):
        team.client().resume("t")
    assert (pending(team).status, inbox(team)) == ("awaiting_approval", ["t"])
    team.approve("t")
    assert (pending(team).status, team.client().resume("t").state) == ("ready", 1)


def test_a_view_follows_the_token_of_the_last_try_whatever_its_answer(team):
    action, with_mfa = payment(sensitive=True), team.client(claims={"amr": ["mfa"]})
    task = with_mfa.start("t", 1, record=declaring(action))
    team.approve("t")
    with denied("mfa_required"):
        team.client().rejoin("t", task.lease).start_effect("k", action)
    task.start_effect("other", ASSESS)
    assert (pending(team).status, pending(team).obstacles) == ("blocked", ["mfa_required"])


def test_nothing_is_ready_on_a_damaged_checkpoint(quiet_gateway):
    quiet_gateway.client().start("t", 1, record=declaring(ASSESS))
    with database(quiet_gateway) as db:
        mine = "SELECT uid FROM tasks WHERE tenant = ?"
        db.execute(f"DELETE FROM checkpoints WHERE task_uid IN ({mine})", (quiet_gateway.tenant,))
    assert (pending(quiet_gateway).status, pending(quiet_gateway).obstacles) == ("blocked", ["integrity"])


def test_a_retry_is_shown_with_the_approvals_that_it_keeps(own_gateway):
    gateway = own_gateway
    gateway.add_policy_data(actions={"wires.send": {"approvals": 2, "idempotent": True, "once_per_family": True}})
    task = gateway.client().start("t", 1, record=declaring(WIRE))
    gateway.approve("t", by="ann", expires_in=20)
    gateway.approve("t", by="bob")
    task.start_effect("k", WIRE)
    gateway.clock.advance(70)
    with denied("approval_required"):
        task.start_effect("k", WIRE)
    assert (pending(gateway).approvals_valid, pending(gateway).obstacles) == (1, [])
    gateway.approve("t", by="cho")
    assert pending(gateway).status == "ready"
    assert task.start_effect("k", WIRE).status == "started"


def test_each_group_takes_a_different_person(own_gateway):
    gateway = own_gateway
    gateway.add_policy_data(actions={"wires.send": {"approver_groups": ["treasury", "risk"]}})
    task = gateway.client().start("t", 1, record=declaring(WIRE))

    def approves(name, *groups):
        return gateway.client(name, roles=["approver"], groups=groups).approve("t", digest(WIRE))

    approves("ann", "treasury", "risk")
    approves("ann", "risk")
    approves("sam", "sales")
    shown = pending(gateway)
    assert (shown.status, shown.approvals_valid, shown.approvals_required) == ("awaiting_approval", 1, 2)
    assert "It lacks 1 from risk or treasury." in shown.why
    with denied("approval_required"):
        gateway.client().resume("t")
    second = approves("bob", "treasury")
    assert pending(gateway).status == "ready"
    gateway.approver().withdraw("t", second.approval_id)
    with denied("approval_required"):
        task.start_effect("k", WIRE)
    approves("cho", "risk")
    assert task.start_effect("k", WIRE).status == "started"


@pytest.mark.parametrize(("amount", "approvals"), [(0, 1), (10_000, 1), (-1, 2), (-90_000, 2)])
def test_a_negative_amount_is_below_no_tier(gateway, amount, approvals):
    gateway.client().start("t", 1, record=declaring(payment(amount)))
    assert pending(gateway).approvals_required == approvals
