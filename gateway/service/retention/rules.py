"""Which checkpoints the rules keep. A checkpoint stays if any rule that applies keeps it, so a tag never shortens."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from gateway.settings import RetentionRule

_HOUR, _DAY = 3600, 86_400


@dataclass(frozen=True)
class Saved:
    """What the rules know of a checkpoint."""

    id: str
    saved_at: float
    label: str
    namespace: str = ""
    milestone: bool = False
    abandoned: bool = False
    needs: Sequence[str] = ()


def applying(rules: Iterable[RetentionRule], tenant: str, tags: Collection[str]) -> list[RetentionRule]:
    return [rule for rule in rules if rule.tenant in (None, tenant) and (rule.tag is None or rule.tag in tags)]


def has_expired(rules: Collection[RetentionRule], status: str, idle_seconds: float) -> bool:
    """Whether a task that has ended is to be deleted whole."""

    def kept_for(rule: RetentionRule) -> float:
        days = {"completed": rule.keep_completed_days, "terminated": rule.keep_terminated_days}.get(status, "forever")
        return max(_seconds(days), _seconds(rule.keep_all_days))

    return bool(rules) and all(max(0, idle_seconds) >= kept_for(rule) for rule in rules)


def kept(rules: Iterable[RetentionRule], saves: Sequence[Saved], pinned: Iterable[str], now: float) -> set[str]:
    """Ids. `saves` are one task's, newest first. `pinned` stay whatever the rules say."""
    # Counted apart, so that neither a framework's side line nor an abandoned branch pushes the main line out.
    lines: dict[tuple[str, bool], list[Saved]] = defaultdict(list)
    for save in saves:
        lines[save.namespace, save.abandoned].append(save)
    chosen = {save.id for rule in rules for line in lines.values() for save in _kept_by(rule, line, now)}
    return _with_what_they_need(chosen | set(pinned), saves)


def _kept_by(rule: RetentionRule, line: list[Saved], now: float) -> Iterator[Saved]:
    yield from line[: rule.keep_last]
    yield from (save for save in line if rule.keep_milestones and save.milestone)
    yield from (save for save in line if max(0, now - save.saved_at) < _seconds(rule.keep_all_days))
    for period, count in ((_HOUR, rule.keep_hourly), (_DAY, rule.keep_daily)):
        recent = (save for save in reversed(line) if max(0, now - save.saved_at) < count * period)
        yield from {save.saved_at // period: save for save in recent}.values()  # the newest of each


def _with_what_they_need(ids: set[str], saves: Sequence[Saved]) -> set[str]:
    labelled: dict[tuple[str, str], list[Saved]] = defaultdict(list)
    for save in saves:
        labelled[save.namespace, save.label].append(save)
    waiting = [save for save in saves if save.id in ids]
    while waiting:
        save = waiting.pop()
        for label in save.needs:
            needed = labelled.pop((save.namespace, label), [])
            ids.update(other.id for other in needed)
            waiting += needed
    return ids


def _seconds(days: float | str) -> float:
    return math.inf if isinstance(days, str) else days * _DAY
