"""Runs recorded decisions against a candidate policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from gateway.model.encoding import from_timestamp
from gateway.model.errors import PolicyUnavailable
from gateway.policy.tooling.offline import OfflinePolicy, differences
from gateway.service.evidence.decision_log import DecisionLog, Recorded

Change = Literal["same", "other_reasons", "now_denied", "now_allowed", "other_terms", "fails", "erased", "damaged"]


@dataclass(frozen=True)
class Replayed:
    recorded: Recorded
    change: Change
    result: dict[str, Any] | None = None
    """The candidate's."""
    error: str | None = None


def replay(
    log: DecisionLog, candidate: OfflinePolicy, *, task: str | None = None, since: float | None = None
) -> Iterator[Replayed]:
    """Newest first. Each decision meets the facts as they were, whatever the candidate said to the ones before it."""
    for entry in log.newest_first(task=task):
        if since is None or from_timestamp(entry.event.time) >= since:
            yield _replayed(log.open(entry), candidate)


def _replayed(recorded: Recorded, candidate: OfflinePolicy) -> Replayed:
    if recorded.status != "kept":
        return Replayed(recorded, recorded.status)
    try:
        result = candidate.decide_as_candidate(recorded.input)[1].as_recorded()
    except PolicyUnavailable as error:
        return Replayed(recorded, "fails", error=str(error))
    changed = set(differences(recorded.result, result))
    if "allow" in changed:
        return Replayed(recorded, "now_allowed" if result["allow"] else "now_denied", result)
    if result["allow"]:
        return Replayed(recorded, "other_terms" if changed - {"needs"} else "same", result)
    return Replayed(recorded, "other_reasons" if "reasons" in changed else "same", result)
