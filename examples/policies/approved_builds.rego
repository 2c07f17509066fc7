# Only approved builds of an agent resume tasks or start actions. The version comes from the token, so it is the word
# of whoever deploys the agent and not its own. List the claim in the issuer's settings: claims = ["agent_version"].
package gateway

_approved_builds := {"claims-agent": {"2.1.0", "2.1.1"}}

deny contains {
	"code": "build_not_approved",
	"message": "the token does not name an approved version of this agent; deploy one, or have this one approved",
} if {
	input.operation in {"create", "request_token", "resume", "renew_grant", "effect"}
	not _approved_build
}

_approved_build if input.caller.claims.agent_version in _approved_builds[input.caller.subject]
