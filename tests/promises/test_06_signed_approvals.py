"""For an action marked `signed_approvals`, only an approval that the approver's own passkey signed counts, once."""

import json
import re
import uuid
from hashlib import sha256

import cbor2
import pytest

from gateway import Denied, IntegrityError, InvalidValue
from gateway.audit.verifier import verify
from gateway.model.encoding import b64url, from_b64
from gateway.model.transport import Call
from gateway.service.service import Service
from tests.audit.live import auditor, keys_of
from tests.authenticator import PRESENT, SIGNED_ACTIONS, Authenticator, Signer, signer, wire
from tests.cli.kit import User
from tests.promises.kit import (
    ASSESS,
    Api,
    after_next_decision,
    at_once,
    back_up,
    context,
    database,
    declaring,
    denied,
    digest,
    put_back,
    refused,
    snapshot,
    witness_full,
)

WIRE = wire()


@pytest.fixture
def gateway(module_gateway, quiet_gateway):
    if "wires" not in (module_gateway.folder / "policies" / "data.json").read_text():
        module_gateway.add_policy_data(actions=SIGNED_ACTIONS)
    yield quiet_gateway
    quiet_gateway.verify()


def declare(gateway, action=WIRE, task="t"):
    return gateway.client().start(task, 1, record=declaring(action))


def valid(gateway, task="t"):
    return gateway.operator().view(task).pending_actions[0].approvals_valid


def standing(gateway):
    return [(each.owner.subject, each.status) for each in gateway.operator().list_passkeys()]


def acknowledge(gateway):
    gateway.operator().acknowledge_restore()
    gateway.operator().continue_restored()


@pytest.mark.parametrize("algorithm", ["ES256", "EdDSA", "RS256"])
def test_a_signed_approval_starts_its_action_once(gateway, algorithm):
    task, ann = declare(gateway), Signer(gateway).enrol(Authenticator(algorithm)).confirmed()
    assert ann.approve(WIRE)["signed"]
    assert task.effect("k", WIRE, run=lambda _: "sent") == "sent"
    with denied("approval_required"):
        task.start_effect("again", WIRE)
    (used,) = gateway.verify().passkeys
    assert (used.fingerprint, used.owner.subject, used.approvals) == (ann.key.fingerprint, "ann", 1)


def test_the_challenge_is_the_hash_of_a_statement_that_the_approver_can_check(gateway):
    declare(gateway)
    challenge = signer(gateway).post("tasks/t/challenges", {"action_digest": digest(WIRE)})
    statement, options = challenge["statement"], challenge["options"]
    # As docs/spec/evidence.md has it, with none of the gateway's own code.
    text = json.dumps(statement, sort_keys=True, separators=(",", ":")).encode()
    assert options["challenge"] == b64url(sha256(b"checkpoint-gateway/approval/1\0" + text).digest())
    salted = from_b64(challenge["salt"]) + bytes.fromhex(digest(WIRE))
    assert from_b64(statement["blinded_action"]) == sha256(salted).digest()
    assert (statement["tenant"], statement["task"], statement["subject"]) == (gateway.tenant, "t", "ann")
    assert options["userVerification"] == "required"


def test_an_unsigned_approval_is_refused_with_its_remedy(gateway):
    declare(gateway)
    with denied("signature_required"):
        gateway.approver().approve("t", digest(WIRE))
    ann = User(gateway, "ann", "approver")
    assert "approve it in the console" in ann("approval", "approve", "t", digest(WIRE), code=1).stderr
    assert "0 of 1, each signed with a passkey" in ann("approval", "list", "t").stdout


def test_an_unsigned_approval_stops_counting_when_the_flag_is_set(gateway):
    action = wire(name=f"late.{uuid.uuid4().hex}")
    gateway.add_policy_data(actions={action["name"]: {"approvals": 1}})
    task = declare(gateway, action)
    gateway.approve("t", by="ann")
    gateway.add_policy_data(actions={action["name"]: {"approvals": 1, "signed_approvals": True}})
    for use in (lambda: gateway.client().resume("t"), lambda: task.start_effect("k", action)):
        with denied("approval_required"):
            use()
    signer(gateway).approve(action)
    assert task.start_effect("k", action).grant


