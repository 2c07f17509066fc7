package gateway.signed_approvals_test

import data.gateway.fixtures

_marked := {"actions": {"example.*": {"signed_approvals": true}}}

_payment(signed) := object.union(
	fixtures.payment(5, []),
	{"approvals": [object.union(fixtures.approval("ann"), signed)]},
)

_start(signed) := fixtures.verdict_with(fixtures.request("effect", {"action": _payment(signed)}), _marked)

_approve(request) := fixtures.verdict_with(
	fixtures.request("approve", {"caller": fixtures.approver, "request": request}),
	_marked,
)

_remove(caller, request) := fixtures.verdict(object.union(
	object.remove(fixtures.request("remove_passkey", {"caller": caller}), {"request"}),
	{"request": request},
))

test_a_signed_approval_counts_and_the_start_says_how_many_it_needed if {
	expected := {"scopes": {"example:pay"}, "approvals": {"by-ann"}, "signed_approvals": 1}
	_start({"signed": true}) == fixtures.allowed(expected)
}

test_no_other_approval_counts if {
	every signed in [{}, {"signed": false}, {"signed": "true"}] {
		_start(signed) == fixtures.denied({"approval_required"})
	}
}

test_an_approval_must_come_with_a_signature if {
	_approve({"signed": true}) == fixtures.allowed({})
	_approve({"signed": false}) == fixtures.denied({"signature_required"})
	_approve({}) == fixtures.denied({"signature_required"})
}

test_a_flag_that_is_not_a_boolean_denies if {
	slip := {"actions": {"example.*": {"signed_approvals": "yes"}}}
	fixtures.verdict_with(fixtures.request("effect", {}), slip) == fixtures.denied({"policy_data_invalid"})
}

test_only_its_owner_or_an_operator_removes_a_passkey if {
	anns := {"passkey": {"id": "pk_1", "owner": fixtures.identity("ann"), "confirmed": true}}
	_remove(fixtures.approver, anns) == fixtures.allowed({})
	_remove(fixtures.operator, anns) == fixtures.allowed({})
	_remove(fixtures.caller("bob", ["approver"]), anns) == fixtures.denied({"role_missing"})
	_remove(object.union(fixtures.approver, {"on_behalf_of": "bob"}), anns) == fixtures.denied({"role_missing"})
	_remove(fixtures.approver, {}) == fixtures.denied({"role_missing"})
}
