"""What stands between a pending action and its start. The effect gate is asked, just as the agent would ask it.

Its answer allows nothing, so it is no decision for the log.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from gateway.model.decision import ActionNeeds, Decision
from gateway.model.errors import Gone, IntegrityError, NotFound, PolicyUnavailable
from gateway.model.identity import Caller
from gateway.service.core import actions, asker, budgets, checkpoints, facts, halts, ledger
from gateway.service.core.authority import OpenTask
from gateway.service.core.facts import Facts
from gateway.service.core.work import UnitOfWork

_ABOUT_THE_TASK = {"task_paused", "task_closed", "identity_revoked", "not_owner", "role_missing"}

Ask = Callable[[Facts], Decision]


@dataclass(frozen=True)
class Standing:
    action: Facts = field(repr=False)
    needs: ActionNeeds
    status: str
    obstacles: list[str] = field(default_factory=list)
    """The codes of the gate's other reasons. Their messages are the agent's, since they can quote its record."""


def standings(
    work: UnitOfWork, task: OpenTask, pending: list[Facts], seen: dict[str, ActionNeeds], ask: Ask
) -> list[Standing]:
    """`seen` is what policy said of each for a view, which knows neither the agent's token nor its record."""
    head = None
    if pending:
        with suppress(Gone, NotFound, IntegrityError):
            head = facts.checkpoint_facts(task, checkpoints.load(work, task))
    return [_standing(work, task, action, seen[action["digest"]], head, ask) for action in pending]


def guarded_actions(work: UnitOfWork, task: OpenTask) -> list[Standing]:
    refs = actions.listed(task)
    pending = [facts.action_facts(work, task, ref.digest, task.family.get(ref.chunk)) for ref in refs]
    if not pending:
        return []
    ask, document = work.context.policy.decide, facts.policy_input(work, "view", task, {"actions": pending})
    seen = budgets.ask_with_usage(work, task, document, ask).needs
    found = standings(work, task, [action for action in pending if action["digest"] in seen], seen, ask)
    return [each for each in found if each.needs.approvals_required]


def may_need_approval(work: UnitOfWork, task: OpenTask) -> bool:
    """True also when it cannot be told, so that one broken task neither hides nor spoils a list."""

    def find_out() -> bool:
        try:
            return bool(guarded_actions(work, task))
        except (IntegrityError, PolicyUnavailable):
            return True

    return work.once(("needs approval", task.uid), find_out)


def _standing(
    work: UnitOfWork, task: OpenTask, action: Facts, needs: ActionNeeds, head: Facts | None, ask: Ask
) -> Standing:
    if action["redacted"] or actions.has_run(task, action["digest"]):
        return Standing(action, needs, "redacted" if action["redacted"] else "started")
    awaits, codes = needs.approvals_valid < needs.approvals_required, set[str]()
    if head is not None:
        try:
            decision, as_the_agent = _ask_the_gate(work, task, action, head, ask)
        except PolicyUnavailable:
            codes = {"policy_unavailable"}
        else:
            codes = {reason.code for reason in decision.reasons}
            awaits = "approval_required" in codes
            needs = decision.needs.get(action["digest"]) or _agreeing(needs, awaits)
            codes = codes - _ABOUT_THE_TASK - {"approval_required"} if as_the_agent else set()
    if halts.covering(work.tenant, task, [action["name"]]):
        codes.add("halted")
    return Standing(action, needs, "awaiting_approval" if awaits else "blocked" if codes else "ready", sorted(codes))


def _ask_the_gate(work: UnitOfWork, task: OpenTask, action: Facts, head: Facts, ask: Ask) -> tuple[Decision, bool]:
    """Also returns whether the agent's own token was known. A stand-in would be denied for what it lacks."""
    record, known = task.authority, asker.recall(task)
    stand_in = Caller(identity=record.owner, tenant=work.tenant.name, roles=("agent",), expires_at=0)
    caller, source = known or (stand_in.model_copy(update={"scopes": tuple(record.scopes)}), "local")
    terms = (record.request_terms or {}).get(action["digest"])
    starts = ledger.starts_named(task.family, action["name"])
    effect = {"key": (terms and terms.effect) or "", "repeat": False, "earlier_with_name": starts, "preview": True}
    document = facts.policy_input(work, "effect", task, head | {"action": action, "effect": effect}, caller)
    return budgets.ask_with_usage(work, task, document | {"source": source}, ask), known is not None


def _agreeing(needs: ActionNeeds, awaits: bool) -> ActionNeeds:
    """An older policy gives no numbers at the gate, and a rule of the team's own may ask for approval by its code."""
    required, valid = needs.approvals_required, needs.approvals_valid
    return needs.model_copy(update={"approvals_required": max(required, valid + 1) if awaits else min(required, valid)})
