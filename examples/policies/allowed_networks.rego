# Calls come from the listed networks, or from the gateway's own process.
package gateway

_networks := {"10.0.0.0/8", "fd00::/8"}

deny contains {
	"code": "network_forbidden",
	"message": "the gateway takes no such call from this address; call from a company network",
} if {
	not _on_allowed_network
}

_on_allowed_network if input.source == "local"

_on_allowed_network if {
	# `net.cidr_contains` fails the whole decision on what is not an address.
	net.cidr_is_valid(concat("/", [input.source, "0"]))
	some network in _networks
	net.cidr_contains(network, input.source)
}
