package gateway.hidden_field_test

import data.gateway.fixtures
import data.gateway.resume

_withheld(groups) := found if {
	document := fixtures.request("resume", {"caller": {"groups": groups}})
	found := resume.withhold with input as document
}

_hidden := {"state.customer.born", "state.customer.cards[*].number"}

test_support_does_not_see_them if _withheld(["staff", "support"]) == _hidden

test_others_do if _withheld(["billing"]) == set()

test_nor_does_a_caller_whose_groups_are_unknown if _withheld(null) == _hidden
