# A support agent works on a customer's case, and never sees their date of birth or their cards' numbers.
package gateway.resume

withhold contains path if {
	not _outside_support
	some path in {"state.customer.born", "state.customer.cards[*].number"}
}

_outside_support if {
	is_array(input.caller.groups)
	not "support" in input.caller.groups
}
