"""Whoever holds all the gateway's keys rewrites a real log and signs it again, and `gateway verify` still fails."""

import copy
import json
from dataclasses import replace

import orjson
import pytest

from gateway.audit.evidence import Entry, evidence_lines
from gateway.audit.heads import sign_head, unverified_head
from gateway.audit.inputs import NO_INPUTS
from gateway.audit.merkle import leaf_hash, root_of
from gateway.audit.verifier import verify
from gateway.model.encoding import b64, b64url, from_b64url
from gateway.model.events import commitment
from gateway.model.passkeys import Statement
from gateway.model.seal import Seal
from gateway.testing import TemporaryGateway
from tests.audit.live import auditor, context_of, keys_of
from tests.audit.simulator import failure
from tests.authenticator import PRESENT, SIGNED_ACTIONS, Authenticator, signer, wire
from tests.cli.kit import run
from tests.programs import program
from tests.promises.kit import declaring

FAR_OFF = "2999-01-01T00:00:00.000Z"


@pytest.fixture(scope="module")
def history():
    """In task `t`, ann signs a small wire, then ann and bob a large one. In task `u`, ann signs the small one again."""
    program("opa")
    with TemporaryGateway() as gateway:
        gateway.add_policy_data(actions=SIGNED_ACTIONS)
        ann, bob = signer(gateway), signer(gateway, "bob")
        for name, wires in {"t": {100: [ann], 5000: [ann, bob]}, "u": {100: [ann]}}.items():
            task = gateway.client().start(name, 1, record=declaring(*map(wire, wires)))
            for amount, people in wires.items():
                for person in people:
                    person.approve(wire(amount), name)
            for amount in wires:
                task.effect(f"wire-{amount}", wire(amount), run=lambda _: "sent")
        yield gateway, list(auditor(gateway, inputs=True).export(inputs=True)), ann.key, bob.key


class Forger:
    """The log's events, to be changed at will and signed again with the real key."""

    def __init__(self, gateway, lines, ann, bob):
        self.gateway, self.ann, self.bob = gateway, ann, bob
        read = [*map(json.loads, lines)]
        self.head = unverified_head(read[0]["head"])
        self.events = [line["event"] for line in read if "event" in line]
        self._seals = {line["event"]["id"]: Seal.from_envelope(line["seal"]) for line in read if "seal" in line}
        self._inputs = {}
        verify(lines, keys_of(gateway), on_decision=lambda _, event, inputs: self._inputs.update({event.id: inputs}))
        self.approvals, self.starts = self.all("approval"), self.all("effect_start")

    def all(self, kind):
        return [event for event in self.events if event["type"] == kind]

    def decision_of(self, event):
        return next(other for other in self.events if other["id"] == event["decision"])

    def insert(self, before, **members):
        by_gateway = {"actor": {"issuer": "gateway", "subject": "gateway"}, "source": "local", "outcome": "ok"}
        self.events.insert(
            self.events.index(before), {"id": "ev_forged", "time": before["time"]} | by_gateway | members
        )

    def sign(self, approval, key, **bent):
        """As whoever holds `key` could."""
        signed, log = approval["signature"], {"deployment": self.head.deployment, "tenant": "default", "generation": 1}
        statement = Statement(**log, **approval | approval["actor"] | signed)
        response = key.get({"challenge": b64url(statement.challenge())}, **bent)["response"]
        names = {"client_data": "clientDataJSON", "authenticator_data": "authenticatorData", "signature": "signature"}
        signed |= {name: b64(from_b64url(response[theirs])) for name, theirs in names.items()}

    def edit_input(self, decision, edit):
        inputs = self._inputs[decision["id"]]
        edit(detail := json.loads(inputs.text))
        salt, text = inputs.salted[:16], orjson.dumps(detail)
        decision["commitment"], self._inputs[decision["id"]] = (
            commitment(salt, text),
            replace(inputs, salted=salt + text),
        )

    def lines(self, *, inputs=False):
        leaves = [orjson.dumps(event, option=orjson.OPT_SORT_KEYS) for event in self.events]
        head = replace(self.head, size=len(leaves), root=root_of(map(leaf_hash, leaves)))
        beside = self._inputs if inputs else {}
        entries = [
            Entry(leaf, self._seals.get(event["id"]), beside.get(event["id"], NO_INPUTS))
            for leaf, event in zip(leaves, self.events, strict=True)
        ]
        return list(
            evidence_lines(sign_head(head, context_of(self.gateway).keys.signer("log")), lambda: leaves, entries)
        )

    def command(self, folder, *options, inputs=False, code=0):
        (folder / "evidence.jsonl").write_bytes(b"".join(self.lines(inputs=inputs)))
        keys = self.gateway.folder / "keys" / "public.jwks.json"
        return run("verify", folder / "evidence.jsonl", "--keys", keys, *options, code=code)


