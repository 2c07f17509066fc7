# Nobody approves a payment above their own limit, which their identity provider states in a claim.
# List the claim in the issuer's settings: claims = ["approval_limit"].
package gateway.manage

deny contains {
	"code": "over_personal_limit",
	"message": "the amount is not within your approval_limit; ask an approver who has a higher one",
} if {
	input.operation == "approve"
	startswith(lower(input.action.name), "payments.")
	not _within_personal_limit
}

_within_personal_limit if {
	amount := input.action.arguments.amount
	is_number(amount)
	abs(amount) <= _personal_limit
}

# A directory often sends a number as text.
_personal_limit := limit if {
	limit := input.caller.claims.approval_limit
	is_number(limit)
} else := to_number(limit) if {
	limit := input.caller.claims.approval_limit
	is_string(limit)
	regex.match(`^\d{1,15}$`, limit)
}
