"""A small stand-in for the service: it writes a lawful log, which each test bends in one way."""

from collections import Counter

import pytest

from gateway.audit.evidence import Entry, evidence_lines
from gateway.audit.heads import Head, sign_head
from gateway.audit.merkle import leaf_hash, root_of
from gateway.audit.verifier import VerificationFailed, verify
from gateway.model.events import Event
from gateway.model.identity import Identity
from gateway.model.keys import PublicKeys, SigningKey
from gateway.model.seal import Manifest, Seal

LOG_KEY, SEAL_KEY = SigningKey.generate("log"), SigningKey.generate("seal")
KEYS = PublicKeys([LOG_KEY.public, SEAL_KEY.public])
AGENT = Identity(issuer="local", subject="claims-agent")
APPROVER = Identity(issuer="local", subject="approver-1")
GATEWAY = Identity(issuer="gateway", subject="gateway")
TIME = "2026-01-01T00:00:00.000Z"


class Log:
    def __init__(self, log_key=LOG_KEY, seal_key=SEAL_KEY):
        self.log_key, self.seal_key = log_key, seal_key
        self.entries = []
        self.generation = 1
        self._versions = Counter()

    def add(self, type, uid="t1", envelope=None, **members):
        defaults = {"id": f"ev_{len(self.entries)}", "time": TIME, "actor": AGENT, "source": "local", "outcome": "ok"}
        if uid is not None:
            self._versions[uid] += 1
            defaults |= {"task": f"claim-{uid}", "task_uid": uid, "task_version": self._versions[uid]}
        event = Event(type=type, **defaults | members)
        self.entries.append(Entry(event.leaf(), envelope))
        return event.id

    def allow(self, operation, uid="t1", **members):
        return self.add("decision", uid, operation=operation, **{"outcome": "allow", "policy": "p1"} | members)

    def deny(self, operation, uid="t1", **members):
        return self.allow(operation, uid, outcome="deny", reasons=["approval_required"], **members)

    def decided(self, operation, type, uid="t1", actor=AGENT, **members):
        decision = self.allow(operation, uid, actor=actor)
        return self.add(type, uid, actor=actor, decision=decision, operation=operation, **members)

    def seal(self, uid="t1", checkpoint="c1", /, **members):
        manifest = {"format": 1, "tenant": "default", "task": f"claim-{uid}", "task_uid": uid, "checkpoint": checkpoint}
        manifest |= {"seq": 1, "saved_at": TIME, "state": "s", "about": "a"}
        return Seal.sign(Manifest(**manifest | members), self.seal_key)

    def save(self, uid="t1", checkpoint="c1", seal=None, **members):
        seal = seal or self.seal(uid, checkpoint)
        return self.add("save", uid, envelope=seal, checkpoint=checkpoint, seal=seal.digest, **members)

    def create(self, uid="t1"):
        self.save(uid, decision=self.allow("create", uid), epoch=1)
        return self

    def request(self, token="k1", uid="t1", checkpoint="c1", **members):
        return self.allow("request_token", uid, token=token, checkpoint=checkpoint, **members)

    def redeem(self, token="k1", uid="t1", checkpoint="c1", actor=AGENT, epoch=2, **members):
        what = {"token": token, "checkpoint": checkpoint, "actor": actor}
        return self.add("release", uid, epoch=epoch, **{"decision": self.allow("resume", uid, **what)} | what | members)

    def resume(self, token="k1", uid="t1", **members):
        self.request(token, uid)
        return self.redeem(token, uid, **members)

    def approve(self, approval="a1", uid="t1"):
        return self.decided("approve", "approval", uid, APPROVER, approvals=[approval])

    def start(self, effect="e1", uid="t1", **members):
        return self.decided("effect", "effect_start", uid, effect=effect, **members)

    def settle(self, outcome, effect="e1"):
        return self.add("effect_outcome", effect=effect, outcome=outcome)

    def restore(self, generation=2, abandoned_head=None):
        self.generation = generation
        return self.add("restore", None, actor=GATEWAY, generation=generation, abandoned_head=abandoned_head)

    def pad(self, size):
        while len(self.entries) < size:
            self.deny("create", None)
        return self

    def leaves(self):
        return [entry.leaf for entry in self.entries]

    def note(self, deployment="dep_1", tenant="default"):
        root = root_of(map(leaf_hash, self.leaves()))
        return sign_head(Head(deployment, tenant, self.generation, len(self.entries), root), self.log_key)

    def lines(self):
        return list(evidence_lines(self.note(), self.leaves, self.entries))


def story(log=None):
    """A claim that is denied, approved, resumed and paid."""
    log = (log or Log()).create()
    log.deny("request_token")
    log.approve()
    log.resume(approvals=["a1"])
    log.start(approvals=["a1"])
    log.settle("done")
    log.save(checkpoint="c2")
    return log


def failure(lines, keys=KEYS, **options):
    with pytest.raises(VerificationFailed) as raised:
        verify(lines, keys, **options)
    return raised.value