@pytest.fixture
def log(history):
    return Forger(*history)


def strip_signature(log):
    for name in ("signature", "passkey", "origin", "blinded_action"):
        del log.approvals[0][name]


def move(source, target):
    target |= {name: copy.deepcopy(source[name]) for name in ("signature", "passkey", "blinded_action")}


def move_to_another_task(log):
    log.approvals[3]["signature"], log.approvals[0]["signature"] = (log.approvals[n]["signature"] for n in (0, 3))


def swap_between_actions(log):
    log.starts[0]["approvals"][0], log.starts[1]["approvals"][0] = (log.starts[n]["approvals"][0] for n in (1, 0))


def count_one_person_twice(log):
    second = log.approvals[2]
    second["actor"] = log.decision_of(second)["actor"] = log.approvals[1]["actor"]
    second["passkey"] = log.approvals[1]["passkey"]
    log.sign(second, log.ann)


def confirm_alone(log):
    confirmation = log.all("passkey_confirmation")[0]
    confirmation["actor"] = log.decision_of(confirmation)["actor"] = {"issuer": "elsewhere", "subject": "ANN"}


def remove_before(log, event):
    log.insert(event, type="passkey_removal", passkey=log.approvals[0]["passkey"])


def carry_over_a_restore(log):
    log.insert(log.approvals[3], type="restore", generation=2)
    log.head = replace(log.head, generation=2)


def retry_another_effect(log):
    del log.starts[1]["approvals"]
    log.starts[1]["operation"] = "retry"


def drop(log, event):
    log.events.remove(event)


