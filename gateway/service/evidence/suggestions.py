"""Drafts entries of data.json for the actions that agents have asked for and policy does not list."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from gateway.model.decision import Decision
from gateway.model.encoding import from_timestamp
from gateway.service.evidence.decision_log import DecisionLog

_UNLISTED = "action_unlisted"
_READING = {"get", "list", "read", "search", "find", "lookup", "view", "describe", "count"}
_MOST_ARGUMENTS = 50


@dataclass
class Seen:
    """One action's name, in whatever case."""

    name: str
    calls: int = 0
    arguments: list[str] = field(default_factory=list)
    """Their names. Values are left out."""

    @property
    def entry(self) -> dict[str, Any]:
        """The name is all there is to go on, so whatever does not begin like a read needs an approval."""
        service, _, rest = self.name.rpartition(".")
        verb = re.split(r"[_-]|(?<=[a-z])(?=[A-Z])", rest)[0].lower()
        prefix = (service or rest).lower()
        return {"scope": f"{prefix}:read"} if verb in _READING else {"scope": f"{prefix}:write", "approvals": 1}


def unlisted(
    logs: Iterable[DecisionLog], decide: Callable[[dict[str, Any]], Decision], since: float | None
) -> list[Seen]:
    """`decide` is today's policy, which may have listed some of them meanwhile."""
    found: dict[str, Seen | None] = {}
    for log in logs:
        for entry in log.newest_first():
            event = entry.event
            if since is not None and from_timestamp(event.time) < since:
                continue
            if event.operation != "effect" or _UNLISTED not in [*(event.warnings or ()), *(event.reasons or ())]:
                continue
            if (recorded := log.open(entry)).status != "kept":
                continue
            action = recorded.input["action"]
            if (name := action["name"].lower()) not in found:
                found[name] = Seen(action["name"]) if _is_unlisted(decide(recorded.input)) else None
            if seen := found[name]:
                seen.calls += 1
                seen.arguments = sorted({*seen.arguments, *action["arguments"]})[:_MOST_ARGUMENTS]
    return [seen for _, seen in sorted(found.items()) if seen]


def _is_unlisted(decision: Decision) -> bool:
    return any(reason.code == _UNLISTED for reason in (*decision.reasons, *(decision.warnings or ())))
