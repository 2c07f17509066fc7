# Whoever adds authority, or destroys data, must have signed in lately with a second factor.
package gateway.manage

_mfa_operations := {"approve", "handoff", "set_scopes", "settle_effect", "reinstate", "erase"}

_mfa_minutes := 15

deny contains {
	"code": "mfa_required",
	"message": sprintf("this needs a sign-in with MFA in the last %d minutes; sign in again", [_mfa_minutes]),
} if {
	input.operation in _mfa_operations
	not _recent_mfa
}

_recent_mfa if {
	"mfa" in input.caller.amr
	is_number(input.caller.auth_time)
	input.now - input.caller.auth_time <= _mfa_minutes * 60
}
