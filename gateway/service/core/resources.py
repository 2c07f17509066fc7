"""Whether the resources that a record names are still as it recorded them."""

from collections.abc import Callable
from typing import Any

from gateway.model.requests import Publish
from gateway.service.core import actions
from gateway.service.core.authority import OpenTask
from gateway.service.core.decisions import require
from gateway.service.core.facts import Facts
from gateway.service.core.redact_input import Cleaner
from gateway.service.core.work import UnitOfWork


def publish(work: UnitOfWork, ask: Publish) -> dict[str, Any]:
    resources = Cleaner(work).field("resources")
    allowed = require(work, "publish", None, {"request": {"uris": [resource["uri"] for resource in resources]}})
    for resource in resources:
        work.tenant.remember("resource", resource["uri"], value=[_text(resource.get("version"))])
    work.emit("publish", None, {"resources": resources}, decision=allowed.id)
    return {"published": len(ask.resources)}


def resource_facts(work: UnitOfWork, record: dict[str, Any], acknowledges: Callable[[Facts], bool]) -> list[Facts]:
    recorded = [(resource["uri"], _text(resource.get("version"))) for resource in record.get("resources") or ()]
    present = _present_versions(work, frozenset(uri for uri, _ in recorded))
    found = []
    for uri, version in recorded:
        current = present.get(uri)
        status = "unverified" if uri not in present else _status(version, current)
        resource: Facts = {"uri": uri, "status": status, "recorded_version": version, "current_version": current}
        found.append(resource | {"acknowledged": status != "unchanged" and acknowledges(resource)})
    return found


def fingerprint(task: OpenTask, resource: Facts) -> str:
    """Names one change, so that acknowledging it does not cover the next."""
    members = ("uri", "status", "recorded_version", "current_version")
    return task.family.mac("drift", [resource[name] for name in members])


def acknowledge(work: UnitOfWork, task: OpenTask, resources: list[Facts]) -> None:
    """The first time that the owner accepts a change, approvals given before it are void."""
    named = [resource for resource in resources if resource["acknowledged"]]
    marks = [fingerprint(task, resource) for resource in named]
    if set(marks) <= set(task.authority.acknowledged):
        return
    allowed = require(work, "acknowledge", task, {"resources": named})
    task.authority.acknowledged = marks
    task.authority.revision += 1
    work.emit(
        "steer", task, operation="acknowledge", decision=allowed.id, approvals=actions.end_approvals(task) or None
    )
    work.witnessed = True


def _present_versions(work: UnitOfWork, uris: frozenset[str]) -> dict[str, str | None]:
    resolvers, tenant = work.context.resolvers, work.tenant
    covered = frozenset(uri for uri in uris if resolvers.covers(uri, tenant.name))
    versions = {uri: published[0] for uri in uris - covered if (published := tenant.lookup("resource", uri))}
    return versions | (work.once(covered, lambda: resolvers.versions(covered, tenant.name)) if covered else {})


def _status(recorded: str | None, current: str | None) -> str:
    if current is None:
        return "missing"
    return "unchanged" if recorded in (None, current, current.removeprefix("sha256:")) else "changed"


def _text(version: str | int | None) -> str | None:
    return None if version is None else str(version)
