package gateway.break_glass_test

import data.gateway.fixtures

_ann := fixtures.approval("ann")

_bob := fixtures.approval("bob")

_emergency(incident, approvals) := object.union(
	fixtures.action("payments.emergency.reverse", {"amount": 5, "currency": "EUR", "incident": incident}),
	{"approvals": approvals},
)

_refused(action, code) if fixtures.reasons(fixtures.request("effect", {"action": action}), code) != set()

test_two_people_on_call_break_the_glass[code] if {
	some code in {"approval_required", "incident_required"}
	not _refused(_emergency("INC-7", [_ann, _bob]), code)
}

test_anything_less_does_not[name] if {
	some name, approvals in {
		"one": [_ann],
		"one twice": [_ann, _ann],
		"not on call": [_ann, fixtures.approval("dee")],
		"too long ago": [_ann, object.union(_bob, {"given_at": fixtures.now - 901})],
		"revoked": [_ann, object.union(_bob, {"revoked": true})],
	}
	_refused(_emergency("INC-7", approvals), "approval_required")
}

test_the_incident_must_be_named[json.marshal(incident)] if {
	some incident in ["urgent", 7, null]
	_refused(_emergency(incident, [_ann, _bob]), "incident_required")
}

test_approvers_see_that_it_needs_two if {
	action := _emergency("INC-7", [])
	decision := fixtures.decision_with(fixtures.request("view", {"actions": [action]}), {})
	decision.needs[action.digest].approvals_required == 2
}
