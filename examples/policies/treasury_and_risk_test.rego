package gateway.treasury_and_risk_test

import data.gateway.fixtures

_unapproved(amount, people) := {reason | some reason in result.reasons; reason.code == "approval_required"} if {
	approvals := [object.union(fixtures.approval(name), {"groups": groups}) | some name, groups in people]
	wire := object.union(fixtures.action("wires.send", {"amount": amount}), {"approvals": approvals})
	entries := {"wires.*": {"approver_groups": ["treasury"]}}
	result := fixtures.decision_with(fixtures.request("effect", {"action": wire}), {"actions": entries})
}

test_treasury_alone_approves_a_modest_wire if _unapproved(10000, {"ann": ["treasury"]}) == set()

test_any_other_needs_risk_too[amount] if {
	some amount in [10001, -5, "5"]
	_unapproved(amount, {"ann": ["treasury", "risk"]}) != set()
	_unapproved(amount, {"ann": ["treasury", "risk"], "bob": ["treasury"]}) == set()
}
