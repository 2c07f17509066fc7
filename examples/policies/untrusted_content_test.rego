package gateway.untrusted_content_test

import data.gateway.fixtures

_refused(name, task) if {
	request := fixtures.request("effect", {"action": fixtures.action(name, {}), "task": task})
	fixtures.reasons(request, "exfiltration_risk") != set()
}

test_one_taint_is_no_bar if not _refused("web.fetch", {"taints": ["untrusted"]})

test_both_are if _refused("web.fetch", {"taints": ["customer_data", "untrusted"]})

test_missing_taints_refuse if _refused("web.fetch", {})

test_other_actions_are_left_alone if not _refused("example.read", {"taints": ["customer_data", "untrusted"]})