FORGERIES = {
    "an unsigned approval": (strip_signature, "needed 1 people's signed approvals, and had 0"),
    "no approval": (lambda log: log.starts[0].pop("approvals"), "and had 0"),
    "a retry with none to rest on": (retry_another_effect, "needed 2 people's signed approvals, and had 0"),
    "half a quorum": (lambda log: log.starts[1]["approvals"].pop(), "and had 1"),
    "one person twice": (count_one_person_twice, "and had 1"),
    "the forger's key": (lambda log: log.sign(log.approvals[0], Authenticator()), "not that of the approver's passkey"),
    "another's passkey": (lambda log: move(log.approvals[2], log.approvals[1]), "not the approver's"),
    "one assertion twice": (lambda log: move(log.approvals[0], log.approvals[1]), "challenge was used before"),
    "moved to another task": (move_to_another_task, "another challenge"),
    "relabelled action": (lambda log: log.approvals[0].update(blinded_action=b64(bytes(32))), "another challenge"),
    "spent on another action": (swap_between_actions, "signed for another action"),
    "action left unnamed": (
        lambda log: [log.decision_of(log.starts[0]).pop(name) for name in ("blinded_action", "signatures_required")],
        "does not name the action",
    ),
    "a longer life": (lambda log: log.approvals[0]["signature"].update(expires_at=FAR_OFF), "another challenge"),
    "spent after it expired": (lambda log: log.starts[0].update(time=FAR_OFF), "and had 0"),
    "from before a restore": (carry_over_a_restore, "another challenge"),
    "from another deployment": (
        lambda log: setattr(log, "head", replace(log.head, deployment="d")),
        "another challenge",
    ),
    "no user verification": (lambda log: log.sign(log.approvals[0], log.ann, flags=PRESENT), "did not verify"),
    "another host": (lambda log: log.approvals[0].update(origin="https://example.com"), "another host"),
    "a malformed assertion": (lambda log: log.approvals[0]["signature"].update(client_data="?"), "not base64"),
    "never confirmed": (lambda log: drop(log, log.all("passkey_confirmation")[0]), "never confirmed"),
    "never enrolled": (lambda log: drop(log, log.all("passkey_enrolment")[0]), "does not await confirmation"),
    "confirmed by its owner": (confirm_alone, "second person"),
    "one key for two people": (
        lambda log: log.all("passkey_enrolment")[1].update(public_key=b64(log.ann.public_key)),
        "enrolled before",
    ),
    "signed after removal": (lambda log: remove_before(log, log.approvals[0]), "had been removed"),
    "spent after removal": (lambda log: remove_before(log, log.starts[0]), "and had 0"),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forged_or_moved_approval_fails(log, name):
    forge, why = FORGERIES[name]
    forge(log)
    found = failure(log.lines(), keys_of(log.gateway))
    assert found.code in ("signature", "passkey")
    assert why in found.why


def test_the_log_verifies_when_it_is_only_signed_again(log, tmp_path):
    listed = tmp_path / "passkeys.txt"
    listed.write_text(f"# by phone\r\n{log.ann.fingerprint.upper()}  Ann\r\n\r\n{log.bob.fingerprint} bob", "utf-8-sig")
    report = tmp_path / "report.html"
    said = log.command(tmp_path, "--passkeys", listed, "--rerun", "--report", report, inputs=True).stdout
    assert "Checked 4 signed approvals, by 2 passkeys. Each passkey is one that you listed" in said
    assert f"{log.ann.fingerprint} ann" in report.read_text()
    listed.write_text("ann")
    assert "line 1" in log.command(tmp_path, "--passkeys", listed, code=2).stderr


def test_a_forged_enrolment_is_reported_and_fails_against_the_auditors_fingerprints(log, tmp_path):
    own_key = Authenticator()
    log.all("passkey_enrolment")[1]["public_key"] = b64(own_key.public_key)
    log.sign(log.approvals[2], own_key)
    said = log.command(tmp_path).stdout
    assert "Only the log says whose they are" in said
    assert f"{own_key.fingerprint} bob: 1 approval; confirmed by operator" in said
    _, bobs = json.loads(log.command(tmp_path, "--json").stdout)["passkeys"]
    assert (bobs["fingerprint"], bobs["owner"]["subject"], bobs["listed"]) == (own_key.fingerprint, "bob", False)

    listed = tmp_path / "passkeys.txt"
    listed.write_text(f"{log.ann.fingerprint} ann\n{log.bob.fingerprint} bob\n{own_key.fingerprint} operator\n")
    failed = json.loads(log.command(tmp_path, "--passkeys", listed, "--json", code=1).stdout)
    assert (failed["code"], failed["record"]) == ("passkey_unlisted", log.events.index(log.approvals[2]))
    assert f"{own_key.fingerprint} of bob" in failed["detail"]


def test_inputs_expose_a_start_of_another_action_than_the_one_signed(log):
    log.edit_input(log.decision_of(log.starts[0]), lambda it: it["input"]["action"]["arguments"].update(to="forger"))
    assert "asked about another action" in failure(log.lines(inputs=True), keys_of(log.gateway)).why


def test_inputs_and_a_rerun_expose_a_start_that_is_said_to_need_no_signature(log, tmp_path):
    strip_signature(log)
    decision = log.decision_of(log.starts[0])
    del decision["blinded_action"], decision["signatures_required"]
    assert "misstates how many" in failure(log.lines(inputs=True), keys_of(log.gateway)).why
    log.edit_input(decision, lambda detail: detail["result"].pop("signed_approvals"))
    assert "other signed_approvals" in log.command(tmp_path, "--rerun", inputs=True, code=1).stderr
