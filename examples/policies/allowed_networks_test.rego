package gateway.allowed_networks_test

import data.gateway.fixtures

_refused(operation, source) if {
	fixtures.reasons(fixtures.request(operation, {"source": source}), "network_forbidden") != set()
}

test_a_listed_network_is_let_in[source] if {
	some source in {"10.1.2.3", "fd12::1", "local"}
	not _refused("resume", source)
}

test_any_other_source_is_kept_from_every_gate[operation][source] if {
	some operation in {"resume", "effect", "approve"}
	some source in {"203.0.113.9", "2001:db8::1", "unknown", ""}
	_refused(operation, source)
}
