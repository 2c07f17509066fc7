package gateway.on_trial_test

import data.gateway.fixtures

_paying(arguments) := fixtures.request("effect", {"action": fixtures.action("payments.send", arguments)})

test_a_payment_without_a_reference_gets_a_warning_and_no_denial if {
	fixtures.warnings(_paying({"reference": " "}), "reference_missing") != set()
	fixtures.reasons(_paying({}), "reference_missing") == set()
}

test_one_with_a_reference_gets_none if fixtures.warnings(_paying({"reference": "4711"}), "reference_missing") == set()
