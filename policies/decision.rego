# METADATA
# description: |
#   The one question that the gateway asks. It sends each operation to the package that guards it.
#   To add a rule of your own, leave these files alone and put a new one beside them.
package gateway

import data.gateway.actions
import data.gateway.caller
import data.gateway.effect
import data.gateway.manage
import data.gateway.resume

# METADATA
# description: An operation is allowed when no rule gives a reason against it.
# entrypoint: true
decision := {
	"allow": count(_reasons) == 0,
	"reasons": _reasons,
	"scopes": _scopes,
	"approvals": _approvals,
	"operator_settles": _operator_settles,
	"needs": _needs,
}

_reasons contains {
	"code": "operation_unknown",
	"message": "this policy is not written for this request; update it from the gateway's default policy",
} if {
	not _understood
}

_reasons contains {
	"code": "identity_revoked",
	"message": "the caller, or someone it acts for, is revoked; an operator can lift that, or hand the task off",
} if {
	not caller.in_good_standing
}

_reasons contains reason if {
	input.operation in resume.operations
	some reason in resume.deny
}

# A read of several checkpoints is allowed only if a read of each would be.
_reasons contains reason if {
	input.operation in resume.operations
	some other in input.other_checkpoints

	# regal ignore:with-outside-test-context
	reasons := resume.deny with input.checkpoint as other.checkpoint with input.claimed as other.claimed
	some reason in reasons
}

_reasons contains reason if {
	input.operation == "effect"
	some reason in effect.deny
}

_reasons contains reason if {
	manage.who_may[input.operation]
	some reason in manage.deny
}

_understood if {
	input.version == 1
	input.operation in ((resume.operations | {"effect"}) | object.keys(manage.who_may))
}

default _scopes := set()

_scopes := resume.scopes if input.operation in resume.granting

_scopes := actions.scopes(input.action) if input.operation == "effect"

_approvals contains approval.id if {
	input.operation in resume.taking_over
	some action in resume.awaited
	some approval in actions.valid_approvals(action)
}

_approvals contains approval.id if {
	input.operation == "effect"
	some approval in actions.valid_approvals(input.action)
}

default _operator_settles := false

_operator_settles if {
	input.operation == "effect"
	actions.flagged(input.action, "operator_settles")
}

_needs[action.digest] := {
	"scopes": actions.scopes(action),
	"approvals_required": actions.approvals_required(action),
	"approvals_valid": actions.approvers(action),
} if {
	input.operation == "view"
	some action in input.actions
}
