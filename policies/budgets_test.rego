package gateway.budgets_test

import data.gateway.data_check
import data.gateway.fixtures

_terms := {"sum": "amount", "limit": 100, "window_seconds": 60, "per": "agent"}

_budget := object.union(_terms, {"actions": "Example.read*"})

_usage := object.union(_terms, {"used": 99.7, "remaining": 0.3, "more_at": "2027-01-15T08:01:00.000Z"})

_spending(amount) := fixtures.action("example.read", {"amount": amount})

_start(amount) := fixtures.request("effect", {"action": _spending(amount), "budgets": {"b": _usage}})

_with(changes) := {"budgets": {"b": object.union(_budget, changes)}}

_verdict(document, changes) := fixtures.verdict_with(document, _with(changes))

_messages(document, changes) := {reason.message |
	some reason in fixtures.decision_with(document, _with(changes)).reasons
	reason.code == "budget_exceeded"
}

test_what_fits_starts_and_names_its_budget if {
	_verdict(_start(0.3), {}) == fixtures.allowed({"scopes": {"example:read"}, "budgets": {"b": _terms}})
}

test_a_denial_says_what_is_left_and_when_more_comes if {
	left := "b has 0.3 of 100 left for this agent, and this needs 0.31"
	_messages(_start(0.31), {}) == {concat("", [left, "; more comes at 2027-01-15T08:01:00.000Z"])}
}

test_waiting_is_not_offered_for_what_can_never_fit if {
	some message in _messages(_start(101), {})
	endswith(message, "ask for less, or have the limit raised")
}

test_an_amount_that_cannot_be_counted_denies[json.marshal(amount)] if {
	some amount in [-1, "0", null, true, [0]]
	_verdict(_start(amount), {"approvals": 1}) == fixtures.denied({"budget_amount_invalid"})
}

test_missing_usage_denies if {
	_verdict(object.remove(_start(0), {"budgets"}), {}) == fixtures.denied({"input_incomplete"})
}

test_without_sum_it_counts_starts if {
	counting := {"budgets": {"b": object.remove(_budget, {"sum"})}}
	fixtures.verdict_with(_start(0), counting) == fixtures.denied({"budget_exceeded"})
}

test_other_actions_are_not_covered if _verdict(_start(5), {"actions": ["mail.*", "web.*"]}).budgets == {}

test_a_retry_needs_no_room if _verdict(object.union(_start(5), {"effect": {"repeat": true}}), {}).budgets

test_a_replay_goes_by_its_own_limit if _verdict(_start(5), {"limit": 105}).budgets

test_it_can_ask_for_approval_instead if {
	_verdict(_start(5), {"approvals": 1}) == fixtures.denied({"approval_required"})
	approved := object.union(_start(5), {"action": {"approvals": [fixtures.approval("ann")]}})
	_verdict(approved, {"approvals": 1}).approvals == {"by-ann"}
}

test_a_resume_gets_no_scope_of_a_budgeted_action if {
	_verdict(fixtures.request("resume", {"actions": [_spending(0)]}), {}).scopes == set()
}

test_operators_are_told_of_every_budget if {
	_verdict(fixtures.request("list_budgets", {"caller": fixtures.operator}), {}).budgets == {"b": _terms}
}

test_a_slip_denies[json.marshal(slip)] if {
	some slip in [
		{"limit": "100"}, {"limit": -1}, {"window_seconds": 0}, {"per": "user"}, {"summ": "amount"}, {"sum": null},
		{"sum": "amount "}, {"approvals": 0}, {"approvals": 1.5}, {"actions": []}, {"actions": 5}, {"actions": "a b"},
	]
	_verdict(_start(0), slip) == fixtures.denied({"policy_data_invalid"})
}

test_budgets_must_be_an_object if {
	fixtures.verdict_with(_start(0), {"budgets": [_budget]}) == fixtures.denied({"policy_data_invalid"})
}

test_the_check_finds_a_pattern_that_covers_nothing[pattern] if {
	some pattern in {"exampel.*", "example.read["}
	found := data_check.problems with data.actions as fixtures.example_data.actions
		with data.budgets as _with({"actions": pattern}).budgets
	some problem in found
	contains(problem.message, "covers no listed action")
}

test_the_check_passes_a_pattern_that_covers_something if {
	found := data_check.problems with data.actions as fixtures.example_data.actions
		with data.budgets as _with({}).budgets
	every problem in found {
		not contains(problem.message, "budgets")
	}
}

test_approvers_are_told_why if {
	view := fixtures.request("view", {"actions": [_spending(5)], "budgets": {"b": _usage}})
	needs := _verdict(view, {"approvals": 1}).needs["digest-example.read"]
	needs.approvals_required == 1
	needs.why == {"It goes over a budget: b has 0.3 of 100 left for this agent, and this needs 5."}
}