def test_a_quorum_takes_different_people(gateway):
    task, ann = declare(gateway, wire(5000)), signer(gateway)
    for one_person in (ann, ann, signer(gateway, "ANN")):
        one_person.approve(wire(5000))
    with denied("approval_required"):
        task.start_effect("k", wire(5000))
    signer(gateway, "bob").approve(wire(5000))
    assert task.start_effect("k", wire(5000)).grant


def test_a_signature_does_not_lift_the_other_rules_for_approvers(gateway):
    declare(gateway)
    with denied("self_approval"):
        signer(gateway, "agent").sign(WIRE)
    ann = signer(gateway)
    body = ann.sign(WIRE)
    gateway.operator().revoke("ann")
    with denied("identity_revoked"):
        ann.send(body)


def test_an_assertion_is_held_to_its_key_origin_host_and_user_verification(gateway):
    declare(gateway)
    ann, bob = signer(gateway), signer(gateway, "bob")
    wrong = {
        "not that of the approver's passkey": {"key": bob.key},
        "another site": {"origin": "http://localhost:9000"},
        "in a frame": {"crossOrigin": True},
        "another host": {"rp_id": "example.com"},
        "did not verify the person": {"flags": PRESENT},
        "another challenge": {"challenge": b64url(bytes(32))},
        "its type": {"type": "webauthn.create"},
    }
    for why, bent in wrong.items():
        with pytest.raises(Denied, match=f"^signature_invalid: .*{why}"):
            ann.approve(WIRE, **bent)
    assert valid(gateway) == 0
    assert [event["reasons"] for event in gateway.events() if event["type"] == "refusal"] == [["signature_invalid"]] * 7


def test_a_malformed_assertion_gets_a_clear_error_and_spends_nothing(gateway):
    declare(gateway)
    ann = signer(gateway)
    body = ann.sign(WIRE)
    nonce, response = body["signature"]["nonce"], body["signature"]["credential"]["response"]
    malformed = [
        ("response.clientDataJSON must be", "hunter2"),
        ("response.signature must be", response | {"signature": None}),
        ("response.signature must be", response | {"signature": "hunter2 é"}),
        ("response.clientDataJSON must be", response | {"clientDataJSON": b64url(bytes(2000))}),
        ("clientDataJSON is not a JSON object", response | {"clientDataJSON": b64url(b"\xffhunter2")}),
        ("clientDataJSON is not a JSON object", response | {"clientDataJSON": b64url(b'["hunter2"]')}),
        ("authenticator data is cut short", response | {"authenticatorData": b64url(b"hunter2")}),
    ]
    for why, sent in malformed:
        with pytest.raises(InvalidValue, match=why) as caught:
            ann.send(body | {"signature": {"nonce": nonce, "credential": {"response": sent}}})
        assert (caught.value.code, "hunter2" in str(caught.value)) == ("credential_malformed", False)
    with refused("challenge_stale"):
        ann.send(body | {"signature": body["signature"] | {"nonce": "é"}})
    with pytest.raises(InvalidValue, match="fixes the expiry"):
        ann.send(body | {"expires_in": 5})
    assert ann.send(body)["signed"]


def test_a_signature_cannot_be_moved_or_given_a_longer_life(gateway):
    gateway.client().start("t", 1, record=declaring(WIRE, wire(7)))
    gateway.client().fork("t", "fork")
    ann, bob, elsewhere = signer(gateway), signer(gateway, "bob"), gateway.in_tenant(gateway.tenant + "x")
    body = ann.sign(WIRE, expires_in=60)
    issued, expires, rest = body["signature"]["nonce"].split(".", 2)
    longer = body["signature"] | {"nonce": f"{issued}.{int(expires) + 1000}.{rest}"}
    declare(elsewhere)
    moves = [
        lambda: ann.send(body | {"action_digest": digest(wire(7))}),
        lambda: ann.send(body, "fork"),
        lambda: bob.send(body),
        lambda: ann.send(body | {"signature": longer}),
        lambda: Signer(elsewhere).enrol(ann.key).confirmed().send(body),
        lambda: (gateway.client().delete("t"), declare(gateway), ann.send(body)),
    ]
    for move in moves:
        with refused("challenge_stale"):
            move()


