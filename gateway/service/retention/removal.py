"""Pruning checkpoints, deleting a task, erasing a family, and freeing the chunks that nothing needs."""

import logging
from collections.abc import Iterator
from typing import Any

from gateway.model.errors import GatewayError, InvalidValue, NotFound
from gateway.model.requests import Prune
from gateway.model.transport import Call
from gateway.sealing import tree
from gateway.sealing.cipher import damaged
from gateway.service.core import actions, checkpoints, commit, ledger
from gateway.service.core.authority import Family, OpenTask
from gateway.service.core.checkpoints import Checkpoint
from gateway.service.core.context import Context, Visit
from gateway.service.core.decisions import require
from gateway.service.core.facts import checkpoint_facts
from gateway.service.core.work import Scene
from gateway.service.retention.legal_hold import require_no_hold
from gateway.service.tasks.steering import close
from gateway.storage.tables import checkpoints as checkpoint_rows
from gateway.storage.tables import families, tasks

log = logging.getLogger("gateway.service")


def prune(scene: Scene, ask: Prune) -> dict[str, Any]:
    task = scene.task()
    rows = [checkpoint_rows.find(scene.tx, task.uid, wanted) for wanted in dict.fromkeys(ask.checkpoint_ids)]
    allowed = require(scene, "prune", task, {"request": {"checkpoint_ids": [row.id for row in rows if row]}})
    require_no_hold(task)
    if None in rows:
        raise checkpoints.not_found()
    doomed = [checkpoints.opened(scene, task, row) for row in rows if row and not row.pruned]
    ids, ended = {checkpoint.id for checkpoint in doomed}, []
    if task.record.head in ids:
        head = checkpoints.nearest_kept(scene, task, task.record.head, ids)
        if head is None:
            raise InvalidValue(
                "that would leave the task nothing to resume from; keep one, or delete the task", code="last_checkpoint"
            )
        if task.record.status in ("active", "paused"):  # so this is a rewind as well
            new_head = checkpoints.load(scene, task, head)
            require(scene, "rewind", task, checkpoint_facts(task, new_head), checkpoint=head)
            ended = actions.go_back_to(task, new_head.record)
        checkpoints.set_head(task, "", head)
    drop(scene, task, doomed, decision=allowed.id, approvals=ended or None)
    scene.witnessed = True
    return {"pruned": [checkpoint.id for checkpoint in doomed], "checkpoint_id": task.record.head}


def drop(scene: Scene, task: OpenTask, doomed: list[Checkpoint], **event: Any) -> None:
    """Their labels stay, so that asking for one says that it is gone and not that it never was."""
    ids = [checkpoint.id for checkpoint in doomed]
    for checkpoint in doomed:
        if task.index.get("label", checkpoint.namespace, checkpoint.label) in (None, checkpoint.id):
            task.index.put("attached", checkpoint.namespace, checkpoint.label, value=None)
    ruled = {rule.tag for rule in scene.context.settings.retention.rules}
    carried = {tag for checkpoint in doomed for tag in checkpoint.about.get("tags", ()) if tag in ruled}
    task.record.former_tags = sorted({*task.record.former_tags, *carried})
    scene.writes.append(lambda tx: checkpoint_rows.mark_pruned(tx, task.uid, ids))
    scene.record("prune", task, checkpoints=ids, **event)
    _sweep_afterwards(scene, task.family)


def delete(scene: Scene, _: None) -> None:
    task = scene.task()
    allowed = require(scene, "delete", task)
    require_no_hold(task)
    remove(scene, task, decision=allowed.id)


def remove(scene: Scene, task: OpenTask, **event: Any) -> None:
    """The record stays, with the family's ledger, for an owner who starts the same task again."""
    ended = close(task)
    task.record.status, task.record.instruction, task.record.tags = "deleted", None, []
    scene.writes.append(lambda tx: checkpoint_rows.mark_all_pruned(tx, task.uid))
    scene.record("delete", task, approvals=ended, **event)
    scene.witnessed = True
    _sweep_afterwards(scene, task.family)


