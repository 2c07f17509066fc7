"""The story. Each line is made from a result, after a check that the result is what the gateway promises."""

import json
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing

from gateway import Denied, IntegrityError, TokenSpent
from gateway.audit.verifier import VerificationFailed, verify
from gateway.demo.checks import check, refused
from gateway.demo.insurer import Insurer
from gateway.demo.lines import Line
from gateway.demo.process import AgentProcess
from gateway.model.keys import PublicKeys
from gateway.testing import TemporaryGateway

CLAIM = "claim-4711"


class Story:
    def __init__(self, gateway: TemporaryGateway, insurer: Insurer) -> None:
        self._gateway, self._insurer = gateway, insurer
        self._agent = gateway.client("claims-agent")
        self._job = {
            "gateway": gateway.url,
            "insurer": insurer.url,
            "identity": gateway.identity("claims-agent"),
            "claim": CLAIM,
        }
        self._spent_token = ""

    def tell(self, first: AgentProcess) -> Iterator[Line]:
        yield Line("fact", f"serves {self._gateway.url}, with OPA deciding", "gateway")
        yield from self._crash(first)
        with AgentProcess() as second:
            yield from self._recover(second)
            yield from self._pay_out(second)
        yield from self._misuse()
        yield from self._audit()

    def _crash(self, agent: AgentProcess) -> Iterator[Line]:
        yield Line("heading", "An agent starts on a motor insurance claim, and dies")
        agent.assign(**self._job, resume=False, patience=0.3)
        covered = agent.report("covered")
        cover = covered["cover"]
        yield Line(
            "fact", f"process {agent.pid} verified cover: {cover['kind']}, EUR {cover['excess']} excess", "agent"
        )
        yield Line("success", f"sealed checkpoint {covered['seq']} of {CLAIM} at {covered['step']}", "gateway")
        check(cover["api_key"] == self._insurer.api_key and covered["redactions"], "a key in the state is redacted")
        for redaction in covered["redactions"]:
            yield Line("success", f"redacted {redaction['path']} before storing it", "gateway")
        yield Line("fact", f"the damage assessment timed out after {agent.report('timed_out')['seconds']} s", "agent")
        status = agent.kill()
        check(status == (1 if sys.platform == "win32" else -9), "the agent runs until it is killed")
        yield Line("fact", f"process {agent.pid} was killed (exit status {status})", "agent")

    def _recover(self, agent: AgentProcess) -> Iterator[Line]:
        yield Line("heading", "A new process continues where it stopped")
        self._insurer.assessor_answers = True
        agent.assign(**self._job, resume=True, patience=60)
        resumed = agent.report("resumed")
        state, self._spent_token = resumed["state"], resumed["token"]
        check(resumed["scopes"] == ["claims:read"], "a grant carries only what the next action needs")
        yield Line("success", f"released checkpoint {resumed['seq']}, granting only {resumed['scopes'][0]}", "gateway")
        check(state["step"] == "awaiting_damage_assessment", "the task resumes from its last step")
        yield Line("fact", f"process {agent.pid} resumed at {state['step']}", "agent")
        check(self._insurer.api_key not in json.dumps(state), "released state holds no secret")
        yield Line("fact", f"cover.api_key came back as {state['cover']['api_key']}", "agent")
        damage = agent.report("assessed")
        yield Line("fact", f"assessed: {damage['damage']}, EUR {damage['estimate']:,}", "agent")
        checks = self._insurer.calls["cover"]
        check(checks == 1, "finished work is not done again")
        yield Line("success", f"saw {checks} cover check in all: it was not repeated", "insurer")

    def _pay_out(self, agent: AgentProcess) -> Iterator[Line]:
        yield Line("heading", "The payout waits for a person")
        reasons = agent.report("denied")["reasons"]
        check([code for code, _ in reasons] == ["approval_required"], "a payout needs approval")
        check(not self._insurer.payments, "nothing is paid before approval")
        yield Line("refusal", f"denied the payout ({reasons[0][0]})", "gateway")
        denial = refused(Denied, lambda: self._agent.resume(CLAIM), "a resume with an unapproved payout")
        yield Line("refusal", f"denied a resume token too ({', '.join(sorted(denial.codes))})", "gateway")

        approver = self._gateway.approver("claims-manager")
        pending = approver.view(CLAIM).pending_actions
        check(len(pending) == 1, "the approver sees the one payout")
        action, digest = pending[0].action, pending[0].digest
        promoted = self._gateway.client("claims-agent", roles=["agent", "approver"])
        denial = refused(Denied, lambda: promoted.approve(CLAIM, digest), "an agent's approval of its own payout")
        yield Line("refusal", f"denied the agent's own approval ({', '.join(sorted(denial.codes))})", "gateway")
        paid = "{currency} {amount:,}".format_map(action["arguments"])
        yield Line("fact", f"sees {action['name']}: {paid} to {action['arguments']['to']}", "approver")
        approval = approver.approve(CLAIM, digest)
        yield Line("success", f"{approval.approver.subject} approved exactly that action", "approver")

        agent.try_again()
        receipt, payments = agent.report("paid")["receipt"], self._insurer.payments
        check(payments and payments[0]["arguments"] == action["arguments"], "what is paid is what was approved")
        yield Line("success", f"checked the grant and paid {paid} as {receipt['reference']}", "bank")
        again = agent.report("paid_again")["receipt"]
        check(again == receipt and len(payments) == 1, "a finished effect is not repeated")
        yield Line(
            "success", f"answered a retry with {again['reference']}; the bank saw {len(payments)} payment", "gateway"
        )
        agent.report("finished")

    def _misuse(self) -> Iterator[Line]:
        yield Line("heading", "Old tokens and altered checkpoints release nothing")
        spent = refused(TokenSpent, lambda: self._agent.redeem(CLAIM, self._spent_token), "a replayed token")
        yield Line("refusal", f"refused a replayed resume token ({spent.code})", "gateway")
        seq = self._flip_a_bit()
        yield Line("fact", f"tampered with checkpoint {seq}: flipped one bit in the database", "intruder")
        broken = refused(IntegrityError, lambda: self._agent.resume(CLAIM), "a tampered checkpoint")
        yield Line("refusal", f"refused the tampered checkpoint ({broken.code})", "gateway")

    def _flip_a_bit(self) -> int:
        """In the latest checkpoint's encrypted state, behind the gateway's back."""
        with closing(sqlite3.connect(self._gateway.folder / "data" / "gateway.db", timeout=30)) as database, database:
            seq, manifest = database.execute("SELECT seq, manifest FROM checkpoints ORDER BY seq DESC").fetchall()[0]
            name = json.loads(manifest)["state"]
            data = bytearray(database.execute("SELECT data FROM chunks WHERE name = ?", [name]).fetchone()[0])
            data[len(data) // 2] ^= 1
            database.execute("UPDATE chunks SET data = ? WHERE name = ?", [bytes(data), name])
        return int(seq)

    def _audit(self) -> Iterator[Line]:
        yield Line("heading", "An auditor checks it all, with public keys only")
        evidence = list(self._gateway.client("auditor", roles=["auditor"], scopes=[]).export())
        keys = PublicKeys.from_jwks(json.loads((self._gateway.folder / "keys" / "public.jwks.json").read_bytes()))
        summary = verify(evidence, keys)
        check((summary.releases, summary.denials) == (1, 3), "the log holds the one release and the three denials")
        counts = f"{summary.denials} denials, {summary.releases} release"
        yield Line("success", f"verified the evidence offline: {summary.events} events, {counts}", "auditor")
        forged = b"".join(evidence).replace(b'"outcome":"deny"', b'"outcome":"allow"', 1).splitlines()
        caught = refused(VerificationFailed, lambda: verify(forged, keys), "evidence with a denial made an allow")
        yield Line("refusal", f"a copy with one denial made an allow fails at record {caught.record}", "auditor")