def test_a_challenge_works_once_across_replicas_and_retries(gateway):
    task, ann = declare(gateway), signer(gateway)
    body = ann.sign(WIRE)
    with Service(context(gateway).settings, gateway.clock).start() as replica:
        caller = replica.authenticate(gateway.identity("ann", roles=["approver"]))
        elsewhere = [lambda: replica.call(Call("approve", {"task": "t"}, body), caller, "local")]
        answers = at_once([lambda: ann.send(body)] * 2 + elsewhere * 2)
    assert sorted(getattr(answer, "code", "given") for answer in answers) == ["challenge_stale"] * 3 + ["given"]

    body = ann.sign(WIRE)
    first, second = at_once([lambda: ann.send(body, key="double click")] * 2)
    assert first == second
    task.effect("k", WIRE, run=lambda _: 1)
    with denied("approval_required"):
        task.start_effect("again", WIRE)
    assert ann.send(body, key="double click") == first
    with refused("challenge_stale"):
        ann.send(body)
    assert valid(gateway) == 0


@pytest.mark.parametrize("event", ["withdrawal", "rewind", "rejection", "restore", "put back", "time"])
def test_nothing_revives_a_challenge(gateway, event):
    task, ann, operator = declare(gateway), signer(gateway), gateway.operator()
    body = ann.sign(WIRE)
    if event == "withdrawal":
        operator.withdraw("t", ann.send(body)["approval_id"])
    elif event == "rewind":
        operator.rewind("t", task.checkpoint_id)
    elif event == "rejection":
        operator.reject("t", digest(WIRE))
    elif event == "restore":
        restore = back_up(gateway)
        ann.send(body)
        restore()
        with refused("rollback_detected"):
            ann.send(body)
        acknowledge(gateway)
    elif event == "put back":
        older = snapshot(gateway, "tasks", "families")
        ann.send(body)
        put_back(gateway, older)
        operator.pause("t")
    else:
        gateway.clock.advance(301)
    with refused("challenge_stale"):
        ann.send(body)
    assert ann.approve(WIRE)["signed"]


def test_a_signed_approval_expires_when_its_statement_says(gateway):
    task = declare(gateway)
    signer(gateway).approve(WIRE, expires_in=60)
    gateway.clock.advance(61)
    with denied("approval_required"):
        task.start_effect("k", WIRE)


def test_retries_and_an_undone_start_rest_on_the_same_signature(gateway):
    action = wire(name="wires.upsert")
    task, agent = declare(gateway, action), Api(gateway)
    signer(gateway).approve(action)
    task.start_effect("earlier", ASSESS)  # or the witness would fail before the start is committed
    with witness_full(gateway), refused("witness_unavailable"):
        task.start_effect("k", action)
    start = {"key": "k", "action": action, "lease": task.lease}
    assert [agent.post("tasks/t/effects", start, key=key).status_code for key in ("a", "a", "b")] == [201] * 3
    task.settle_effect("k", "failed")
    assert task.start_effect("k", action).grant
    starts = [(e.get("repeat"), e.get("operation")) for e in gateway.events() if e["type"] == "effect_start"]
    assert starts[1:] == [(None, None), (None, None), (True, None), (None, "retry"), (None, "retry")]