def erase(scene: Scene, _: None) -> None:
    tenant, name = scene.tenant.name, scene.path["task"]
    live = scene.find_task(name)
    named = [live] if live else [scene.open_task(row) for row in scene.rows(lambda tx: tasks.deleted(tx, tenant, name))]
    if not named:
        raise NotFound("this tenant has no task with that id, or it is erased already", code="task_not_found")
    one_of_each_family = {task.family.id: task for task in named}.values()
    decisions = [require(scene, "erase", task).id for task in one_of_each_family]
    for task, decision in zip(one_of_each_family, decisions, strict=True):
        for member in members(scene, task.family.id):
            require_no_hold(member)
            scene.record("erase", member, decision=decision if member is task else None)
        erase_family(scene, task.family.id)


def erase_family(scene: Scene, family: str) -> None:
    tenant, context = scene.tenant.name, scene.context

    def free_chunks() -> None:
        try:
            finish_erasure(context, family)
        except GatewayError as error:  # the key is destroyed all the same
            log.warning("what is left of the erased %s waits for `gateway retention run`: %s", family, error.code)

    scene.writes.append(lambda tx: tasks.erase_family(tx, tenant, family))
    # Before the commit, because afterwards no retry could find the task to tell the witness of it.
    scene.writes.append(lambda _: context.witness.withdraw(tenant, {family: {"erased": True}}))
    scene.witnessed = True
    scene.afterwards.append(free_chunks)


def finish_erasure(context: Context, family: str) -> None:
    """Delete the chunks, which nothing can read any more, and the database's stray copies of the key."""
    database, store = context.storage.database, context.storage.chunks
    families.purge_erased_keys(database)
    with database.write() if store.in_database else database.read() as tx:
        store.delete(tx, family, store.names(tx, family))
    with database.write() as tx:
        tasks.update_family(tx, family, untidy=False)


def members(scene: Scene, family: str) -> list[OpenTask]:
    tenant = scene.tenant.name
    rows = scene.rows(lambda tx: tasks.in_family(tx, tenant, family))
    return [scene.open_task(row) for row in rows if row.wrapped_key is not None]


def sweep(context: Context, tenant: str, family_id: str) -> int:
    """Delete the family's chunks that no checkpoint, action or result needs. Returns how many."""

    def use_case(scene: Scene) -> int:
        relatives = members(scene, family_id)
        if not relatives or not relatives[0].family.record.unswept:
            return 0
        family, store = relatives[0].family, context.storage.chunks
        roots = {*ledger_roots(family), *(root for task in relatives for root in _task_roots(scene, task))}
        # A second run holds the locks. It usually differs by a save or two, and reads only those.
        walked, needed = scene.once("needed", lambda: (roots, tree.reachable(family.chunks, roots)))
        if not walked <= roots:
            walked, needed = set(), set()
        garbage = store.names(scene.tx, family_id) - needed - tree.reachable(family.chunks, roots - walked)
        family.record.unswept, family.changed = False, True
        scene.writes.append(lambda tx: store.delete(tx, family_id, garbage))
        return len(garbage)

    return commit.run(context, Visit.by_gateway(tenant, Call("sweep")), use_case)


def _sweep_afterwards(scene: Scene, family: Family) -> None:
    def try_sweep() -> None:
        try:
            sweep(scene.context, scene.tenant.name, family.id)
        except GatewayError as error:  # the checkpoints are gone all the same
            log.warning("unused chunks of %s are left for `gateway retention run`: %s", family.id, error.code)

    family.record.unswept = family.changed = True
    scene.afterwards.append(try_sweep)


def ledger_roots(family: Family) -> Iterator[str]:
    for value in family.ledger.values():
        if isinstance(value, list):
            yield value[0]
    for effect in ledger.every(family):
        yield from filter(None, (effect.action.chunk, effect.result))


def record_roots(task: OpenTask) -> Iterator[str]:
    """What the task needs besides its checkpoints."""
    record = task.record
    yield from (ref.chunk for ref in record.declared + record.requested + record.started)
    for rejection in record.rejections:
        yield from filter(None, (rejection.action.chunk, rejection.note))
    if record.status == "deleted":
        return
    for value in task.index.values():
        if isinstance(value, dict):
            yield from (name for name, _ in value.values())


def _task_roots(scene: Scene, task: OpenTask) -> Iterator[str]:
    yield from record_roots(task)
    if task.record.status == "deleted":
        return
    for _, row in checkpoints.rows_newest_first(scene, task):
        if row is None:
            raise damaged("checkpoint")
        if not row.pruned:
            manifest = checkpoints.verified_manifest(scene, task, row)
            yield from (manifest.state, manifest.about)
