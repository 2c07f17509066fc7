package gateway.periodic_review_test

import data.gateway.fixtures

_due(operation, task) if fixtures.reasons(fixtures.request(operation, {"task": task}), "review_due") != set()

_review(seq) := {"kind": "continue", "by": fixtures.identity("olga"), "at": fixtures.now, "seq": seq}

test_a_review_falls_due_at_the_fiftieth_step[operation] if {
	some operation in {"resume", "effect"}
	not _due(operation, {"seq": 49})
	_due(operation, {"seq": 50})
}

test_a_review_starts_the_count_again if {
	not _due("resume", {"seq": 99, "last_review": _review(50)})
	_due("resume", {"seq": 100, "last_review": _review(50)})
}

test_forking_does_not_start_the_count_again if {
	_due("resume", {"seq": 1, "forked_from": "task-0"})
	_due("resume", {"seq": 1, "forked_from": "task-0", "last_review": _review(0)})
	not _due("resume", {"seq": 1, "forked_from": "task-0", "last_review": _review(1)})
}

test_the_reviewer_can_look_and_continue[operation] if {
	some operation in {"inspect", "continue"}
	not _due(operation, {"seq": 500})
}