def test_a_passkey_counts_only_once_a_second_person_confirms_it_in_person(gateway):
    declare(gateway)
    ann, operator = Signer(gateway).enrol(), gateway.operator()
    passkey = ann.passkey_id, ann.key.fingerprint
    with denied("passkey_missing"):
        ann.sign(WIRE)
    assert [each.fingerprint for each in operator.list_passkeys()] == [None]
    assert [each.fingerprint for each in gateway.approver("ann").list_passkeys()] == [ann.key.fingerprint]

    operator.revoke("eve")
    confirmers = {
        "self_confirmation": gateway.operator("ANN"),
        "delegated_approver": gateway.client("bot", roles=["approver"], on_behalf_of="bob"),
        "identity_revoked": gateway.approver("eve"),
        "role_missing": gateway.client(),
    }
    for code, confirmer in confirmers.items():
        with denied(code):
            confirmer.confirm_passkey(*passkey)
    with refused("fingerprint_mismatch"):
        operator.confirm_passkey(ann.passkey_id, Authenticator().fingerprint)
    with pytest.raises(InvalidValue, match="24 hex digits"):
        operator.confirm_passkey(ann.passkey_id, ann.key.fingerprint[:9])
    revocation = operator.revoke("ann")
    with denied("identity_revoked"):
        operator.confirm_passkey(*passkey)
    operator.reinstate(revocation.revocation_id)

    confirmed = gateway.approver("bob").confirm_passkey(ann.passkey_id, ann.key.fingerprint.upper().replace("-", " "))
    assert (confirmed.status, confirmed.confirmed_by.subject) == ("confirmed", "bob")
    assert operator.confirm_passkey(*passkey) == confirmed
    assert ann.approve(WIRE)["signed"]


def test_an_enrolment_is_checked_and_its_key_and_challenge_work_once(gateway):
    ann = Signer(gateway)
    with denied("delegated_approver"):
        Signer(gateway, "bot", on_behalf_of="ann").enrol()
    for bent in ({"flags": PRESENT}, {"origin": "https://example.com"}, {"rp_id": "example.com"}):
        with denied("signature_invalid"):
            ann.enrol(**bent)
    off_the_curve = Authenticator()
    off_the_curve.public_key = cbor2.dumps({1: 2, 3: -7, -1: 1, -2: bytes(31) + b"\1", -3: bytes(31) + b"\1"})
    with refused("credential_malformed"):
        ann.enrol(off_the_curve)
    body = ann.registration()
    for attestation in (b"\xff", cbor2.dumps({"authData": 2**40})):
        response = body["credential"]["response"] | {"attestationObject": b64url(attestation)}
        with refused("credential_malformed"):
            ann.post("passkeys", body | {"credential": {"response": response}})
    with refused("challenge_stale"):
        Signer(gateway, "bob").post("passkeys", body)

    challenge = ann.post("passkeys/challenges")
    keys = [Authenticator(), Authenticator()]
    first, second = ({"nonce": challenge["nonce"], "credential": key.create(challenge["options"])} for key in keys)
    enrolled = ann.post("passkeys", first)
    assert ann.post("passkeys", first) == enrolled
    with refused("challenge_stale"):
        ann.post("passkeys", second)
    with refused("passkey_exists"):
        Signer(gateway, "bob").enrol(keys[0])
    ann.enrol()
    with refused("passkey_exists"):
        ann.enrol(keys[0])
    assert standing(gateway) == [("ann", "pending")]


def test_replacing_a_passkey_ends_it_and_its_unspent_approvals(gateway):
    declare(gateway)
    ann = signer(gateway)
    old = ann.key
    ann.enrol().approve(WIRE, key=old)
    assert valid(gateway) == 1
    ann.confirmed()
    assert (valid(gateway), standing(gateway)) == (0, [("ann", "confirmed")])
    with denied("signature_invalid"):
        ann.approve(WIRE, key=old)
    ann.approve(WIRE)
    assert gateway.client().resume("t").start_effect("k", WIRE).grant
    told = [event["type"].removeprefix("passkey_") for event in gateway.events() if "passkey_" in event["type"]]
    assert told == ["enrolment", "confirmation", "enrolment", "removal", "confirmation"]


def test_its_owner_or_an_operator_removes_a_passkey_even_as_a_start_commits(gateway):
    task, ann, bob = declare(gateway), signer(gateway), signer(gateway, "bob")
    ann.approve(WIRE)
    with denied("role_missing"):
        gateway.approver("bob").remove_passkey(ann.passkey_id)
    gateway.approver("bob").remove_passkey(bob.passkey_id)
    removal = after_next_decision(gateway, lambda: gateway.operator().remove_passkey(ann.passkey_id))
    with removal, denied("approval_required"):
        task.start_effect("k", WIRE)
    with refused("passkey_not_found"):
        gateway.operator().confirm_passkey(ann.passkey_id, ann.key.fingerprint)
    assert standing(gateway) == []


