"""A tenant's log as evidence, complete up to the export's own event."""

from collections.abc import Iterator

from gateway.audit.evidence import Entry, evidence_lines
from gateway.audit.heads import Head, sign_head
from gateway.model.seal import Seal
from gateway.sealing.cipher import damaged
from gateway.service.decisions import require_unless_beside_keys
from gateway.service.scene import Scene
from gateway.storage import events
from gateway.storage.database import Row


def export(scene: Scene, _: None) -> Iterator[bytes]:
    scene.record("export", None, decision=require_unless_beside_keys(scene, "export"))
    scene.witnessed = True
    return _lines(scene)


def _lines(scene: Scene) -> Iterator[bytes]:
    """First read after the commit, when the tenant's tree holds every event."""
    keys, database, tenant = scene.context.keys, scene.context.storage.database, scene.tenant
    size = tenant.record.size
    head = Head(keys.deployment, tenant.name, tenant.record.generation, size, tenant.frontier.root)
    yield from evidence_lines(
        sign_head(head, keys.signer("log")),
        lambda: (_entry(row).leaf for row in events.stream(database, tenant.name, size, with_seals=False)),
        map(_entry, events.stream(database, tenant.name, size, with_seals=True)),
    )


def _entry(row: Row) -> Entry:
    leaf, manifest, kid, signature = (*row, None, None, None)[:4]
    if not isinstance(leaf, bytes):
        raise damaged("event")
    if isinstance(manifest, bytes) and isinstance(kid, str) and isinstance(signature, bytes):
        return Entry(leaf, Seal(manifest, kid, signature))
    return Entry(leaf)
