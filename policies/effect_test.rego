package gateway.effect_test

import data.gateway.fixtures

_start(changes) := fixtures.verdict(fixtures.request("effect", changes))

_start_with(entry, changes) := fixtures.verdict_with(
	fixtures.request("effect", changes),
	{"actions": {"example.read*": entry}},
)

test_a_free_action_gets_its_scope_alone if _start({}) == fixtures.allowed({"scopes": {"example:read"}})

test_a_guarded_action_gets_its_scope_once_approved if {
	_start({"action": fixtures.payment(5, [])}) == fixtures.denied({"approval_required"})
	verdict := _start({"action": fixtures.payment(5, ["ann"])})
	verdict == fixtures.allowed({"scopes": {"example:pay"}, "approvals": {"by-ann"}})
}

test_only_the_owner_starts_an_effect[caller.subject] if {
	some caller in [fixtures.stranger, fixtures.operator]
	_start({"caller": caller}) == fixtures.denied({"not_owner"})
}

test_a_stopped_task_starts_nothing[status] if {
	some status, code in {"paused": "task_paused", "completed": "task_closed", "terminated": "task_closed"}
	_start({"task": {"status": status}}) == fixtures.denied({code})
}

test_an_unlisted_action_is_denied if _start({"action": {"name": "unheard.of"}}) == fixtures.denied({"action_unlisted"})

test_a_redacted_action_is_denied if _start({"action": {"redacted": true}}) == fixtures.denied({"redacted_argument"})

test_a_rejected_action_is_denied if _start({"action": {"rejected": true}}) == fixtures.denied({"action_rejected"})

test_the_caller_and_the_task_must_both_have_the_scope[who] if {
	some who in {"caller", "task"}
	_start({who: {"scopes": ["example:pay"]}}) == fixtures.denied({"scope_missing"})
}

test_an_action_can_be_limited_to_once_in_a_family if {
	_start_with({"once_per_family": true}, {}) == fixtures.allowed({"scopes": {"example:read"}})
	again := {"effect": {"earlier_with_name": 1}}
	_start_with({"once_per_family": true}, again) == fixtures.denied({"action_repeated"})
	_start_with({"once_per_family": false}, again) == fixtures.allowed({"scopes": {"example:read"}})
}

test_settling_can_be_left_to_operators if {
	verdict := _start_with({"operator_settles": true}, {})
	verdict == fixtures.allowed({"scopes": {"example:read"}, "operator_settles": true})
}

test_an_action_is_idempotent_unless_an_entry_says_otherwise if {
	_start_with({"idempotent": true}, {}) == fixtures.allowed({"scopes": {"example:read"}, "idempotent": true})
	entries := {"example.r*": {"idempotent": true}, "example.read*": {"idempotent": false}}
	verdict := fixtures.verdict_with(fixtures.request("effect", {}), {"actions": entries})
	verdict == fixtures.allowed({"scopes": {"example:read"}})
}

test_an_action_has_one_audience if {
	_start_with({"audience": "bank"}, {}) == fixtures.allowed({"scopes": {"example:read"}, "audience": "bank"})
	entries := {"example.r*": {"audience": "bank"}, "example.read*": {"audience": "crm"}}
	verdict := fixtures.verdict_with(fixtures.request("effect", {}), {"actions": entries})
	verdict == fixtures.denied({"policy_data_invalid"})
}
