# A person's authority passes through two agents at most.
package gateway

_longest_delegation := 2

deny contains {
	"code": "delegation_too_deep",
	"message": sprintf(
		"a delegation may pass through %d agents; get a token for this agent from the person it acts for",
		[_longest_delegation],
	),
} if {
	not _delegation_is_short
}

# The caller is itself one of the agents.
_delegation_is_short if count(input.caller.earlier_actors) < _longest_delegation
