"""Asks OPA, and records what it said."""

from dataclasses import dataclass
from typing import Any

from gateway.model.decision import Decision
from gateway.model.errors import Denied, PolicyUnavailable
from gateway.model.jsonvalue import encode
from gateway.service.core.authority import OpenTask
from gateway.service.core.context import GATEWAY
from gateway.service.core.facts import Facts, policy_input
from gateway.service.core.work import Scene
from gateway.storage.tables import tenants


class PolicyDenied(Denied):
    """Unlike any other error, it leaves the scene to be committed. So a use case changes nothing before it asks."""


@dataclass(frozen=True)
class Allowed:
    """Only a recorded allow makes one."""

    id: str
    """The decision's event, for the events that it allows to cite."""
    decision: Decision


def require(
    scene: Scene, operation: str, task: OpenTask | None = None, facts: Facts | None = None, /, **members: Any
) -> Allowed:
    """Go on only if policy allows. `members` go into the decision's event."""
    document = policy_input(scene, operation, task, facts or {})
    return record_decision(scene, task, document, ask(scene, document), **members)


def ask(scene: Scene, document: Facts) -> Decision:
    engine = scene.context.policy
    if scene.locks_families and not scene.locked:
        raise PolicyUnavailable("a decision cannot be made under a family's lock alone; it must go through the gate")
    scene.gated = True
    # A second run asks again unless both the facts and the policy are the same.
    asked: list[tuple[bytes, Decision]] = scene.once("decisions", list)
    decision = None
    if scene.locked and asked:
        text, active = encode(document), engine.current_digest()
        decision = next((earlier for facts, earlier in asked if facts == text and earlier.policy == active), None)
    if decision is None:
        decision = engine.decide(document)
        asked.append((encode(document), decision))
    if scene.policy not in (None, decision.policy):
        raise PolicyUnavailable("the policy changed in the middle of this request; try again")
    scene.policy = decision.policy
    return decision


def record_decision(
    scene: Scene, task: OpenTask | None, document: Facts, decision: Decision, /, **members: Any
) -> Allowed:
    if scene.tenant.record.policy != decision.policy and not scene.restoring:
        _record_activation(scene, decision.policy)
    reasons = [{"code": reason.code, "message": reason.message} for reason in decision.reasons]
    event_id = scene.record(
        "decision",
        task,
        {"input": document, "result": decision.model_dump(exclude={"policy", "reasons"}) | {"reasons": reasons}},
        operation=document["operation"],
        outcome="allow" if decision.allow else "deny",
        reasons=sorted({reason.code for reason in decision.reasons}) or None,
        **members,
    )
    if not decision.allow:
        raise PolicyDenied(decision.reasons)
    return Allowed(event_id, decision)


def _record_activation(scene: Scene, digest: str) -> None:
    tenant = scene.tenant
    tenant.record.policy, tenant.changed = digest, True
    scene.record("activation", None, actor=GATEWAY, policy=digest)
    if (source := scene.context.policy.source(digest)) is not None:  # a remote OPA's is not ours to see
        sealed = tenant.cipher.seal("policy", digest, source)
        scene.writes.append(lambda tx: tenants.keep_policy(tx, tenant.name, digest, sealed))
