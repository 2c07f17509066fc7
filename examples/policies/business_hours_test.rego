package gateway.business_hours_test

import data.gateway.fixtures

_refused(name, at) if {
	request := fixtures.request("effect", {"action": {"name": name}, "now_ns": time.parse_rfc3339_ns(at)})
	fixtures.reasons(request, "outside_business_hours") != set()
}

test_a_payment_starts_in_office_hours_summer_and_winter[at] if {
	some at in {"2027-01-04T09:00:00Z", "2027-01-08T16:59:59Z", "2027-07-05T08:00:00Z"}
	not _refused("payments.send", at)
}

test_a_payment_waits_at_night_and_at_the_weekend[at] if {
	some at in {"2027-01-04T08:59:59Z", "2027-01-04T17:00:00Z", "2027-07-05T16:00:00Z", "2027-01-09T12:00:00Z"}
	_refused("Payments.Send", at)
}

test_other_actions_do_not_wait if not _refused("claims.assess", "2027-01-09T12:00:00Z")
