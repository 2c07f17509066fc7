"""Budgets. Policy defines them and decides; this shows it what is used, and counts a start in the start's own commit.

An answer names the budgets that cover the actions at hand. The gateway remembers that, and shows their usage with its
next question about those actions. It asks a second time only if the answer names others than it showed.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from gateway.model.decision import Budget, Decision
from gateway.model.encoding import timestamp
from gateway.model.errors import PolicyUnavailable
from gateway.service.core import meters
from gateway.service.core.authority import OpenTask
from gateway.service.core.context import GATEWAY
from gateway.service.core.facts import Facts
from gateway.service.core.records import Charge, EffectRecord
from gateway.service.core.work import UnitOfWork

_CHARGES_KEPT = 64
"""On one effect, for giving back. Older ones still count."""


def ask_with_usage(work: UnitOfWork, task: OpenTask, document: Facts, ask: Callable[[Facts], Decision]) -> Decision:
    """For `effect` and `view`. It leaves in `document` the `budgets` that the answer rests on."""
    starting = document["operation"] == "effect"
    at_hand = [document["action"]] if starting else document["actions"]
    question = (work.tenant.name, *sorted({action["name"].lower() for action in at_hand}))
    shown = work.context.known_budgets.get(question)
    for _ in range(2):
        if shown and starting and work.by_holder:
            identity = work.request.caller.identity
            task.authority.spender = None if identity == task.authority.owner else identity
        document["budgets"] = {name: usage(work, _meter(task, name, each)[0], each) for name, each in shown.items()}
        decision = ask(document)
        if (decision.budgets or {}) == shown:
            return decision
        shown = decision.budgets or {}
        work.context.known_budgets.put(question, shown)
    raise PolicyUnavailable("the policy named other budgets each time it was asked; try again, or correct the policy")


def usage(work: UnitOfWork, meter: list[str], budget: Budget) -> Facts:
    slices = meters.slices(work.tenant, meter, work.now - budget.window_seconds)
    used = Fraction(sum(each.amount for each in slices))
    return budget.model_dump() | {
        "used": _number(used),
        "remaining": _number(max(_exact(budget.limit) - used, Fraction())),
        "more_at": timestamp(slices[0].last + budget.window_seconds) if slices else None,
    }


def reserve(work: UnitOfWork, task: OpenTask, decision: Decision, arguments: dict[str, Any]) -> list[Charge]:
    """Count a start against each budget that its allow names, whether or not it fits."""
    charges = []
    for name, budget in (decision.budgets or {}).items():
        amount = 1 if budget.sum is None else arguments.get(budget.sum)
        if isinstance(amount, bool) or not isinstance(amount, int | float) or amount < 0:
            raise PolicyUnavailable("the policy allowed an amount that its budget cannot count; correct the policy")
        if amount:
            meter, holder = _meter(task, name, budget)
            when = {"at": work.now, "window": budget.window_seconds}
            charges.append(Charge(meter=meter, holder=holder, amount=str(_exact(amount)), **when))
            meters.add(work.tenant, charges[-1])
    return charges


def with_earlier(earlier: EffectRecord | None, charges: list[Charge]) -> list[Charge] | None:
    """An effect keeps the charges of all its attempts, until they are given back."""
    standing = [charge for charge in (earlier and earlier.charges) or () if not charge.returned]
    return [*standing[-_CHARGES_KEPT:], *charges] or None


def give_back(work: UnitOfWork, charges: list[Charge]) -> list[Charge]:
    for charge in charges:
        if not charge.returned:
            meters.add(work.tenant, charge.model_copy(update={"amount": f"-{charge.amount}"}))
    return [charge.model_copy(update={"returned": True}) for charge in charges]


def settle(work: UnitOfWork, task: OpenTask, effect: EffectRecord, status: str, *, by_operator: bool) -> list[Charge]:
    """The effect's charges after this outcome. What was given back counts again if the effect was done after all."""
    charges = effect.charges or []
    if status == "failed":
        return give_back(work, charges) if by_operator else charges
    if not any(charge.returned for charge in charges):
        return charges
    of_last_attempt = [charge for charge in charges if charge.at == charges[-1].at]
    again = {tuple(c.meter): c.model_copy(update={"at": work.now, "returned": None}) for c in of_last_attempt}
    for charge in again.values():
        meters.add(work.tenant, charge)
    # A worker's outcome is not witnessed before it is answered, and this event is.
    work.emit("steer", task, operation="count_again", actor=GATEWAY, reasons=["done_after_all"])
    return list(again.values())


def meter_of(name: str, budget: Budget) -> list[str]:
    """The part of a meter's key that all holders share. The limit, the window and the pattern are not in it."""
    return [name, budget.per, budget.sum or ""]


def _meter(task: OpenTask, name: str, budget: Budget) -> tuple[list[str], str]:
    """Its key, and what to call its holder. A family's origin outlives erasure and a restore."""
    spender = task.authority.spender or task.authority.owner
    if budget.per == "tenant":
        return [*meter_of(name, budget), "", ""], ""
    if budget.per == "family":
        return [*meter_of(name, budget), "", task.family.record.origin], task.name
    subject = (spender.on_behalf_of if budget.per == "person" else None) or spender.subject
    return [*meter_of(name, budget), spender.issuer, subject.casefold()], subject


def _exact(number: float) -> Fraction:
    """As it is written, so that ten times 0.1 is 1."""
    return Fraction(repr(number))


def _number(value: Fraction) -> int | float:
    """For JSON. If it has more digits than a float, it is rounded down."""
    if value.denominator == 1 or value >= 2**53:
        return math.floor(value)
    nearest = float(value)
    return nearest if _exact(nearest) <= value else math.nextafter(nearest, 0)
