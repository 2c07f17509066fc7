"""Holds what the workers were told against the evidence and the stores."""

from collections import Counter, defaultdict

import jwt

KEEP_LAST = 5


def violations(histories, events, stored):
    """`stored` has the state of each checkpoint that can be read, by its id."""
    saves = [save for history in histories for save in history.saves]
    releases = [release for history in histories for release in history.releases]
    starts = [start for history in histories for start in history.starts]
    return [*_lost(saves, events, stored), *_released(releases, events), *_started(starts, events)]


def _lost(saves, events, stored):
    logged = {event["checkpoint"] for event in events if event["type"] == "save"}
    pruned = {each for event in events if event["type"] == "prune" for each in event["checkpoints"]}
    by_task = defaultdict(list)
    for task, checkpoint, _, _ in saves:
        by_task[task].append(checkpoint)
    for task, checkpoint, state, milestone in saves:
        if checkpoint not in logged:
            yield f"{checkpoint} was acknowledged, and has no save event"
        if checkpoint in pruned and (milestone or checkpoint in by_task[task][-KEEP_LAST:]):
            yield f"{checkpoint} was pruned, though the rule keeps it"
        if checkpoint not in pruned and stored.get(checkpoint) != state:
            yield f"{checkpoint} was acknowledged, and is lost or changed"


def _released(releases, events):
    members = ("token", "task", "checkpoint", "epoch")
    logged = {tuple(event[name] for name in members) for event in events if event["type"] == "release"}
    named = [(jwt.decode(token, options={"verify_signature": False})["jti"], *rest) for token, *rest in releases]
    for token, count in Counter(token for token, *_ in named).items():
        if count > 1:
            yield f"{token} released {count} times"
    yield from (f"the release by {release[0]} has no event" for release in named if release not in logged)


def _started(starts, events):
    yield from (f"the effect {key} started {count} times" for (_, key), count in Counter(starts).items() if count > 1)
    logged = sum(event["type"] == "effect_start" and not event.get("repeat") for event in events)
    if logged < len(set(starts)):
        yield f"{len(set(starts))} effects started, and {logged} have an event"
