package gateway.escrow_test

import data.gateway.fixtures

_on := {"kinds": ["password", "url_password"], "seconds": 3600}

_verdict(operation, setting) := fixtures.verdict_with(fixtures.request(operation, {}), {"escrow": setting})

test_the_terms_come_with_whatever_keeps_or_returns_values[operation] if {
	some operation in {"create", "resume", "effect_result"}
	_verdict(operation, _on) == fixtures.allowed({"escrow": {"kinds": {"password", "url_password"}, "seconds": 3600}})
}

test_no_other_decision_has_them[operation] if {
	some operation in {"request_token", "renew_grant", "inspect", "history", "diff", "fork"}
	_verdict(operation, _on) == fixtures.allowed({})
}

test_it_is_off_with_no_kinds[json.marshal(setting)] if {
	some setting in [null, {"kinds": [], "seconds": 60}]
	_verdict("resume", setting) == fixtures.allowed({})
}

test_a_slip_denies[json.marshal(setting)] if {
	some setting in [
		false,
		["password"],
		{"kinds": ["password"]},
		{"kinds": "password", "seconds": 60},
		{"kinds": ["Password "], "seconds": 60},
		{"kinds": [1], "seconds": 60},
		{"kinds": ["password"], "seconds": "60"},
		{"kinds": ["password"], "seconds": 0},
		{"kinds": ["password"], "seconds": 31536001},
		{"kinds": ["password"], "seconds": 60, "days": 1},
	]
	every operation in {"create", "request_token", "resume", "effect_result"} {
		_verdict(operation, setting) == fixtures.denied({"policy_data_invalid"})
	}
}

test_a_slip_does_not_stop_an_operator if {
	request := fixtures.request("pause", {"caller": fixtures.operator})
	fixtures.verdict_with(request, {"escrow": true}) == fixtures.allowed({})
}
