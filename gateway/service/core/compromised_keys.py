"""Holds a checkpoint against the mark on a compromised seal key."""

from gateway.model.errors import IntegrityError
from gateway.model.events import Event
from gateway.model.seal import Seal
from gateway.service.core import log
from gateway.service.core.work import UnitOfWork
from gateway.storage.database.transactions import Row
from gateway.storage.tables import events


class Distrusted(IntegrityError):
    """The seal holds, but a thief could have made it."""


def require_trusted_seal(work: UnitOfWork, row: Row) -> None:
    """A marked key vouches only for the very manifests that the log took in before the mark."""
    key = work.context.keys.public().find("seal", row.kid)
    if key is None or key.compromised_from is None:
        return
    save = events.of_save(work.tx, row.task_uid, row.seq)
    if not (
        save is not None
        and isinstance(save.position, int)
        and key.is_trusted_at(work.tenant.name, save.position)
        and log.is_authentic(work.tenant.cipher, save)
        and Event.model_validate_json(save.leaf).seal == Seal(row.manifest, row.kid, row.signature).digest
    ):
        raise Distrusted(
            "the checkpoint was sealed by a key that is marked as compromised from an earlier point in the log; "
            "rewind the task to a checkpoint that its history does not list as damaged, or have its holder save again"
        )
