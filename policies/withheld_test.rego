package gateway.withheld_test

import data.gateway.fixtures
import data.gateway.withheld

_paths(operation, changes, rule) := found if {
	document := fixtures.request(operation, changes)
	found := withheld.paths with input as document with data.gateway.resume.withhold as rule
}

_other := {"checkpoint": fixtures.checkpoint, "claimed": fixtures.claimed}

_origin := object.union(_other, {"task": {"id": "source", "forked_from": null, "created_at": 1}})

test_every_read_has_the_paths[operation] if {
	some operation in {"resume", "inspect", "history", "diff", "fork", "effect_result"}
	_paths(operation, {}, {"state.a"}) == {"state.a"}
}

test_no_other_decision_has_them[operation] if {
	some operation in {"request_token", "renew_grant", "effect", "view"}
	not _paths(operation, {}, {"state.a"})
}

test_with_no_paths_the_answer_is_as_before if not _paths("resume", {}, set())

test_other_checkpoints_and_origins_are_asked_about if {
	changes := {"origins": [_origin], "other_checkpoints": [object.union(_other, {"origins": [_origin]})]}
	_paths("history", changes, {"state.a"}) == {"state.a"}
}

test_earlier_tags_are_asked_about if {
	_paths("inspect", {"origins": [_origin], "earlier_tags": [["medical"], []]}, {"state.a"}) == {"state.a"}
}

test_a_rule_of_another_shape_spoils_the_answer[json.marshal(rule)] if {
	some rule in ["state.a", true, {"a": "state.a"}]
	_paths("resume", {}, rule) == {false}
}
