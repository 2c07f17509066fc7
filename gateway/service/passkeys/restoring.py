"""Which passkeys outlive a restore: those that the backup and the witness both have as confirmed, and no others."""

from contextlib import suppress
from typing import Any

from gateway.model.errors import IntegrityError
from gateway.service.core import passkeys
from gateway.service.core.context import GATEWAY
from gateway.service.core.work import UnitOfWork
from gateway.service.passkeys import enrolment


def carry_over(work: UnitOfWork, generation: int, witnessed: dict[str, Any], *, index_matches_log: bool) -> None:
    """Fill the new generation's roster from that of `generation`. Whatever cannot be read is left off it."""
    tenant, kept = work.tenant, dict[str, str]()
    vouched_for = {key for key, entry in witnessed.items() if entry.keys() == {"passkey_confirmed_at"}}
    with suppress(IntegrityError):
        standing = {}
        for passkey_id, owner in passkeys.roster(tenant, generation).items():
            passkey = passkeys.find(tenant, passkey_id)
            if passkey and passkey.confirmed_by and passkey_id in vouched_for and index_matches_log:
                standing[passkey_id] = owner
            elif passkey:
                enrolment.end(work, passkey, actor=GATEWAY, reasons=["restored"])
        if standing or passkeys.roster(tenant):  # with a lost witness, a generation's number can come round again
            passkeys.put_roster(tenant, standing)
            kept = standing
    # So that no other backup can bring back what this one lacks.
    work.withdrawals |= {key: {"passkey_ended_at": work.now} for key in vouched_for - kept.keys()}
