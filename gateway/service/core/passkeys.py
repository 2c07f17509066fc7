"""A tenant's passkeys, in its sealed index, and the form in which an action is signed.

A passkey stands only while the present generation's roster lists it. So a restore leaves none standing by accident:
gateway/service/passkeys/restoring.py has to carry each one over.
"""

from gateway.service.core.authority import OpenTask
from gateway.service.core.records import PasskeyRecord
from gateway.service.core.tenant import Tenant


def roster(tenant: Tenant, generation: int | None = None) -> dict[str, str]:
    """The ids of the passkeys that stand, confirmed or not, each with a keyed hash of its owner."""
    return dict(tenant.lookup("passkeys", str(generation or tenant.record.generation)) or {})


def put_roster(tenant: Tenant, standing: dict[str, str]) -> None:
    tenant.remember("passkeys", str(tenant.record.generation), value=standing or None)


def find(tenant: Tenant, passkey_id: str) -> PasskeyRecord | None:
    """Also one that no longer stands."""
    stored = tenant.lookup("passkey", passkey_id)
    return None if stored is None else PasskeyRecord.model_validate(stored)


def put(tenant: Tenant, passkey: PasskeyRecord) -> None:
    tenant.remember("passkey", passkey.id, value=passkey.model_dump(exclude_none=True))


def stands(tenant: Tenant, passkey_id: str | None) -> bool:
    return passkey_id is not None and passkey_id in roster(tenant)


def action_salt(task: OpenTask, digest: str) -> bytes:
    """It blinds the digest in the log. It comes from the family's key, so an erasure destroys it."""
    return task.family.cipher.mac("signed action", f"{task.uid}\0{digest}".encode())[:16]
