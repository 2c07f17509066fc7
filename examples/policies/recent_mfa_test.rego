package gateway.recent_mfa_test

import data.gateway.fixtures

_refused(operation, sign_in) if {
	fixtures.reasons(fixtures.request(operation, {"caller": sign_in}), "mfa_required") != set()
}

test_a_recent_second_factor_will_do if not _refused("approve", {"amr": ["mfa"], "auth_time": fixtures.now - 900})

test_anything_less_will_not[name] if {
	some name, sign_in in {
		"too long ago": {"amr": ["mfa"], "auth_time": fixtures.now - 901},
		"at no known time": {"amr": ["mfa"], "auth_time": null},
		"with a password": {"amr": ["pwd"], "auth_time": fixtures.now},
	}
	_refused("approve", sign_in)
}

test_stopping_a_task_never_waits_for_a_sign_in[operation] if {
	some operation in {"pause", "reject", "revoke"}
	not _refused(operation, {"amr": [], "auth_time": null})
}
