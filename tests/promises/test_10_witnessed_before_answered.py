"""A change that spends or withdraws authority is witnessed before it is answered."""

import pytest

from tests.promises.kit import ASSESS, context, database, declaring, digest, payment

PAY = payment()


def unwitnessed_events(gateway):
    with database(gateway) as db:
        (stored,) = db.execute("SELECT count(*) FROM events WHERE tenant = ?", [gateway.tenant]).fetchone()
    return stored - context(gateway).witness.head(gateway.tenant).frontier.size


def changes(gateway):
    agent, approver, operator = gateway.client(), gateway.approver(), gateway.operator()
    agent.start("drifted", 1, record={"resources": [{"uri": "crm://7", "version": "1"}]})
    task = agent.start("t", 1, record=declaring(PAY))
    first = task.checkpoint_id
    (approval,) = gateway.approve("t")
    task.start_effect("lost", ASSESS)
    revocation = operator.revoke("rogue")
    halt = operator.halt(tag="other")
    task.save(2)
    return {
        "resume": lambda: agent.resume("t"),
        "acknowledge": lambda: agent.request_token("drifted", acknowledge=["crm://7"]),
        "start_effect": lambda: task.start_effect("pay", PAY),
        "settle_effect": lambda: operator.settle_effect("t", "lost", "done"),
        "approve": lambda: gateway.approver("second").approve("t", digest(PAY)),
        "withdraw": lambda: approver.withdraw("t", approval.approval_id),
        "reject": lambda: approver.reject("t", digest(PAY)),
        "pause": lambda: operator.pause("t"),
        "continue": lambda: operator.continue_("t"),
        "terminate": lambda: operator.terminate("t"),
        "complete": lambda: agent.complete("t"),
        "rewind": lambda: operator.rewind("t", first),
        "fork": lambda: agent.fork("t", "copy"),
        "handoff": lambda: operator.handoff("t", "heir"),
        "set_scopes": lambda: operator.set_scopes("t", []),
        "set_retention": lambda: operator.set_retention("t", legal_hold=True),
        "prune": lambda: agent.prune("t", [first]),
        "delete": lambda: agent.delete("t"),
        "erase": lambda: operator.erase("t"),
        "revoke": lambda: operator.revoke("agent"),
        "reinstate": lambda: operator.reinstate(revocation.revocation_id),
        "halt": operator.halt,
        "lift_halt": lambda: operator.lift_halt(halt.halt_id),
        "set_labels": lambda: operator.set_labels("t", tags=["eu"]),
        "publish": lambda: operator.publish({"crm://7": "2"}),
    }


NAMES = (
    "resume acknowledge start_effect settle_effect approve withdraw reject pause continue terminate complete rewind "
    "fork handoff set_scopes set_retention prune delete erase revoke reinstate halt lift_halt set_labels publish"
)


@pytest.mark.parametrize("name", NAMES.split())
def test_a_change_of_authority_is_witnessed_before_it_is_answered(quiet_gateway, name):
    gateway = quiet_gateway
    change = changes(gateway)[name]
    assert unwitnessed_events(gateway) == 1
    change()
    assert unwitnessed_events(gateway) == 0
