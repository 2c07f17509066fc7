# Approvals by amount and currency. For tiers on one argument alone, use `tiers` in data.json.
# A payment in an unlisted currency, or whose amount is not a positive number, is in the top tier.
package gateway.actions

# By currency: the most that one approver, and that two, may approve.
_tier_limits := {"EUR": [1000, 50000], "USD": [1000, 50000], "GBP": [800, 40000]}

also_required contains {"digest": action.digest, "approvals": approvals, "why": why_so_many} if {
	some action in at_hand
	startswith(lower(action.name), "payments.")
	approvals := _tier(action.arguments)
	why_so_many := sprintf("Its amount and currency call for %d.", [approvals])
}

_tier(payment) := 1 if {
	_within_tier(payment, 0)
} else := 2 if {
	_within_tier(payment, 1)
} else := 3

_within_tier(payment, index) if {
	is_number(payment.amount)
	payment.amount > 0
	payment.amount <= _tier_limits[payment.currency][index]
}
