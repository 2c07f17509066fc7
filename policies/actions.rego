# METADATA
# description: What data.json asks of an action. When several patterns match its name, all of them apply.
package gateway.actions

import data.gateway.caller

rules(action) := [rule |
	some pattern, rule in data.actions
	glob.match(lower(pattern), null, lower(action.name))
]

listed(action) if rules(action) != []

scopes(action) := {rule.scope | some rule in rules(action)}

flagged(action, flag) if {
	some rule in rules(action)
	rule[flag] == true
}

approvals_required(action) := max(union({
	{0},
	{rule.approvals | some rule in rules(action)},
	{tier.approvals |
		some rule in rules(action)
		some tier in rule.tiers
		not _below(tier, action)
	},
	{1 | action.reopened},
}))

# `"2000" > 1000` is true in Rego and `"9" > 1000` is too, so only a number can be below a tier.
_below(tier, action) if {
	is_number(action.arguments[tier.argument])
	action.arguments[tier.argument] <= tier.above
}

valid_approvals(action) := [approval |
	some approval in action.approvals
	approval.expires_at > input.now
	approval.revoked == false
	caller.outsider(approval.approver.subject)
]

approvers(action) := count({lower(approval.approver.subject) | some approval in valid_approvals(action)})

approved(action) if approvers(action) >= approvals_required(action)

# These scopes are only ever in the grant from starting an effect, even when a freer action shares one.
guarded_scopes contains rule.scope if {
	some rule in data.actions
	_guarded(rule)
}

_guarded(rule) if rule.approvals > 0

_guarded(rule) if rule.tiers[_].approvals > 0

_guarded(rule) if rule.once_per_family == true

# What stands between the caller and doing this action.
obstacles(action) := union({_missing_approvals(action), _caller_lacks(action), _task_lacks(action)})

_missing_approvals(action) := {{
	"code": "approval_required",
	"message": sprintf(
		"%s has %d of the %d approvals it needs; ask an approver to approve the action with digest %s",
		[action.name, approvers(action), approvals_required(action), action.digest],
	),
} |
	not approved(action)
}

_caller_lacks(action) := {{
	"code": "scope_missing",
	"message": sprintf("%s needs the scope %s; call with an identity token that has it", [action.name, scope]),
} |
	some scope in scopes(action)
	not _among(scope, "caller")
}

_task_lacks(action) := {{
	"code": "scope_missing",
	"message": sprintf("%s needs the scope %s; an operator can add it to the task's scopes", [action.name, scope]),
} |
	some scope in scopes(action)
	not _among(scope, "task")
}

_among(scope, holder) if scope in input[holder].scopes
