# A checkpoint resumes only if a listed agent, at or above its oldest trusted version, saved it.
# The version is the agent's own claim: this retires a faulty release, and does not stop a liar.
package gateway.resume

_oldest_versions := {"claims-agent": "2.1.0"}

deny contains {
	"code": "agent_version_forbidden",
	"message": "no trusted version of an agent saved this checkpoint; rewind to one that did, or start the task afresh",
} if {
	input.operation in taking_over
	not _trusted_version
}

_trusted_version if {
	agent := input.claimed.agent
	semver.is_valid(agent.version)
	semver.compare(agent.version, _oldest_versions[agent.type]) >= 0
}
