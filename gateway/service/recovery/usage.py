"""Brings budgets' usage up to the witness's journal."""

from gateway.model.errors import IntegrityError
from gateway.service.core import meters
from gateway.service.core.records import Charge
from gateway.service.core.tenant import Tenant
from gateway.service.recovery.history import History


def is_sound(tenant: Tenant) -> bool:
    try:
        tenant.map("budgets").check()
    except IntegrityError:
        return False
    return True


def forget(tenant: Tenant) -> None:
    """For usage that is damaged, or of another time than the tenant's record. The whole journal builds it again."""
    tenant.empty_map("budgets")
    tenant.record.charges = None


def reapply(tenant: Tenant, history: History) -> None:
    """Charges are numbered, so none is applied twice."""
    for number, charge in sorted(history.charges.items()):
        if number > (tenant.record.charges or 0):
            meters.apply(tenant, Charge.model_validate(charge))
            tenant.record.charges = number
