"""A family's effect ledger. It outlives every rewind, fork and deletion."""

import hashlib
from typing import NamedTuple

from gateway.service.core.authority import Family, OpenTask
from gateway.service.core.records import ActionRef, EffectRecord
from gateway.service.core.tenant import Tenant

_OTHER_TASKS = 10


class _Tally(NamedTuple):
    """How often one exact action has started, and how many of its keys stand at each status."""

    chunk: str
    starts: int = 0
    unknown: int = 0
    done: int = 0
    failed: int = 0


def find(family: Family, key: str) -> EffectRecord | None:
    entry = family.ledger.get("effect", key)
    return None if entry is None else EffectRecord.model_validate(entry)


def every(family: Family) -> list[EffectRecord]:
    entries = (EffectRecord.model_validate(value) for value in family.ledger.values() if isinstance(value, dict))
    return sorted(entries, key=lambda entry: (entry.started_at, entry.key))


def put(family: Family, entry: EffectRecord) -> None:
    before = find(family, entry.key)
    counts = (_tally(family, entry.action.digest) or _Tally(entry.action.chunk))._asdict()
    counts[entry.status] += 1
    counts["starts"] += before is None or entry.status == "unknown"
    if before is not None:
        counts[before.status] -= 1
    starts = starts_named(family, entry.name) + entry.counted - (before.counted if before else 0)
    family.ledger.put("effect", entry.key, value=entry.model_dump(exclude_none=True))
    family.ledger.put("action", entry.action.digest, value=list(counts.values()))
    family.ledger.put("name", entry.name.lower(), value=starts)
    family.changed = True


def status_of(family: Family, digest: str) -> str | None:
    tally = _tally(family, digest)
    return None if tally is None else "unknown" if tally.unknown else "done" if tally.done else "failed"


def action(family: Family, digest: str) -> ActionRef | None:
    tally = _tally(family, digest)
    return None if tally is None else ActionRef(digest=digest, chunk=tally.chunk)


def starts_of(family: Family, digest: str) -> int:
    tally = _tally(family, digest)
    return 0 if tally is None else tally.starts


def starts_named(family: Family, name: str) -> int:
    return int(family.ledger.get("name", name.lower()) or 0)


def idempotency_key(family: Family, key: str, digest: str) -> str:
    """It does not depend on the family's key, so it is the same even if a restore loses the task."""
    return hashlib.sha256(f"{family.record.origin}\0{key}\0{digest}".encode()).hexdigest()[:32]


def ran_in(tenant: Tenant, task: OpenTask, digest: str) -> list[str]:
    runs = tenant.lookup("ran", digest) or ()
    return [name for uid, name in runs if uid != task.uid][-_OTHER_TASKS:]


def note_run(tenant: Tenant, task: OpenTask, digest: str) -> None:
    runs = tenant.lookup("ran", digest) or []
    if [task.uid, task.name] not in runs:
        tenant.remember("ran", digest, value=[*runs[-_OTHER_TASKS:], [task.uid, task.name]])


def _tally(family: Family, digest: str) -> _Tally | None:
    value = family.ledger.get("action", digest)
    return None if value is None else _Tally(*value)
