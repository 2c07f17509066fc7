"""What a family has been exposed to. An effect's start sets a taint, and only an operator removes it."""

from collections.abc import Iterable, Mapping

from gateway.service.core.authority import Family
from gateway.service.core.records import TaintRecord
from gateway.service.core.tenant import Tenant

Onsets = dict[str, int]
"""By taint: the version at which it was set. One that is removed and set again has another."""


def standing(family: Family) -> Onsets:
    return {name: taint.since for name, taint in sorted((family.record.taints or {}).items()) if taint.since}


def still_standing(family: Family, onsets: Onsets | None) -> list[str]:
    """Those of `onsets` that have not been removed since."""
    return [name for name, since in standing(family).items() if (onsets or {}).get(name) == since]


def add(tenant: Tenant, family: Family, names: Iterable[str]) -> Onsets:
    """Returns those that the family did not have."""
    new = {}
    for name in names:
        before = _of(family, name)
        version = tenant.number_after(before.version)
        if before.since is None:
            new[name] = version
        _put(family, name, TaintRecord(version=version, since=before.since or version))
    return new


def remove(tenant: Tenant, family: Family, name: str) -> None:
    _put(family, name, TaintRecord(version=tenant.number_after(_of(family, name).version)))


def take_back(tenant: Tenant, family: Family, onsets: Onsets | None) -> None:
    """For a start that was never answered. A taint stays if another start has set it too."""
    for name, since in (onsets or {}).items():
        if _of(family, name).version == since:
            remove(tenant, family, name)


def catch_up(family: Family, told: Mapping[str, TaintRecord]) -> None:
    """Take whatever the witness knows that is later."""
    for name, taint in told.items():
        if taint.version > _of(family, name).version:
            _put(family, name, taint)


def _of(family: Family, name: str) -> TaintRecord:
    return (family.record.taints or {}).get(name) or TaintRecord(version=0)


def _put(family: Family, name: str, taint: TaintRecord) -> None:
    family.record.taints = (family.record.taints or {}) | {name: taint}
    family.changed = True
