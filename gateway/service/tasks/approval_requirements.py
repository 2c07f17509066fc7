"""Which of a task's pending actions policy wants approved. It allows nothing, so it is no decision for the log."""

from gateway.model.decision import ActionNeeds
from gateway.model.errors import IntegrityError, PolicyUnavailable
from gateway.service.core import actions, budgets
from gateway.service.core.authority import OpenTask
from gateway.service.core.facts import Facts, action_facts, policy_input
from gateway.service.core.work import UnitOfWork


def guarded_actions(work: UnitOfWork, task: OpenTask) -> list[tuple[Facts, ActionNeeds]]:
    refs = actions.listed(task)
    listed = [action_facts(work, task, ref.digest, task.family.get(ref.chunk)) for ref in refs]
    if not listed:
        return []
    document = policy_input(work, "view", task, {"actions": listed})
    needs = budgets.ask_with_usage(work, task, document, work.context.policy.decide).needs
    found = ((action, needs.get(action["digest"])) for action in listed)
    return [(action, need) for action, need in found if need is not None and need.approvals_required]


def may_need_approval(work: UnitOfWork, task: OpenTask) -> bool:
    """True also when it cannot be told, so that one broken task neither hides nor spoils a list."""

    def find_out() -> bool:
        try:
            return bool(guarded_actions(work, task))
        except (IntegrityError, PolicyUnavailable):
            return True

    return work.once(("needs approval", task.uid), find_out)
