"""Which tenants a deployment has, for commands that run beside the keys."""

from typing import TYPE_CHECKING

from gateway.model.errors import InvalidValue

if TYPE_CHECKING:
    from gateway.service.service import Service

_NAMES_SHOWN = 10


def stored(service: "Service") -> set[str]:
    from gateway.storage.tables import tenants

    with service.context.storage.database.read() as tx:
        return set(tenants.names(tx))


def known(service: "Service") -> list[str]:
    """The witness also remembers those that began after the backup that was restored."""
    from gateway.service.scrub.scrubbing import tenant_names

    return tenant_names(service.context)


def require_known(service: "Service", tenant: str) -> None:
    """A mistyped name would otherwise become a new tenant, with an empty log that verifies."""
    names = known(service)
    if tenant not in names and tenant != "default":
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
        raise InvalidValue(f"nothing has happened in the tenant {tenant}; check its name. In use: {shown or 'none'}")
