# A wire needs someone from treasury, as treasury_and_risk.json says. A large one needs another person, from risk.
# Groups come from the approvers' tokens, so set the issuer's `groups_claim`.
package gateway.actions

_wire_without_risk := 10000

also_required contains {
	"digest": action.digest,
	"approvals": 2,
	"approver_groups": ["risk"],
	"why": sprintf("Risk sees every wire that is not for a plain amount of up to %d.", [_wire_without_risk]),
} if {
	some action in at_hand
	startswith(lower(action.name), "wires.")
	not _modest_wire(action.arguments)
}

_modest_wire(wire) if {
	is_number(wire.amount)
	wire.amount > 0
	wire.amount <= _wire_without_risk
}
