# Refunds of up to 500 are free, within 2,000 a day for each agent. Any other needs an approver.
# Merge small_refunds.json into data.json. A sum means something only in one currency, which this rule sees to.
package gateway.effect

deny contains {
	"code": "currency_forbidden",
	"message": "the daily cap on refunds is in euros; give the amount in euros, with the currency EUR",
} if {
	startswith(lower(input.action.name), "refunds.")
	not _refund_in_euros
}

_refund_in_euros if input.action.arguments.currency == "EUR"
