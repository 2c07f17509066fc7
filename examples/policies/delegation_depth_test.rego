package gateway.delegation_depth_test

import data.gateway.fixtures

_refused(operation, actors) if {
	request := fixtures.request(operation, {"caller": {"earlier_actors": actors}})
	fixtures.reasons(request, "delegation_too_deep") != set()
}

test_one_agent_may_delegate_to_another if not _refused("resume", ["planner"])

test_a_third_agent_is_refused[operation] if {
	some operation in {"create", "resume", "effect"}
	_refused(operation, ["planner", "assistant"])
}
