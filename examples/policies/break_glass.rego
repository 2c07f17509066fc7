# An emergency action names its incident, and two people on call approved it in the last quarter of an hour.
# Give these actions a scope of their own in data.json, so that no everyday approval earns it.
package gateway

_emergency_prefix := "payments.emergency."

_on_call := {"ann", "bob", "cho"}

_glass_minutes := 15

# So that approvers are shown the right number.
actions.also_required contains {"digest": action.digest, "approvals": 2, "why": "It needs 2 people on call."} if {
	some action in data.gateway.actions.at_hand
	startswith(lower(action.name), _emergency_prefix)
}

deny contains {
	"code": "incident_required",
	"message": "an emergency action names its incident; add an `incident` argument such as INC-1234",
} if {
	_breaks_glass
	not _names_incident
}

# With this code, the gateway puts the action before the approvers.
deny contains {
	"code": "approval_required",
	"message": sprintf(
		"an emergency action needs two people on call to have approved in the last %d minutes; page them",
		[_glass_minutes],
	),
} if {
	_breaks_glass
	count(_responders) < 2
}

_breaks_glass if {
	input.operation == "effect"
	startswith(lower(input.action.name), _emergency_prefix)
}

_names_incident if {
	is_string(input.action.arguments.incident)
	regex.match(`^INC-\d+$`, input.action.arguments.incident)
}

_responders contains approval.approver.subject if {
	some approval in data.gateway.actions.valid_approvals(input.action)
	approval.approver.subject in _on_call
	input.now - approval.given_at <= _glass_minutes * 60
}
