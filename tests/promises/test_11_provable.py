"""An evidence file and the public keys are enough to verify what was saved, decided and released."""

import json

import httpx
import pytest

from gateway.audit.failures import NotEvidence, VerificationFailed
from gateway.audit.report import Report
from gateway.audit.verifier import verify
from gateway.model.keys import PublicKeys
from tests.promises.kit import ASSESS, declaring, denied, payment


@pytest.fixture
def evidence(gateway):
    client = gateway.client(on_behalf_of="ann")
    client.start("t", {"private": "state"}, record=declaring(payment()))
    with denied("approval_required"):
        client.resume("t")
    gateway.approve("t")
    client.resume("t").effect("pay", payment(), run=lambda _: "paid")
    gateway.operator().revoke("agent")
    return list(gateway.client("auditor", roles=["auditor"]).export())


@pytest.fixture
def keys(gateway):
    return PublicKeys.from_jwks(httpx.get(f"{gateway.url}/.well-known/jwks.json", trust_env=False).json())


def test_the_log_says_who_did_what_when_from_where_and_under_which_policy(evidence, keys):
    summary = verify(evidence, keys)
    assert (summary.releases, summary.denials) == (1, 1)
    events = [line["event"] for line in map(json.loads, evidence) if "event" in line]
    assert {"save", "decision", "approval", "release", "effect_start", "revocation"} <= {e["type"] for e in events}
    for event in events:
        assert {"actor", "time", "outcome", "policy"} <= event.keys()
        assert event["source"] == "127.0.0.1"
    release = next(event for event in events if event["type"] == "release")
    assert release["actor"] == {"issuer": "local", "subject": "agent", "on_behalf_of": "ann"}
    assert release["approvals"] == next(event["approvals"] for event in events if event["type"] == "approval")
    assert b"private" not in b"".join(evidence)


def test_the_evidence_shows_that_a_new_owner_overwrote_an_old_attachment(gateway, keys):
    first = gateway.client().start("t", 1, label="first")
    first.attach({"write": "original", "other": 1})
    old = first.checkpoint_id
    first.save(2, attach={"own": 1})
    gateway.operator().handoff("t", "heir")
    heir = gateway.client("heir")
    task = heir.resume("t")
    task.attach({"write": "original"}, label="first", overwrite=True)
    task.attach({"write": "forged"}, label="first", overwrite=True)
    heir.inspect("t", old)
    heir.fork("t", "copy")

    events = [event for event in gateway.events() if "attachments" in event]
    assert [event["type"] for event in events] == ["attach", "save", "release", "attach", "attach", "read", "save"]
    original, saved, released, same, forged, read, _ = (event["attachments"][0] for event in events)
    assert (saved, same, read["digest"]) == (released, original, forged["digest"])
    assert (
        forged
        == original | {"replaced": 1, "digest": forged["digest"], "checkpoint": old}
        != original | {"replaced": 1}
    )

    report = Report()
    summary = verify(gateway._evidence(), keys, on_event=report.add)
    assert f"overwrite 1 of the attachments of <code>{old}" in b"".join(report.page(summary, keys)).decode()


def test_events_commit_to_an_effects_result_and_let_nobody_guess_it(gateway):
    task = gateway.client().start("t", 1)
    task.start_effect("k", ASSESS)
    task.settle_effect("k", "failed", "one")
    task.effect("k", ASSESS, run=lambda _: "two")
    task.start_effect("k", ASSESS)
    gateway.client().start("other", 1).effect("k", ASSESS, run=lambda _: "two")
    one, two, read, elsewhere = (event["result"] for event in gateway.events() if "result" in event)
    assert (read, len({one, two, elsewhere})) == (two, 3)


def test_any_changed_dropped_reordered_or_truncated_line_fails(evidence, keys):
    for number, line in enumerate(evidence):
        before, after = evidence[:number], evidence[number + 1 :]
        changed = line.replace(b"e", b"f", 1) if number < 2 else line.replace(b'"time":"2', b'"time":"1')
        broken = [before, before + after, [*before, changed, *after], [*before, line[:-9]], [*evidence, line]]
        if after:
            broken.append([*before, after[0], line, *after[1:]])
        for lines in broken:
            with pytest.raises((VerificationFailed, NotEvidence)):
                verify(lines, keys)


def test_another_deployments_keys_verify_nothing(evidence, own_gateway):
    other = PublicKeys.from_jwks(json.loads((own_gateway.folder / "keys" / "public.jwks.json").read_bytes()))
    with pytest.raises(VerificationFailed):
        verify(evidence, other)


def test_later_evidence_extends_earlier_evidence(gateway, evidence, keys):
    gateway.client("other").start("later", 1)
    later = list(gateway.client("auditor", roles=["auditor"]).export())
    assert verify(later, keys, since=verify(evidence, keys).note).events > len(evidence) - 2
    with pytest.raises(VerificationFailed):
        verify(evidence, keys, since=verify(later, keys).note)


def test_only_auditors_export(gateway):
    for client in (gateway.client(), gateway.approver()):
        with denied("role_missing"):
            list(client.export())
