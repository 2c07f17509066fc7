package gateway.personal_limits_test

import data.gateway.fixtures

_refusals(amount, claims) := fixtures.reasons(
	fixtures.request("approve", {
		"caller": object.union(fixtures.approver, {"claims": claims}),
		"action": fixtures.action("payments.send", {"amount": amount}),
	}),
	"over_personal_limit",
)

test_a_limit_may_be_a_number_or_text[limit] if {
	some limit in [500, "500"]
	_refusals(500, {"approval_limit": limit}) == set()
	_refusals(501, {"approval_limit": limit}) != set()
}

test_what_cannot_be_compared_is_refused if {
	_refusals(1, {}) != set()
	_refusals(1, {"approval_limit": "high"}) != set()
	_refusals("1", {"approval_limit": 500}) != set()
	_refusals(-900, {"approval_limit": 500}) != set()
}
