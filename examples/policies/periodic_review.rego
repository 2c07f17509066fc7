# After 50 checkpoints with no review, a task can neither resume nor act. An operator's `continue` is a review, and
# so is an approval. A fork counts from 1, so it needs a review before its first run.
package gateway

_steps_between_reviews := 50

deny contains {
	"code": "review_due",
	"message": sprintf(
		"a person reviews a task every %d steps, and each fork; ask an operator to look at it and continue it",
		[_steps_between_reviews],
	),
} if {
	input.operation in {"request_token", "resume", "renew_grant", "effect"}
	not _reviewed_lately
}

_reviewed_lately if {
	input.task.forked_from == null
	input.task.seq < _steps_between_reviews
}

_reviewed_lately if {
	input.task.last_review.seq > 0 # a fork inherits its original's review, at 0
	input.task.seq - input.task.last_review.seq < _steps_between_reviews
}
