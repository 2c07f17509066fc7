# Payments start only on weekdays, in office hours. A task can still be resumed at night.
package gateway.effect

_office := {"zone": "Europe/London", "opens": 9, "closes": 17, "closed_on": {"Saturday", "Sunday"}}

deny contains {
	"code": "outside_business_hours",
	"message": sprintf(
		"payments start on weekdays from %d:00 to %d:00, %s time; try again then",
		[_office.opens, _office.closes, _office.zone],
	),
} if {
	startswith(lower(input.action.name), "payments.")
	not _office_is_open
}

_office_is_open if {
	moment := [input.now_ns, _office.zone]
	not time.weekday(moment) in _office.closed_on
	[hour, _, _] := time.clock(moment)
	hour >= _office.opens
	hour < _office.closes
}
