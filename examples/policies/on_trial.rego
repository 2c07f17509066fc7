# A new rule on trial: a payment should give its reference. To enforce it, change `warn` to `deny`.
package gateway.effect

warn contains {"code": "reference_missing", "message": "give the payment a reference that the payee will know"} if {
	startswith(lower(input.action.name), "payments.")
	not _has_reference
}

_has_reference if {
	is_string(input.action.arguments.reference)
	trim_space(input.action.arguments.reference) != ""
}
