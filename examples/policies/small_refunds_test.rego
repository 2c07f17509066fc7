package gateway.small_refunds_test

import data.gateway.fixtures

_refused(name, arguments) if {
	request := fixtures.request("effect", {"action": fixtures.action(name, arguments)})
	fixtures.reasons(request, "currency_forbidden") != set()
}

test_euros_pass if not _refused("refunds.send", {"amount": 5, "currency": "EUR"})

test_another_currency_does_not if _refused("Refunds.send", {"amount": 5, "currency": "KWD"})

test_nor_does_a_missing_one if _refused("refunds.send", {"amount": 5})

test_other_actions_are_left_alone if not _refused("example.read", {})
