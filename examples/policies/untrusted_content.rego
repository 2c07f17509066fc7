# Once a task has read the web, a person reviews its mail. Merge untrusted_content.json into data.json for that.
# This rule adds that a task which has also seen customer data fetches nothing more, since a URL can carry data out.
package gateway.effect

deny contains {
	"code": "exfiltration_risk",
	"message": "this task has seen untrusted content and customer data; an operator can review it and remove a taint",
} if {
	startswith(lower(input.action.name), "web.")
	not _lacks_a_taint
}

_lacks_a_taint if {
	is_array(input.task.taints)
	some taint in {"untrusted", "customer_data"}
	not taint in input.task.taints
}
