# Mail goes only to our own domain. our_domain.json keeps its scope out of a resume's grant, which no rule here sees.
package gateway.effect

_our_address := `^(?i)[a-z0-9._+-]+@acme\.example$`

deny contains {
	"code": "recipient_outside",
	"message": "mail may go only to plain addresses at acme.example; give each on its own in to, cc or bcc",
} if {
	startswith(lower(input.action.name), "mail.")
	not _all_ours(input.action.arguments)
}

_all_ours(mail) if {
	recipients := {address | some field in {"to", "cc", "bcc"}; some address in _addresses(mail[field])}
	recipients != set()
	every address in recipients {
		is_string(address)
		regex.match(_our_address, address)
	}
}

_addresses(field) := field if {
	is_array(field)
} else := [] if {
	is_null(field)
} else := [field]
