package gateway.warnings_test

import data.gateway.fixtures

_trial := {{"code": "trial", "message": "on trial"}}

test_a_warning_is_given_for_its_packages_calls_and_blocks_nothing[operation] if {
	some operation, count_of in {"resume": 1, "view": 2, "effect": 1}
	result := fixtures.decision_with(fixtures.request(operation, {}), {}) with data.gateway.warn as _trial
		with data.gateway.manage.warn as {{"code": "trial", "message": "in manage"}}
	count({warning | some warning in result.warnings; warning.code == "trial"}) == count_of
	not "trial" in {reason.code | some reason in result.reasons}
}

test_an_unlisted_action_can_be_observed if {
	request := fixtures.request("effect", {"action": fixtures.action("example.new", {})})
	fixtures.verdict_with(request, {"unlisted_actions": "observe"}) == fixtures.allowed({})
	result := fixtures.decision_with(request, {"unlisted_actions": "observe"})
	"action_unlisted" in {warning.code | some warning in result.warnings}
	mistaken := fixtures.verdict_with(request, {"unlisted_actions": "allow"})
	mistaken == fixtures.denied({"action_unlisted", "policy_data_invalid"})
}

test_beside_a_rule_that_asks_for_approvals_an_entry_must_say_that_it_is_free[name] if {
	some name, [entry, scopes, warnings] in {
		"silent": [{}, set(), 1],
		"guarded": [{"guarded": true}, set(), 0],
		"free": [{"guarded": false}, {"example:look"}, 0],
	}
	request := fixtures.request("resume", {
		"actions": [fixtures.action("example.look", {})],
		"caller": {"scopes": ["example:look"]},
		"task": {"scopes": ["example:look"]},
	})
	entries := {"example.look": object.union(entry, {"scope": "example:look"})}
	result := fixtures.decision_with(request, {"actions": entries}) with data.gateway.actions.also_required as set()
	result.scopes == scopes
	count([warning | some warning in result.warnings; warning.code == "scope_held_back"]) == warnings
}
