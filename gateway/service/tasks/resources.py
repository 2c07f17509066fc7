"""Publishing the present versions of the resources that records name."""

from typing import Any

from gateway.model.requests import Publish
from gateway.service.core.decisions import require
from gateway.service.core.facts import version_text
from gateway.service.core.redact_input import Cleaner
from gateway.service.core.work import UnitOfWork


def publish(work: UnitOfWork, ask: Publish) -> dict[str, Any]:
    resources = Cleaner(work).field("resources")
    allowed = require(work, "publish", None, {"request": {"uris": [resource["uri"] for resource in resources]}})
    for resource in resources:
        work.tenant.publish(resource["uri"], version_text(resource.get("version")))
    work.emit("publish", None, {"resources": resources}, decision=allowed.id)
    return {"published": len(ask.resources)}
