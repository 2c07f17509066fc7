"""Applies the witness's journal to records that lack some of it: after a restore, or because older ones were put back.

Owners, scopes, statuses and rejections become what the journal last said. An effect that the ledger lacks comes back
as unknown, and a task that the database lacks comes back with no checkpoints. Applying an entry twice changes nothing.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gateway.model.encoding import from_b64, timestamp
from gateway.model.errors import Gone, IntegrityError, NotFound
from gateway.model.events import Event
from gateway.model.jsonvalue import decode
from gateway.sealing.cipher import Cipher, damaged
from gateway.sealing.sealed_map import SealedMap
from gateway.service.core import actions, checkpoints, journal, ledger, log, pins
from gateway.service.core.authority import Family, OpenTask
from gateway.service.core.context import GATEWAY
from gateway.service.core.records import (
    ActionRef,
    EffectRecord,
    JournalEntry,
    RejectionRecord,
    RewindRecord,
    TaskRecord,
)
from gateway.service.core.tenant import Tenant
from gateway.service.core.work import UnitOfWork
from gateway.service.retention import removal
from gateway.service.tasks import steering
from gateway.storage.database.transactions import Row
from gateway.storage.tables import checkpoints as checkpoint_rows
from gateway.storage.tables import events, tasks

# Policy lets nobody approve an action with a placeholder, which is right for one that nobody can see.
_LOST_ARGUMENTS = {"arguments": "[REDACTED:lost_in_restore]"}
_TAKEN_OVER = journal.STANDING - {"name", "status", "epoch", "created_at", "last_rewind", "paused_by_restore"}


@dataclass
class FamilyHistory:
    """The journal's last word on each of a family's tasks, effects and rejections."""

    origin: str = ""
    tasks: dict[str, dict[str, Any]] = field(default_factory=dict)
    effects: dict[str, Any] = field(default_factory=dict)
    rejections: dict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    rewinds: dict[str, dict[float, Any]] = field(default_factory=lambda: defaultdict(dict))
    """All of them, by uid and time."""


@dataclass
class History:
    families: dict[str, FamilyHistory] = field(default_factory=lambda: defaultdict(FamilyHistory))
    published: dict[str, str | None] = field(default_factory=dict)
    entry_ids: set[str] = field(default_factory=set)
    """Of the entries that the witness has."""
    whole: bool = True


@dataclass
class Replayed:
    tasks_changed: list[str] = field(default_factory=list)
    lost_tasks: list[str] = field(default_factory=list)
    lost_effects: list[dict[str, Any]] = field(default_factory=list)


class Counts(NamedTuple):
    """What a task's record must have reached."""

    version: int = 0
    epoch: int = 0
    seq: int = 0


def read_history(
    work: UnitOfWork, after: int, erased: Collection[str] = (), only: Collection[str] | None = None
) -> History:
    """The witness's entries numbered above `after`, and those still in the outbox."""
    tenant, witness, history = work.tenant, work.context.witness, History()
    seen, found = witness.head(tenant.name), list[tuple[JournalEntry, Any]]()

    def keep(entry: JournalEntry) -> None:
        changes = decode(tenant.cipher.decrypt("journal", "", from_b64(entry.changes)))
        if only is None or not changes["families"].keys().isdisjoint(only):
            found.append((entry, changes))

    with suppress(IntegrityError):
        for entry in witness.entries(tenant.name, seen, after) if seen else ():
            keep(entry)
            history.entry_ids.add(entry.id)
    history.whole = seen is not None and len(history.entry_ids) >= seen.journal.count - after
    for entry in tenant.record.outbox:
        if entry.id not in history.entry_ids:
            keep(entry)

    keys: dict[str, dict[str, str]] = {}
    for _, changes in sorted(found, key=lambda pair: (pair[0].generation, pair[0].number)):
        history.published |= changes["published"]
        for family_id, told in changes["families"].items():
            if family_id in erased or (only is not None and family_id not in only):
                continue
            family = history.families[family_id]
            family.origin, family.tasks = told["origin"], family.tasks | told["tasks"]
            for uid, standing in told["tasks"].items():
                if rewind := standing.get("last_rewind"):
                    family.rewinds[uid].setdefault(rewind["at"], rewind)
            if "actions" in told:
                if family_id not in keys:
                    keys[family_id] = witness.family_keys(tenant.name, family_id)
                history.whole &= _add_actions(work, family_id, family, told, keys[family_id])
    return history


