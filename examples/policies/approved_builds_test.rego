package gateway.approved_builds_test

import data.gateway.fixtures

_refusals(operation, claims) := fixtures.reasons(
	fixtures.request(operation, {"caller": {"subject": "claims-agent", "claims": claims}}),
	"build_not_approved",
)

test_only_an_approved_build_runs[operation] if {
	some operation in {"create", "resume", "effect"}
	_refusals(operation, {"agent_version": "2.1.0"}) == set()
	_refusals(operation, {"agent_version": "2.0.9"}) != set()
	_refusals(operation, {}) != set()
}

test_people_are_not_asked_for_a_version if _refusals("view", {}) == set()
