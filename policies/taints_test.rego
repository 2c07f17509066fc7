package gateway.taints_test

import data.gateway.data_check
import data.gateway.fixtures

_start(taints) := fixtures.request("effect", {"task": {"taints": taints}})

_verdict(document, entry) := fixtures.verdict_with(document, {"actions": {"example.read*": entry}})

_forbidden := {"when_tainted": {"untrusted": {"deny": true}}}

_reviewed := {"when_tainted": {"untrusted": {"approvals": 1}}}

_approved_with(taints) := object.union(
	_start(["other", "untrusted"]),
	{"action": {"approvals": [object.union(fixtures.approval("ann"), {"taints": taints})]}},
)

test_a_start_names_its_taints if {
	_verdict(_start([]), {"taints": ["a", "b"]}) == fixtures.allowed({"scopes": {"example:read"}, "taints": {"a", "b"}})
}

test_a_taint_denies if _verdict(_start(["untrusted"]), _forbidden) == fixtures.denied({"tainted"})

test_another_does_not if _verdict(_start(["other"]), _forbidden).scopes

test_missing_taints_deny if {
	_verdict(fixtures.request("effect", {}), _forbidden) == fixtures.denied({"input_incomplete"})
}

test_an_effects_own_taint_does_not_stop_its_retry if {
	_verdict(object.union(_start(["untrusted"]), {"effect": {"own_taints": ["untrusted"]}}), _forbidden).scopes
}

test_an_approval_counts_only_if_it_came_after_the_taint if {
	_verdict(_approved_with(["other"]), _reviewed) == fixtures.denied({"approval_required"})
	_verdict(_approved_with(["untrusted"]), _reviewed).approvals == {"by-ann"}
}

test_a_resume_gets_no_scope_of_such_an_action[json.marshal(entry)] if {
	some entry in [{"taints": ["a"]}, _forbidden]
	_verdict(fixtures.request("resume", {"actions": [fixtures.reading]}), entry).scopes == set()
}

test_a_slip_denies[json.marshal(entry)] if {
	some entry in [
		{"taints": "a"}, {"taints": [1]}, {"taints": ["a b"]}, {"when_tainted": ["a"]},
		{"when_tainted": {"a": {}}}, {"when_tainted": {"a": {"aprovals": 1}}}, {"when_tainted": {"a": {"deny": "yes"}}},
	]
	_verdict(_start([]), entry) == fixtures.denied({"policy_data_invalid"})
}

test_the_check_finds_a_taint_that_nothing_sets if {
	found := data_check.problems with data.actions as {"a": _forbidden, "b": {"taints": ["untrustd"]}}
	some problem in found
	contains(problem.message, "which no action's taints has")
}
