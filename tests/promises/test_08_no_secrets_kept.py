"""Redaction covers everything that is stored, logged or shown to policy."""

import json
import logging

from gateway.sealing.cipher import Cipher
from tests.promises.kit import ASSESS, Api, context, declaring, fake_token, outcome, payment


def test_no_secret_is_sealed_logged_or_shown_to_policy(own_gateway, monkeypatch, caplog):
    secret, seen = fake_token(), []
    encrypt, engine = Cipher.encrypt, context(own_gateway).policy
    decide = engine.decide
    monkeypatch.setattr(Cipher, "encrypt", lambda *call: seen.append(call[3]) or encrypt(*call))
    monkeypatch.setattr(engine, "decide", lambda facts: seen.append(json.dumps(facts).encode()) or decide(facts))
    caplog.set_level(logging.DEBUG, logger="gateway")
    agent, person = Api(own_gateway), Api(own_gateway, "bea", roles=["approver", "operator"])
    text, leaky = f"use {secret}.", {"name": "claims.note", "arguments": {"text": secret}, "id": secret}

    def send(api, path, body, method="POST"):
        answer = api.request(method, path, body)
        seen.append(answer.content)
        return answer.json()

    record = {"objective": text, "resources": [{"uri": f"https://x.example/?t={secret}", "version": secret}]}
    described = {"metadata": {secret: text}, "tags": [secret], "milestone": secret, "schema_version": secret}
    first = send(agent, "tasks/t/checkpoints", {"state": [text], "record": record | declaring(leaky), **described})
    assert {"state[0]", "record.objective", "tags[0]", "milestone"} <= {found["path"] for found in first["redactions"]}
    lease = {"lease": first["lease"]}
    change = {"op": "append", "path": [], "values": [text]}
    send(agent, "tasks/t/checkpoints", {"base": first["checkpoint_id"], "changes": [change], **lease})
    send(agent, "tasks/t/attachments", {"label": "x", "items": [{"key": "k", "value": text}], **lease})
    send(agent, "tasks/t/effects", {"key": "leaky", "action": leaky, **lease})
    send(agent, "tasks/t/effects", {"key": "k", "action": ASSESS, **lease})
    send(agent, "tasks/t/effects/k", {"status": "done", "result": text, "note": text, **lease}, "PUT")
    send(agent, "tasks/t/effects", {"key": "pay", "action": payment(), **lease})
    pending = send(person, "tasks/t", None, "GET")["pending_actions"][0]["digest"]
    for path in ("approvals", "rejections"):
        send(person, f"tasks/t/{path}", {"action_digest": pending, "note": text})
    send(person, "resources", {"resources": record["resources"]})
    send(person, "revocations", {"subject": "someone", "note": text})
    send(person, "tasks/t/fork", {"task_id": "copy", "note": text})
    send(person, "tasks/t/pause", {"note": text})
    send(person, "tasks/t/rewind", {"checkpoint_id": first["checkpoint_id"], "note": text})
    token = send(agent, "tasks/t/resume-tokens", {"acknowledge": [record["resources"][0]["uri"]]})["token"]
    assert send(agent, "resume", {"token": token})["instruction"] == "use [REDACTED:github_token]."

    everything = b"".join(seen) + caplog.text.encode() + json.dumps(own_gateway.events()).encode()
    assert b"claims.note" in everything
    assert secret.encode() not in everything


def test_a_secret_in_an_id_is_refused_without_being_repeated(gateway):
    secret, agent = fake_token(), Api(gateway)
    lease = {"lease": agent.post("tasks/t/checkpoints", {"state": 1}).json()["lease"]}
    attempts = [
        (f"tasks/{secret}/checkpoints", {"state": 1}),
        ("tasks/t/checkpoints", {"state": 1, "agent": {"type": secret}, **lease}),
        ("tasks/t/checkpoints", {"state": 1, "label": secret, **lease}),
        ("tasks/t/effects", {"key": secret, "action": ASSESS, **lease}),
        ("tasks/t/fork", {"task_id": secret}),
        ("tasks/t/resume-tokens", {"scopes": [secret]}),
    ]
    for path, body in attempts:
        answer = agent.post(path, body)
        assert outcome(answer) == (422, "secret_in_id")
        assert secret not in answer.text
    assert secret not in json.dumps(gateway.events())
