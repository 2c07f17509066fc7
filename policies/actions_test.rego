package gateway.actions_test

import data.gateway.fixtures

_start(action) := fixtures.verdict(fixtures.request("effect", {"action": action}))

_paid(approvals) := fixtures.allowed({"scopes": {"example:pay"}, "approvals": approvals})

_unapproved := fixtures.denied({"approval_required"})

test_a_pattern_ignores_case_and_spans_dots[name] if {
	some name in {"EXAMPLE.Pay", "example.pay.wire.abroad"}
	_start(fixtures.action(name, {"amount": 5})) == _unapproved
}

test_a_pattern_matches_the_whole_name if {
	_start(fixtures.action("my.example.read", {})) == fixtures.denied({"action_unlisted"})
}

test_every_matching_entry_applies if {
	broad := {"actions": {"EXAMPLE.*": {"scope": "example:read", "approvals": 2}}}
	one := fixtures.request("effect", {"action": fixtures.payment(5, ["ann"])})
	fixtures.verdict_with(one, broad) == _unapproved
	two := fixtures.request("effect", {"action": fixtures.payment(5, ["ann", "bob"])})
	fixtures.verdict_with(two, broad) == fixtures.allowed({
		"scopes": {"example:pay", "example:read"},
		"approvals": {"by-ann", "by-bob"},
	})
}

test_an_amount_up_to_a_tier_stays_below_it[amount] if {
	some amount in {0, 999.99, 1000}
	_start(fixtures.payment(amount, ["ann"])) == _paid({"by-ann"})
}

# Rego orders values of different types: every string is above every number, and null and false are below.
test_an_amount_above_a_tier_or_not_a_number_is_in_it[json.marshal(amount)] if {
	some amount in [1000.01, "2000", "9", null, false, true, [5], {"value": 5}]
	_start(fixtures.payment(amount, ["ann"])) == _unapproved
	_start(fixtures.payment(amount, ["ann", "bob"])) == _paid({"by-ann", "by-bob"})
}

test_a_missing_amount_is_in_the_tier if {
	_start(json.remove(fixtures.payment(5, ["ann"]), ["arguments/amount"])) == _unapproved
}

test_one_person_counts_once[second] if {
	some second in {"ann", "ANN"}
	_start(fixtures.payment(5000, ["ann", second])) == _unapproved
}

test_an_approval_is_checked_again_at_use[name] if {
	some name, change in {
		"expired": {"expires_at": fixtures.now},
		"revoked": {"revoked": true},
		"by the agent": {"approver": {"subject": "Agent", "issuer": "https://other.example"}},
		"delegated": {"approver": {"on_behalf_of": "bob"}},
	}
	given := object.union(fixtures.approval("ann"), change)
	_start(object.union(fixtures.payment(5, []), {"approvals": [given]})) == _unapproved
}

test_an_approver_who_has_become_part_of_the_task_no_longer_counts[name] if {
	some name, change in {
		"principal": {"task": {"principals": ["agent", "ann"]}},
		"earlier actor": {"caller": {"earlier_actors": ["ann"]}},
	}
	request := fixtures.request("effect", object.union({"action": fixtures.payment(5, ["ann"])}, change))
	fixtures.verdict(request) == _unapproved
}

test_a_free_action_that_was_once_rejected_needs_an_approval if {
	reopened := object.union(fixtures.reading, {"reopened": true})
	_start(reopened) == _unapproved
	verdict := _start(object.union(reopened, {"approvals": [fixtures.approval("ann")]}))
	verdict == fixtures.allowed({"scopes": {"example:read"}, "approvals": {"by-ann"}})
}

test_its_scope_is_then_in_no_other_grant if {
	declared := [object.union(fixtures.reading, {"reopened": true}), fixtures.action("example.read.more", {})]
	fixtures.verdict(fixtures.request("renew_grant", {"actions": declared})) == fixtures.allowed({})
}

_resume_with(entries) := fixtures.verdict_with(
	fixtures.request("resume", {"actions": [fixtures.reading]}),
	{"actions": entries},
)

test_a_scope_shared_with_a_guarded_action_is_not_in_a_resume_grant[name] if {
	some name, guard in {
		"approvals": {"approvals": 1},
		"tiers": {"tiers": [{"argument": "rows", "above": 10, "approvals": 1}]},
		"once": {"once_per_family": true},
	}
	_resume_with({"other.purge": object.union(guard, {"scope": "example:read"})}) == fixtures.allowed({})
}

test_nor_is_a_scope_that_a_guarded_action_gets_from_a_broader_entry[pattern] if {
	some pattern in {"example.read.secrets", "*.secrets", "Example.{read,write}.all"}
	_resume_with({pattern: {"approvals": 1}}) == fixtures.allowed({})
}

test_a_guarded_entry_leaves_other_scopes_alone[name] if {
	some name, entries in {
		"unrelated": {"other.purge": {"approvals": 1}},
		"own scope": {"example.read.secrets": {"approvals": 1, "scope": "example:secrets"}},
	}
	_resume_with(entries) == fixtures.allowed({"scopes": {"example:read"}})
}
