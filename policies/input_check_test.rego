package gateway.input_check_test

import data.gateway.fixtures

_other := {"checkpoint": fixtures.checkpoint, "claimed": fixtures.claimed}

_allowed := {
	"resume": fixtures.request("resume", {
		"actions": [fixtures.payment(5, ["ann"])],
		"resources": [fixtures.resource("unchanged")],
	}),
	"renew_grant": fixtures.request("renew_grant", {"actions": [fixtures.reading]}),
	"effect": fixtures.request("effect", {"action": fixtures.payment(5, ["ann"])}),
	"diff": fixtures.request("diff", {"other_checkpoints": [_other]}),
	"approve": fixtures.request("approve", {"caller": fixtures.approver}),
}

# Fields that are optional, or that only describe an approval.
_optional := {"other_checkpoints", "given_at", "type"}

test_the_whole_inputs_are_allowed[operation] if {
	some operation, request in _allowed
	object.keys(fixtures.verdict(request)) == object.keys(fixtures.allowed({}))
}

test_each_missing_field_denies[name] if {
	some operation, request in _allowed
	walk(request, [path, _])
	_required(operation, path)
	name := sprintf("%s without %v", [operation, path])
	fixtures.verdict(json.patch(request, [{"op": "remove", "path": path}])).codes != set()
}

test_a_creation_without_its_scopes_is_denied if {
	request := json.remove(fixtures.request("create", {}), ["request/scopes"])
	fixtures.verdict(request) == fixtures.denied({"input_incomplete"})
}

test_only_history_may_be_of_no_checkpoint if {
	nothing := {"checkpoint": null, "claimed": null, "caller": fixtures.operator}
	fixtures.verdict(fixtures.request("history", nothing)) == fixtures.allowed({})
	fixtures.verdict(fixtures.request("inspect", nothing)) == fixtures.denied({"input_incomplete"})
}

_required(operation, path) if {
	field := path[count(path) - 1]
	is_string(field)
	not field in _optional
	not "arguments" in array.slice(path, 0, count(path) - 1)
	not "agent" in array.slice(path, 0, count(path) - 1)
	not _names_an_approval(path, field)
	not _covered_by_resume(operation, path)
}

_names_an_approval(path, field) if {
	"approvals" in path
	field in {"id", "issuer"}
}

_covered_by_resume(operation, path) if {
	operation != "resume"
	count(path) > 1
	path[0] in {"caller", "task", "checkpoint", "claimed"}
}
