"""Sealing checkpoints, and finding and verifying them again."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gateway.model.encoding import from_timestamp
from gateway.model.errors import Gone, NotFound
from gateway.model.jsonvalue import RawJson
from gateway.model.seal import Manifest, Seal
from gateway.sealing import tree
from gateway.sealing.cipher import damaged
from gateway.service.core.authority import OpenTask
from gateway.service.core.compromised_keys import require_trusted_seal
from gateway.service.core.work import UnitOfWork
from gateway.storage.database.transactions import Row
from gateway.storage.tables import checkpoints

_BATCH = 100
_SHOWN = ("size", "namespace", "label", "agent", "schema_version", "milestone")


@dataclass(frozen=True)
class Checkpoint:
    """One whose seal held, and that is this task's. Whether it may be read is for policy to say."""

    manifest: Manifest
    about: dict[str, Any] = field(repr=False)
    """The record, the metadata and the rest of what describes the state. What is at its default is left out."""

    @property
    def id(self) -> str:
        return self.manifest.checkpoint

    @property
    def seq(self) -> int:
        return self.manifest.seq

    @property
    def saved_at(self) -> float:
        return from_timestamp(self.manifest.saved_at)

    @property
    def size(self) -> int:
        return int(self.about["size"])

    @property
    def namespace(self) -> str:
        return str(self.about.get("namespace", ""))

    @property
    def label(self) -> str:
        """What its attachments are kept under."""
        return str(self.about.get("label", self.id))

    @property
    def claimed(self) -> dict[str, Any]:
        record: dict[str, Any] = self.about.get("record", {})
        return record


def seal(work: UnitOfWork, task: OpenTask, about: dict[str, Any], decision: str | None, **members: Any) -> Checkpoint:
    """Sign the task's next checkpoint, and make it the head of its namespace. `members` complete the manifest."""
    record, agent = task.authority, about.get("agent", {})
    record.seq += 1
    ended = members.pop("approvals", None)
    manifest = Manifest(
        format=1,
        tenant=work.tenant.name,
        task=task.name,
        task_uid=task.uid,
        seq=record.seq,
        agent_type=agent.get("type"),
        agent_version=agent.get("version"),
        about=task.family.put(about),
        **members,
    )
    signed = Seal.sign(manifest, work.context.keys.signer("seal"))
    checkpoint = Checkpoint(manifest, about)
    set_head(task, checkpoint.namespace, checkpoint.id)
    if "label" in about:
        task.index.put("label", checkpoint.namespace, checkpoint.label, value=checkpoint.id)
    work.writes.append(lambda tx: checkpoints.insert(tx, task.uid, checkpoint.seq, checkpoint.id, signed))
    event = {"checkpoint": checkpoint.id, "seal": signed.digest, "decision": decision, "approvals": ended or None}
    work.emit("save", task, None, checkpoint.seq, **event)
    return checkpoint


def head_id(task: OpenTask, namespace: str) -> str | None:
    found: str | None = task.index.get("head", namespace) if namespace else task.authority.head
    return found or None


def set_head(task: OpenTask, namespace: str, checkpoint_id: str | None) -> None:
    if namespace:
        task.index.put("head", namespace, value=checkpoint_id)
    elif checkpoint_id is not None:
        task.authority.head = checkpoint_id
        task.authority.revision += 1


def load(work: UnitOfWork, task: OpenTask, checkpoint_id: str | None = None) -> Checkpoint:
    """By id, or else the one that the task resumes from."""
    wanted = checkpoint_id or task.authority.head
    row = checkpoints.find(work.tx, task.uid, wanted)
    if row is None:
        if wanted == task.authority.head:
            raise damaged("checkpoint")
        raise not_found()
    return opened(work, task, row)


def not_found() -> NotFound:
    return NotFound("the task has no such checkpoint; pick one from its history", code="checkpoint_not_found")


def opened(work: UnitOfWork, task: OpenTask, row: Row) -> Checkpoint:
    manifest = verified_manifest(work, task, row)
    if row.pruned:
        raise Gone("the checkpoint has been pruned; pick another from the task's history")
    require_trusted_seal(work, row)
    return Checkpoint(manifest, task.family.get(manifest.about))


def verified_manifest(work: UnitOfWork, task: OpenTask, row: Row) -> Manifest:
    if not (isinstance(row.manifest, bytes) and isinstance(row.kid, str) and isinstance(row.signature, bytes)):
        raise damaged("checkpoint")
    signed = Seal(row.manifest, row.kid, row.signature)
    manifest = work.once(signed, lambda: signed.verify(work.context.keys.public()))
    place = (manifest.tenant, manifest.task_uid, manifest.checkpoint, manifest.seq)
    if place != (work.tenant.name, task.uid, row.id, row.seq) or manifest.seq > task.authority.seq:
        raise damaged("checkpoint")
    return manifest


def rows_newest_first(work: UnitOfWork, task: OpenTask, before: int | None = None) -> Iterator[tuple[int, Row | None]]:
    """Each `seq` with its row, which is None if it has gone missing."""
    for last in range(task.authority.seq if before is None else min(task.authority.seq, before - 1), 0, -_BATCH):
        first = max(1, last - _BATCH + 1)
        rows = checkpoints.between(work.tx, task.uid, first, last)
        yield from ((seq, rows.get(seq)) for seq in range(last, first - 1, -1))


def nearest_kept(work: UnitOfWork, task: OpenTask, checkpoint_id: str | None, skip: set[str]) -> str | None:
    """The checkpoint or its closest ancestor that is not pruned, abandoned or in `skip`."""
    while checkpoint_id is not None:
        row = checkpoints.find(work.tx, task.uid, checkpoint_id)
        if row is None:
            raise damaged("checkpoint")
        manifest = verified_manifest(work, task, row)
        if not (row.pruned or row.id in skip or task.is_abandoned(row.seq)):
            return checkpoint_id
        checkpoint_id = manifest.parent
    return None


def attachment_names(task: OpenTask, namespace: str, label: str) -> dict[str, list[Any]]:
    """By key: the value's root chunk and its size."""
    if task.authority.index is None and not task.changed:
        return {}
    return dict(task.index.get("attached", namespace, label) or {})


def read_value(work: UnitOfWork, task: OpenTask, name: str) -> RawJson:
    return work.once(("value", task.family.id, name), lambda: RawJson(tree.read(task.family.chunks, name)))


def described(work: UnitOfWork, task: OpenTask, checkpoint: Checkpoint, *, state: bool) -> dict[str, Any]:
    """A checkpoint as the API shows it. Call it only after an allow."""
    about = checkpoint.about
    answer = {
        "checkpoint_id": checkpoint.id,
        "seq": checkpoint.seq,
        "parent": checkpoint.manifest.parent,
        "saved_at": checkpoint.manifest.saved_at,
        "abandoned": task.is_abandoned(checkpoint.seq),
        **{name: about[name] for name in _SHOWN if name in about},
        "record": checkpoint.claimed,
        "metadata": about.get("metadata", {}),
    }
    if state:
        attached = attachment_names(task, checkpoint.namespace, checkpoint.label)
        answer["state"] = read_value(work, task, checkpoint.manifest.state)
        answer["attachments"] = {key: read_value(work, task, name) for key, (name, _) in attached.items()}
    return answer