def open_family(work: UnitOfWork, family_id: str) -> list[OpenTask]:
    """Its tasks, whatever their age. Raises if the family's own row is damaged, or is gone while theirs are not."""
    tenant = work.tenant.name
    for row in work.rows(lambda tx: tasks.family_row(tx, tenant, family_id)):
        work.families.setdefault(family_id, work.family_in(row))
    members = work.members(family_id, checked=False)
    if family_id not in work.families and tasks.in_family(work.tx, tenant, family_id):
        raise damaged("family record")
    return members


def outdated_since(work: UnitOfWork, family_id: str, members: list[OpenTask]) -> int | None:
    """None if the family's records are the present ones. Otherwise the last journal entry that they all reflect."""
    tenant, family = work.tenant, work.families.get(family_id)
    if family is None or not members:
        return 0 if pins.of(tenant, family_id).pin else None
    drawn = [task.as_read[0] for task in members if not pins.is_current(tenant, task)]
    if not all(pins.is_family_current(tenant, task) for task in members):
        drawn.append(family.as_read[0])
        if take_stored_root(family.ledger):  # which can be of any age
            return 0
    if len(members) < (family.record.tasks or 0):
        return 0
    return min((pins.entry_number(tenant, pin) for pin in drawn), default=None)


def is_outdated(work: UnitOfWork, task: OpenTask) -> bool:
    """Also if it lacks events that have yet to join the log, which the pins do not know of."""
    current = pins.is_current(work.tenant, task) and pins.is_family_current(work.tenant, task)
    return not current or bool(_later_events(work, task))


def catch_up_counts(work: UnitOfWork, task: OpenTask, logged: Counts | None = None) -> None:
    """So that no event's version, lease or checkpoint's number is given out twice. Call it before any event."""
    record, family, logged = task.authority, task.family, logged or Counts()
    later = _later_events(work, task)
    # Not the record's own version, which is ahead of the log if a restore abandoned its events.
    newest = _authentic(work, filter(None, [events.last_of_task(work.tx, task.uid)]))
    versions = [event.task_version or 0 for event in later + newest]
    record.version = max([logged.version, pins.of(work.tenant, task.uid).version, *versions])
    record.epoch = max([record.epoch, logged.epoch, *(event.epoch or 0 for event in later)])
    record.seq = max(record.seq, logged.seq, checkpoint_rows.last_seq(work.tx, task.uid))
    family.record.version = max(family.record.version, record.family_version, pins.of(work.tenant, family.id).version)
    family.changed = True
    if record.status != "deleted":
        take_stored_root(task.index)


def drop_unreadable_actions(task: OpenTask) -> None:
    """A record from before a restore can name chunks that the restore lost. The agent can ask for those again."""

    def is_readable(ref: ActionRef) -> bool:
        try:
            return bool(task.family.get(ref.chunk))
        except IntegrityError:
            return False

    record = task.authority
    for refs in (record.declared, record.requested, record.started):
        refs[:] = filter(is_readable, refs)
    record.rejections = [rejection for rejection in record.rejections if is_readable(rejection.action)]


def reapply_standing(work: UnitOfWork, task: OpenTask, history: FamilyHistory, *, restored: bool) -> bool:
    """Returns whether that changed anything. The caller stops the task for review, and records why."""
    if task.uid not in history.tasks or task.authority.status == "deleted":
        return False
    task.authority.approvals = []  # the log may have ended them already
    record, before = task.authority, task.authority.model_copy(deep=True)
    told = TaskRecord.model_validate(history.tasks[task.uid] | {"generation": 0, "updated_at": 0})
    for name in _TAKEN_OVER:
        setattr(record, name, getattr(told, name))
    task.add_principals(before.principals)
    for _, rewind in sorted(history.rewinds[task.uid].items()):
        _rewind_again(work, task, RewindRecord.model_validate(rewind), restored)
    _reapply_rejections(task, history)
    if record.status == "paused":  # whether anybody still wants it to be
        record.paused_by_restore = told.status == "active" or told.paused_by_restore or None
    if told.status == "deleted":
        removal.remove(work, task, actor=GATEWAY)
    elif told.status in ("completed", "terminated") and record.status != told.status:
        record.status = told.status
        actions.close(task)
    changed = record != before
    record.epoch = max(record.epoch, told.epoch)
    return changed


