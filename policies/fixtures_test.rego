# Whole inputs for tests to bend, yours too. They bring their own data, and `verdict` passes over reason codes that
# it does not know, so these tests keep passing when you edit data.json or add a rule with a code of its own.
package gateway.fixtures

now := 1800000000

identity(subject) := {"issuer": "https://id.example", "subject": subject, "on_behalf_of": null}

caller(subject, roles) := object.union(identity(subject), {
	"earlier_actors": [],
	"roles": roles,
	"scopes": ["example:read", "example:pay"],
	"auth_time": now - 60,
	"amr": ["pwd", "mfa"],
	"acr": null,
	"revoked": false,
})

owner := caller("agent", ["agent"])

stranger := caller("stranger", ["agent"])

approver := caller("ann", ["approver"])

operator := caller("olga", ["operator"])

task := {
	"id": "task-1",
	"status": "active",
	"epoch": 1,
	"seq": 3,
	"owner": identity("agent"),
	"principals": ["agent"],
	"handed_off": false,
	"scopes": ["example:read", "example:pay"],
	"created_at": now - 900,
	"forked_from": null,
	"last_review": null,
}

checkpoint := {"id": "ck_3", "seq": 3, "saved_at": now - 600, "size": 100, "latest": true, "abandoned": false}

claimed := {
	"agent": {"type": "example", "version": "1.0.0"},
	"record": {},
	"metadata": {},
	"tags": [],
	"schema_version": null,
	"milestone": false,
	"namespace": "",
}

action(name, arguments) := {
	"name": name,
	"arguments": arguments,
	"digest": concat("-", ["digest", name]),
	"redacted": false,
	"rejected": false,
	"reopened": false,
	"ledger": null,
	"ran_in": [],
	"approvals": [],
}

reading := action("example.read", {})

payment(amount, approvers) := object.union(
	action("example.pay", {"amount": amount}),
	{"approvals": [approval(subject) | some subject in approvers]},
)

approval(subject) := {
	"id": concat("-", ["by", subject]),
	"approver": identity(subject),
	"given_at": now - 60,
	"expires_at": now + 60,
	"revoked": false,
}

resource(status) := {
	"uri": "db://claims/1",
	"status": status,
	"recorded_version": "1",
	"current_version": "1",
	"acknowledged": false,
}

# The owner's request for an operation, with `changes` merged in at any depth.
request(operation, changes) := object.union_n([
	{
		"version": 1,
		"operation": operation,
		"now": now,
		"now_ns": now * 1000000000,
		"tenant": "default",
		"source": "10.0.0.7",
		"caller": owner,
		"task": task,
		"request": {},
	},
	object.get(_facts, operation, {}),
	changes,
])

_read := {"checkpoint": checkpoint, "claimed": claimed}

_grant := object.union(_read, {"actions": [], "request": {"scopes": null}})

_start := object.union(_read, {"action": reading, "effect": {"key": "k", "repeat": false, "earlier_with_name": 0}})

_facts := {
	"request_token": object.union(_grant, {"resources": []}),
	"resume": object.union(_grant, {"resources": []}),
	"renew_grant": _grant,
	"inspect": _read,
	"history": _read,
	"diff": _read,
	"fork": _read,
	"rewind": _read,
	"effect": _start,
	"effect_result": _start,
	"create": {"task": null, "claimed": claimed, "request": {"task_id": "task-1", "scopes": []}},
	"view": {"actions": []},
	"approve": {"action": payment(5, [])},
	"remove_passkey": {"task": null, "request": {"passkey": null}},
	"list_tasks": {"task": null, "request": {"own_only": true}},
}

example_data := {
	"actions": {
		"example.pay*": {
			"scope": "example:pay",
			"approvals": 1,
			"tiers": [{"argument": "amount", "above": 1000, "approvals": 2}],
		},
		"example.read*": {"scope": "example:read", "guarded": false},
	},
	"max_checkpoint_age_seconds": null,
	"escrow": null,
	"budgets": null,
	"unlisted_actions": null,
}

# The whole decision, with `changes` merged into the example data.
decision_with(document, changes) := result if {
	changed := object.union(example_data, changes)
	result := data.gateway.decision with input as document
		with data.actions as changed.actions
		with data.max_checkpoint_age_seconds as changed.max_checkpoint_age_seconds
		with data.escrow as changed.escrow
		with data.budgets as changed.budgets
		with data.unlisted_actions as changed.unlisted_actions
}

# The decision with its reasons as codes. What a denied request would have been granted is left out.
verdict_with(document, changes) := _verdict(decision_with(document, changes))

verdict(document) := verdict_with(document, {})

# The reasons that have this code, for testing a rule of your own.
reasons(document, code) := found if {
	result := decision_with(document, {})
	found := {reason | some reason in result.reasons; reason.code == code}
}

warnings(document, code) := found if {
	result := decision_with(document, {})
	found := {warning | some warning in result.warnings; warning.code == code}
}

allowed(members) := object.union(
	{"scopes": set(), "approvals": set(), "operator_settles": false, "idempotent": false, "needs": {}},
	members,
)

denied(codes) := {"codes": codes}

_verdict(result) := denied(_codes(result)) if {
	_codes(result) != set()
	result.allow == false
} else := object.remove(result, {"allow", "reasons", "warnings", "withhold"}) if {
	_codes(result) == set()
}

_codes(result) := {reason.code | some reason in result.reasons} & {
	"action_rejected", "action_repeated", "action_unlisted", "approval_required", "checkpoint_abandoned",
	"budget_amount_invalid", "budget_exceeded", "tainted",
	"checkpoint_superseded", "checkpoint_too_old", "delegated_approver", "identity_revoked", "input_incomplete",
	"not_owner", "operation_unknown", "policy_data_invalid", "redacted_argument", "resource_changed",
	"resource_unverified", "role_missing", "scope_exceeded", "scope_missing", "self_approval", "task_closed",
	"task_paused", "signature_required",
}
