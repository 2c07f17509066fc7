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
from gateway.service.core.work import UnitOfWork


def revoke(work: UnitOfWork, ask: Revoke) -> dict[str, Any]:
    refuse_token_as_subject(work, ask.issuer, ask.subject)
    issuer = None if ask.issuer == "*" else ask.issuer
    allowed = require(work, "revoke", None, {"request": {"subject": ask.subject, "issuer": issuer}})
    standing = [entry for entry in work.tenant.revocations_of(ask.subject) if "lifted_at" not in entry]
    new = {"id": new_id("rv"), "subject": ask.subject, "issuer": issuer, "at": work.now}
    revocation = next((entry for entry in standing if entry["issuer"] == issuer), new)
    apply(work, revocation, note_detail(clean_note(work)), decision=allowed.id)
    return _shown(revocation)


def reinstate(work: UnitOfWork, _: None) -> None:
    revocation = work.tenant.revocation(work.path["revocation"])
    about = {} if revocation is None else {"subject": revocation["subject"], "issuer": revocation["issuer"]}
    allowed = require(work, "reinstate", None, {"request": about})
    if revocation is None or "lifted_at" in revocation:
        raise NotFound("no standing revocation has that id; list them to find it", code="revocation_not_found")
    apply(work, revocation | {"lifted_at": work.now}, None, decision=allowed.id)


def list_revocations(work: UnitOfWork, _: None) -> dict[str, Any]:
    require(work, "list_revocations")
    standing = [entry for entry in work.tenant.every_revocation() if "lifted_at" not in entry]
    return {"revocations": [*map(_shown, sorted(standing, key=lambda entry: (entry["at"], entry["id"])))]}


def apply(work: UnitOfWork, revocation: Revocation, detail: Any, **event: Any) -> None:
    work.tenant.put_revocation(revocation)
    target = Identity(issuer=revocation["issuer"] or "*", subject=revocation["subject"])
    work.emit("reinstatement" if "lifted_at" in revocation else "revocation", None, detail, target=target, **event)
    work.afterwards.append(partial(work.context.witness.withdraw, work.tenant.name, {revocation["id"]: revocation}))


def _shown(revocation: Revocation) -> dict[str, Any]:
    return {
        "revocation_id": revocation["id"],
        "subject": revocation["subject"],
        "issuer": revocation["issuer"],
        "at": timestamp(revocation["at"]),
    }