def bring_back_tasks(work: UnitOfWork, family_id: str, history: FamilyHistory, report: Replayed, cause: str) -> None:
    """Those that the database has no row for. Call it once every other task has its standing, and so its id, back."""
    for uid, standing in history.tasks.items():
        if uid in work.tasks:
            continue
        family = work.families.get(family_id) or work.new_family(history.origin, family_id)
        task = work.new_task(family, uid, **standing)
        family.record.tasks = sum(other.family is family for other in work.tasks.values())
        if task.authority.status != "deleted":
            _free_id(work, task, report)
        catch_up_counts(work, task)
        if task.authority.seq:  # rows that outlived the task's own: an operator can rewind to one, if it has its key
            task.stop_for_review()
            if family.new_key is not None:
                work.writes.append(lambda tx, uid=uid: checkpoint_rows.mark_all_pruned(tx, uid))  # type: ignore[misc]
        task.fence()
        _reapply_rejections(task, history)
        work.emit("steer", task, operation="reapply", actor=GATEWAY, reasons=[cause], target=task.authority.owner)
        if task.authority.status == "deleted":
            work.emit("delete", task, actor=GATEWAY)
        else:
            report.lost_tasks.append(task.name)


def bring_back_effects(work: UnitOfWork, family_id: str, history: FamilyHistory, report: Replayed) -> None:
    family = work.families[family_id]
    for told in filter(None, history.effects.values()):
        with suppress(IntegrityError):  # a damaged part of the ledger refuses the effect just as well
            if lost := _lost_effect(family, told):
                task = work.tasks.get(lost.task_uid) or work.tasks[next(iter(history.tasks))]
                _bring_back(work, task, lost)
                report.lost_effects.append(shown_lost_effect(family, lost))


def families_with_lost_effects(tenant: Tenant) -> dict[str, bool]:
    """By id. Their effects may have been settled since."""
    return tenant.lookup("lost effects") or {}


def shown_lost_effect(family: Family, lost: EffectRecord) -> dict[str, Any]:
    return {
        "task_id": lost.task,
        "key": lost.key,
        "action_name": lost.name,
        "idempotency_key": ledger.idempotency_key(family, lost),
        "started_at": timestamp(lost.started_at),
    }


def _add_actions(work: UnitOfWork, family_id: str, history: FamilyHistory, told: Any, keys: dict[str, str]) -> bool:
    """False if the witness has lost the family's key."""
    try:
        key = work.tenant.cipher.decrypt("journal key", family_id, from_b64(keys[told["key"]]))
    except (IntegrityError, KeyError, ValueError):
        return False
    found = decode(Cipher(key, work.tenant.name, family_id).decrypt("journal", "", from_b64(told["actions"])))
    history.effects |= found["effects"]
    for uid, rejections in found["rejections"].items():
        history.rejections[uid] |= rejections
    return True


def _later_events(work: UnitOfWork, task: OpenTask) -> list[Event]:
    return _authentic(work, events.after_version(work.tx, task.uid, task.as_read[1]))


def _authentic(work: UnitOfWork, rows: Iterable[Row]) -> list[Event]:
    return [Event.model_validate_json(row.leaf) for row in rows if log.is_authentic(work.tenant.cipher, row)]


def take_stored_root(sealed_map: SealedMap) -> bool:
    pointer = sealed_map.pointer
    with suppress(IntegrityError):
        sealed_map.take_stored_root()
    return sealed_map.pointer != pointer


