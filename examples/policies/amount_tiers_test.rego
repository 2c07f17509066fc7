package gateway.amount_tiers_test

import data.gateway.fixtures

_required(name, payment) := required if {
	action := fixtures.action(name, payment)
	decision := fixtures.decision_with(fixtures.request("view", {"actions": [action]}), {})
	required := decision.needs[action.digest].approvals_required
}

test_each_currency_has_its_tiers[json.marshal([amount, currency])] if {
	some [amount, currency, approvals] in [
		[1000, "EUR", 1], [1000.01, "EUR", 2], [50000, "EUR", 2], [50001, "EUR", 3],
		[1000, "GBP", 2],
	]
	_required("payments.send", {"amount": amount, "currency": currency}) == approvals
}

test_a_payment_that_cannot_be_placed_is_in_the_top_tier[json.marshal(payment)] if {
	some payment in [
		{"amount": 5, "currency": "XAU"},
		{"amount": "5", "currency": "EUR"},
		{"amount": null, "currency": "EUR"},
		{"amount": -5, "currency": "EUR"},
		{"amount": 5},
		{},
	]
	_required("payments.send", payment) == 3
}

test_other_actions_need_none if _required("claims.assess", {"amount": 1000000}) == 0
