package gateway.agent_versions_test

import data.gateway.fixtures

_refused(operation, agent) if {
	fixtures.reasons(fixtures.request(operation, {"claimed": {"agent": agent}}), "agent_version_forbidden") != set()
}

test_a_trusted_version_resumes[version] if {
	some version in {"2.1.0", "2.10.0", "10.0.0"}
	not _refused("resume", {"type": "claims-agent", "version": version})
}

test_an_older_or_unreadable_version_does_not[json.marshal(version)] if {
	some version in ["2.0.9", "2.1.0-rc.1", "latest", null]
	_refused("resume", {"type": "claims-agent", "version": version})
}

test_nor_does_an_unlisted_agent[json.marshal(name)] if {
	some name in ["other-agent", null]
	_refused("resume", {"type": name, "version": "9.0.0"})
}

test_the_checkpoint_can_still_be_looked_at if not _refused("inspect", {"type": "claims-agent", "version": "1.0.0"})
