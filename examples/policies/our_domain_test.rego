package gateway.our_domain_test

import data.gateway.fixtures

_refusals(mail) := fixtures.reasons(
	fixtures.request("effect", {"action": fixtures.action("mail.send", mail)}),
	"recipient_outside",
)

test_our_addresses_pass if _refusals({"to": "Ann@ACME.example", "cc": ["bob@acme.example"], "bcc": null}) == set()

test_any_other_is_refused[index] if {
	some index, mail in [
		{},
		{"to": "ann@acme.example.evil.example"},
		{"to": "eve@evil.example, ann@acme.example"},
		{"to": "ann@acme.example", "bcc": ["eve@evil.example"]},
		{"to": {"address": "ann@acme.example"}},
	]
	_refusals(mail) != set()
}
