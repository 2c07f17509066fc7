# A rule that reads a missing field does not fire, which would pass for consent. So an input with a gap is denied.
# The gateway always sends these fields; schemas/input.json describes them.
package gateway.input_check

complete if {
	_has(input, {"now", "now_ns", "tenant", "source", "task", "request"})
	_has(input.caller, {
		"issuer", "subject", "on_behalf_of", "earlier_actors",
		"roles", "scopes", "auth_time", "amr", "acr", "revoked",
	})
	_task
	_operation
}

_has(value, fields) if {
	is_object(value)
	fields - object.keys(value) == set()
}

_task if {
	is_null(input.task)
} else if {
	_has(input.task, {
		"id", "status", "epoch", "seq", "owner", "principals",
		"handed_off", "scopes", "created_at", "forked_from", "last_review",
	})
	_has(input.task.owner, {"issuer", "subject", "on_behalf_of"})
}

default _operation := true

_operation := _resume if {
	input.operation in {"request_token", "resume"}
} else := _grant if {
	input.operation == "renew_grant"
} else := _start if {
	input.operation in {"effect", "effect_result"}
} else := _read if {
	input.operation in {"inspect", "history", "diff", "fork", "rewind"}
} else := _creation if {
	input.operation == "create"
} else := _approval if {
	input.operation == "approve"
}

# Without these defaults, a gap would fall through to the default above.
default _resume := false

_resume if {
	_grant
	is_array(input.resources)
	every resource in input.resources {
		_has(resource, {"uri", "status", "recorded_version", "current_version", "acknowledged"})
	}
}

default _grant := false

_grant if {
	_checkpoint(input)
	_has(input.request, {"scopes"})
	is_array(input.actions)
	every action in input.actions {
		_action(action)
	}
}

default _start := false

_start if {
	_checkpoint(input)
	_action(input.action)
	_has(input.effect, {"key", "repeat", "earlier_with_name"})
}

default _read := false

_read if {
	_checkpoint(input)
	every other in object.get(input, "other_checkpoints", []) {
		_checkpoint(other)
	}
}

# A page of history can be empty.
_read if {
	input.operation == "history"
	is_null(input.checkpoint)
}

default _creation := false

_creation if is_array(input.request.scopes)

default _approval := false

_approval if _action(input.action)

# The gateway goes on to say that no such action is pending.
_approval if is_null(input.action)

_checkpoint(holder) if {
	_has(holder.checkpoint, {"id", "seq", "saved_at", "size", "latest", "abandoned"})
	_has(holder.claimed, {"agent", "record", "metadata", "tags", "schema_version", "milestone", "namespace"})
}

_action(action) if {
	_has(action, {"name", "arguments", "digest", "redacted", "rejected", "reopened", "ledger", "ran_in", "approvals"})
}
