"""Revoking an agent or a person in a tenant, and lifting that."""

from functools import partial
from typing import Any

from gateway.model.encoding import new_id, timestamp
from gateway.model.errors import NotFound
from gateway.model.identity import Identity
from gateway.model.requests import Revoke
from gateway.service.core.decisions import require
from gateway.service.core.redact_input import clean_note, note_detail, refuse_token_as_subject
from gateway.service.core.tenant import Revocation
from gateway.service.core.work import Scene


def revoke(scene: Scene, ask: Revoke) -> dict[str, Any]:
    refuse_token_as_subject(scene, ask.issuer, ask.subject)
    issuer = None if ask.issuer == "*" else ask.issuer
    allowed = require(scene, "revoke", None, {"request": {"subject": ask.subject, "issuer": issuer}})
    standing = [entry for entry in scene.tenant.revocations_of(ask.subject) if "lifted_at" not in entry]
    new = {"id": new_id("rv"), "subject": ask.subject, "issuer": issuer, "at": scene.now}
    revocation = next((entry for entry in standing if entry["issuer"] == issuer), new)
    apply(scene, revocation, note_detail(clean_note(scene)), decision=allowed.id)
    return _shown(revocation)


def reinstate(scene: Scene, _: None) -> None:
    revocation = scene.tenant.revocation(scene.path["revocation"])
    about = {} if revocation is None else {"subject": revocation["subject"], "issuer": revocation["issuer"]}
    allowed = require(scene, "reinstate", None, {"request": about})
    if revocation is None or "lifted_at" in revocation:
        raise NotFound("no standing revocation has that id; list them to find it", code="revocation_not_found")
    apply(scene, revocation | {"lifted_at": scene.now}, None, decision=allowed.id)


def list_revocations(scene: Scene, _: None) -> dict[str, Any]:
    require(scene, "list_revocations")
    standing = [entry for entry in scene.tenant.every_revocation() if "lifted_at" not in entry]
    return {"revocations": [*map(_shown, sorted(standing, key=lambda entry: (entry["at"], entry["id"])))]}


def apply(scene: Scene, revocation: Revocation, detail: Any, **event: Any) -> None:
    scene.tenant.put_revocation(revocation)
    target = Identity(issuer=revocation["issuer"] or "*", subject=revocation["subject"])
    scene.record("reinstatement" if "lifted_at" in revocation else "revocation", None, detail, target=target, **event)
    scene.afterwards.append(partial(scene.context.witness.withdraw, scene.tenant.name, {revocation["id"]: revocation}))


def _shown(revocation: Revocation) -> dict[str, Any]:
    return {
        "revocation_id": revocation["id"],
        "subject": revocation["subject"],
        "issuer": revocation["issuer"],
        "at": timestamp(revocation["at"]),
    }