def _rewind_again(work: UnitOfWork, task: OpenTask, rewind: RewindRecord, restored: bool) -> None:
    record = task.authority
    if record.last_rewind is not None and record.last_rewind.at >= rewind.at:
        return
    # In a backup, all that follows the checkpoint is from before the rewind, or rests on what is.
    last = record.seq if restored else min(record.seq, rewind.seq)
    with suppress(IntegrityError, NotFound, Gone):  # the backup may be older than the checkpoint
        target = checkpoints.load(work, task, rewind.checkpoint)
        steering.abandon_all_after(task, target, rewind.model_copy(update={"seq": last}))
        checkpoints.set_head(task, "", target.id)
        actions.go_back_to(task, target.claimed)
    record.last_rewind = rewind


def _free_id(work: UnitOfWork, task: OpenTask, report: Replayed) -> None:
    """Creating a task is not witnessed, so a backup can hold one that an earlier restore lost, and whose id has been
    used again since. The later task keeps the id.
    """
    row = tasks.find(work.tx, work.tenant.name, task.name)
    if row is not None and not work.withdrawals.get(row.family, {}).get("erased"):
        try:
            work.open_task(row)
        except IntegrityError:  # a task that cannot be read is not deleted
            task.authority.status = "deleted"
            return
    for rival in [other for other in work.tasks.values() if other.name == task.name and other is not task]:
        if rival.authority.status == "deleted" or rival.family.erased:
            continue
        if rival.authority.legal_hold or rival.authority.created_at > task.authority.created_at:
            task.authority.status = "deleted"
            return
        rival.authority.approvals = []
        removal.remove(work, rival, actor=GATEWAY, reasons=["id_used_again"])
        report.tasks_changed.append(rival.name)


def _reapply_rejections(task: OpenTask, history: FamilyHistory) -> None:
    for digest, told in history.rejections[task.uid].items():
        present = actions.rejection_of(task, digest)
        if told is None or present is None or present.at != told["at"]:
            actions.forget_rejection(task, digest)
        if told is not None and actions.rejection_of(task, digest) is None:
            ref = _action_ref(task.family, told, actions.find(task, digest))
            task.authority.rejections.append(RejectionRecord.model_validate(_members(told) | {"action": ref}))
            task.authority.requested = [other for other in task.authority.requested if other.digest != digest]


def _lost_effect(family: Family, told: dict[str, Any]) -> EffectRecord | None:
    present = ledger.find(family, told["key"])
    if present is not None and (present.status == "done" or present.action.digest != told["digest"]):
        return None
    if present is not None and present.started_at >= told["started_at"]:
        # The ledger has the start. It may still lack an operator's word that this attempt was done.
        may_be_done = told["status"] == "done" or told.get("lost")
        if present.lost or present.started_at > told["started_at"] or not may_be_done:
            return None
    ref = _action_ref(family, told, ledger.action(family, told["digest"]))
    return EffectRecord.model_validate(_members(told) | {"action": ref, "status": "unknown", "lost": True})


def _bring_back(work: UnitOfWork, task: OpenTask, lost: EffectRecord) -> None:
    record = task.authority
    lost.action = next(
        (ref for ref in record.declared + record.requested if ref.digest == lost.action.digest), lost.action
    )
    ledger.put(task.family, lost, starts=1)
    if record.status in ("active", "paused"):  # so that the task's view lists it
        record.requested = [ref for ref in record.requested if ref.digest != lost.action.digest]
        record.started += [] if lost.action in record.started else [lost.action]
    work.emit("effect_lost", task, actor=GATEWAY, effect=ledger.effect_mac(task.family, lost.key))
    with suppress(IntegrityError):
        ledger.note_run(work.tenant, task, lost.action.digest)
        if task.family.id not in (families := families_with_lost_effects(work.tenant)):
            work.tenant.remember("lost effects", value=families | {task.family.id: True})


def _action_ref(family: Family, told: dict[str, Any], known: ActionRef | None) -> ActionRef:
    return known or ActionRef(digest=told["digest"], chunk=family.put({"arguments": _LOST_ARGUMENTS} | told["action"]))


def _members(told: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in told.items() if name != "digest"}
