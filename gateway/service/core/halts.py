"""The kill switch. It is checked in code, so it holds under any policy."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from gateway.model.errors import Denied, Reason
from gateway.service.core import labels
from gateway.service.core.authority import OpenTask
from gateway.service.core.facts import Facts
from gateway.service.core.records import HaltRecord
from gateway.service.core.tenant import Tenant

_STOPPED = frozenset({"request_token", "resume", "renew_grant", "effect"})


def require_none(tenant: Tenant, task: OpenTask | None, document: Facts) -> None:
    """`document` is the policy's input. A resume is about the actions that its checkpoint declares and has not done."""
    if not tenant.record.halts or task is None or document["operation"] not in _STOPPED:
        return
    if document["operation"] == "effect":
        names = [document["action"]["name"]]
    else:
        names = [action["name"] for action in document["actions"] if action["ledger"] != "done"]
    if halt := covering(tenant, task, names):
        message = f"an operator has halted this work; try again once they have lifted the halt {halt.id}"
        raise Denied([Reason("halted", message)])


def covering(tenant: Tenant, task: OpenTask, action_names: Collection[str]) -> HaltRecord | None:
    """A halt applies where all that it names matches."""
    carried = labels.ever_carried(task.authority)
    for halt in tenant.record.halts or ():
        named = labels.spelt(halt.agent_type, [halt.tag] if halt.tag else [])
        if carried.issuperset(named) and _matches_any(halt.actions, action_names):
            return halt
    return None


def _matches_any(patterns: list[str] | None, names: Collection[str]) -> bool:
    return patterns is None or any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns for name in names)