def test_a_database_writer_cannot_put_a_passkey_back(gateway):
    task, ann = declare(gateway), signer(gateway)
    ann.approve(WIRE)
    (older,) = (row for row in snapshot(gateway, "index_nodes")["index_nodes"] if f"{gateway.tenant}/index" in row)
    gateway.operator().remove_passkey(ann.passkey_id)
    with database(gateway) as db:
        db.execute("REPLACE INTO index_nodes VALUES (?, ?, ?)", older)
    for use in (lambda: task.start_effect("k", WIRE), lambda: ann.sign(WIRE)):
        with pytest.raises(IntegrityError):
            use()


def test_a_restore_keeps_only_passkeys_that_were_confirmed_then_and_still_are(gateway):
    declare(gateway)
    kept, removed, replaced = (signer(gateway, name) for name in ("kept", "removed", "replaced"))
    Signer(gateway, "pending").enrol()
    restore = back_up(gateway)
    gateway.operator().remove_passkey(removed.passkey_id)
    replaced.enrol().confirmed()
    later = back_up(gateway)
    for backup in (restore, later, restore):
        backup()
        acknowledge(gateway)
        assert standing(gateway) == [("kept", "confirmed")]
    kept.approve(WIRE)
    assert gateway.client().resume("t").start_effect("k", WIRE).grant


@pytest.mark.parametrize("missing", ["witness", "index"])
def test_a_restore_that_cannot_tell_ends_every_passkey(gateway, missing):
    ann = signer(gateway)
    restore = back_up(gateway)
    gateway.operator().remove_passkey(ann.passkey_id)
    restore()
    if missing == "witness":
        for file in (gateway.folder / "keys" / "witness").glob(f"{gateway.tenant}-*"):
            file.unlink()
        acknowledge(gateway)
    else:  # hidden for just as long as the restore is being acknowledged
        owners = [f"{gateway.tenant}/index", f"{gateway.tenant}/hidden"]
        with database(gateway) as db:
            db.execute("UPDATE index_nodes SET owner = ? WHERE owner = ?", owners[::-1])
        acknowledge(gateway)
        with database(gateway) as db:
            db.execute("UPDATE index_nodes SET owner = ? WHERE owner = ?", owners)
    assert standing(gateway) == []


def test_an_older_tenant_record_over_newer_rows_revives_no_passkey(gateway):
    ann = signer(gateway)
    older = snapshot(gateway, "tenants")
    gateway.operator().remove_passkey(ann.passkey_id)
    signer(gateway, "bob")
    put_back(gateway, older)
    acknowledge(gateway)
    assert standing(gateway) == []
    task = declare(gateway)
    ann.enrol().confirmed().approve(WIRE)
    assert task.start_effect("k", WIRE).grant


def test_evidence_proves_signatures_shows_no_digest_and_outlives_an_erasure(gateway):
    task, ann, _ = declare(gateway), signer(gateway), signer(gateway, "bob")
    ann.approve(WIRE)
    task.effect("k", WIRE, run=lambda _: 1)
    gateway.operator().remove_passkey(ann.passkey_id)
    trusted, ana = {"ann": [ann.key.fingerprint]}, auditor(gateway, inputs=True)

    def exported(*task_id, **options):
        lines = list(ana.export(*task_id, **options))
        assert [key.approvals for key in verify(lines, keys_of(gateway), passkeys=trusted).passkeys] == [1]
        return b"".join(lines)

    for text in (exported(), exported("t")):
        assert not [secret for secret in (digest(WIRE), "account-77", "wires") if secret.encode() in text]
    assert b"bob" not in exported("t")
    (salt,) = re.findall(rb'salt\\":\\"([^\\]+)', exported("t", inputs=True))
    gateway.operator().erase("t")
    assert salt not in exported(inputs=True)
