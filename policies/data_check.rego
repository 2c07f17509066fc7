# METADATA
# description: A slip in data.json, such as "aprovals" or "2" for 2, would quietly drop a safeguard. It denies instead.
package gateway.data_check

problems contains _problem("actions must be an object of name patterns") if not _has_actions

problems contains _problem(sprintf(
	"actions[%q] may have scope (text), approvals (a count), tiers, once_per_family and operator_settles (true or false)",
	[pattern],
)) if {
	some pattern, rule in data.actions
	not _sound(rule)
}

problems contains _problem("max_checkpoint_age_seconds must be there, as a number or null") if not _has_age

_problem(what) := {"code": "policy_data_invalid", "message": sprintf("in the policy's data.json, %s; correct it", [what])}

_has_actions if is_object(data.actions)

_has_age if type_name(data.max_checkpoint_age_seconds) in {"number", "null"}

_sound(rule) if {
	is_object(rule)
	every field, value in rule {
		_sound_field(field, value)
	}
}

_sound_field("scope", value) if {
	is_string(value)
	regex.match(`^[!#-\[\]-~]{1,200}$`, value)
}

_sound_field("approvals", value) if _is_count(value)

_sound_field("once_per_family", value) if is_boolean(value)

_sound_field("operator_settles", value) if is_boolean(value)

_sound_field("tiers", tiers) if {
	is_array(tiers)
	every tier in tiers {
		is_object(tier)
		count(tier) == 3
		is_string(tier.argument)
		is_number(tier.above)
		_is_count(tier.approvals)
	}
}

_is_count(value) if {
	is_number(value)
	value >= 0
	value == round(value)
}
