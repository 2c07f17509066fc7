import json

import pytest

from tests.promises.kit import Api, back_up, denied, fake_token, refused


@pytest.mark.parametrize(("subject", "typed"), [("Bot@x", "bot@x"), ("bot@x", "BOT@X"), ("Straße", "STRASSE")])
def test_case_is_ignored(gateway, subject, typed):
    bot, operator = gateway.client(subject), gateway.operator()
    task = bot.start("t", 1)
    revocation = operator.revoke(typed, issuer="LOCAL")
    assert (revocation.tasks_stopped, revocation.warnings) == (1, [])
    assert operator.revoke(subject, issuer="local").revocation_id == revocation.revocation_id
    with denied("identity_revoked"):
        task.save(2)
    operator.reinstate(revocation.revocation_id)
    assert task.save(2).seq == 2


def test_the_answer_counts_the_open_tasks_that_it_stops(gateway):
    operator = gateway.operator()
    for name, subject, person in [("a", "bot", "ann"), ("b", "bot", None), ("c", "other", "Ann"), ("d", "bot_", None)]:
        gateway.client(subject, on_behalf_of=person).start(name, 1)
    gateway.client("bot").start("ended", 1).complete()
    operator.pause("b")
    counts = {subject: operator.revoke(subject).tasks_stopped for subject in ("bot", "ann", "bo_", "b%", "local")}
    assert counts == {"bot": 2, "ann": 2, "bo_": 0, "b%": 0, "local": 0}


def test_an_unknown_issuer_is_warned_of(gateway):
    gateway.client().start("t", 1)
    revocation = gateway.operator().revoke("agent", issuer="locl")
    assert (revocation.tasks_stopped, [warning.code for warning in revocation.warnings]) == (0, ["issuer_unknown"])


def test_a_secret_in_any_field_stays_out_of_the_log_and_the_witness(gateway):
    gateway.client().start("t", 1)
    secret, operator = fake_token(), Api(gateway, "operator", roles=["operator"])
    attempts = [
        ("revocations", {"subject": "agent", "issuer": secret}, 422),
        ("revocations", {"subject": "agent", "issuer": f"https://idp.example/?token={secret}"}, 422),
        ("revocations", {"subject": secret, "issuer": "local", "note": secret}, 201),
        ("revocations", {"subject": secret, "issuer": "*"}, 201),
        ("tasks/t/handoff", {"to": {"subject": secret, "issuer": "local"}}, 422),
        ("tasks/t/handoff", {"to": {"subject": "heir", "issuer": secret}}, 422),
        ("tasks/t/handoff", {"to": {"subject": "heir", "issuer": "local", "on_behalf_of": secret}}, 422),
    ]
    answers = [operator.post(path, body) for path, body, _ in attempts]
    assert [answer.status_code for answer in answers] == [status for *_, status in attempts]
    evidence = b"".join(gateway.client("auditor", roles=["auditor"], scopes=["audit:inputs"]).export(inputs=True))
    witnessed = b"".join(
        path.read_bytes() for path in (gateway.folder / "keys" / "witness").glob(f"{gateway.tenant}-*")
    )
    shown = json.dumps([answer.text for answer in [*answers, operator.get("revocations")]]).encode()
    assert secret.encode() not in evidence + witnessed + shown


def test_a_task_can_be_handed_to_a_known_subject_that_looks_like_a_secret(gateway):
    subject = fake_token()
    gateway.client().start("t", 1)
    with refused("secret_in_id"):
        gateway.operator().handoff("t", subject)
    gateway.client(subject).start("own", 1)
    assert gateway.operator().handoff("t", subject).owner.subject == subject


def test_a_subject_that_is_kept_as_a_hash_stays_revoked_after_a_restore(own_gateway):
    subject, restore = fake_token(), back_up(own_gateway)
    own_gateway.operator().revoke(subject.upper().replace("GHP", "ghp"), issuer="local")
    restore()
    with denied("identity_revoked"):
        own_gateway.operator(subject).acknowledge_restore()
    own_gateway.operator().acknowledge_restore()
    with denied("identity_revoked"):
        own_gateway.client(subject).start("t", 1)
