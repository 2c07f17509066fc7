import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from gateway import Client
from gateway.audit.verifier import VerificationFailed, verify
from gateway.model.encoding import timestamp
from gateway.model.keys import PublicKeys
from gateway.model.seal import Manifest, Seal
from gateway.service.admin import key_lifecycle
from tests.promises.kit import context, database, denied, refused
from tests.service.kit import cli, cli_json, saved


@pytest.fixture
def keys(own_gateway):
    return lambda *arguments, **expected: cli_json(own_gateway.folder, "keys", *arguments, **expected)


def published(gateway):
    return PublicKeys.from_jwks(json.loads((gateway.folder / "keys" / "public.jwks.json").read_bytes()))


def evidence(gateway):
    return list(gateway.client("auditor", roles=["auditor"]).export())


def seals(gateway):
    with database(gateway) as connection:
        return connection.execute("SELECT manifest, kid, signature FROM checkpoints ORDER BY id").fetchall()


def test_a_task_saved_90_days_and_two_rotations_ago_resumes(own_gateway, keys):
    agent = own_gateway.client()
    agent.start("t", {"claim": 4711})
    early, signed = evidence(own_gateway), seals(own_gateway)
    for version in (2, 3):
        own_gateway.clock.advance(days=45)
        assert keys("rotate") == {"active": version}
    assert agent.resume("t").state == {"claim": 4711}
    assert keys("retire", "--yes", code=1)["code"] == "conflict"
    assert keys("rewrap") == {"version": 3, "rewrapped": 2, "unreadable": []}
    assert keys("retire", "--yes") == {"retired": [1, 2]}
    assert [(each["status"], each["data_keys"]) for each in keys("list")["versions"]] == [("retired", 0)] * 2 + [
        ("active", 2)
    ]
    with own_gateway.outage("gateway"):
        assert len(list((own_gateway.folder / "keys").glob("kek-*"))) == 1
    assert agent.resume("t").state == {"claim": 4711}
    assert seals(own_gateway) == signed
    assert (
        verify(evidence(own_gateway), published(own_gateway), since=verify(early, published(own_gateway)).note).releases
        == 2
    )


def test_no_request_fails_while_keys_are_rotated_rewrapped_and_retired(own_gateway, keys):
    agent, finished = own_gateway.client(), threading.Event()

    def work():
        count = 0
        while count < 3 or not finished.is_set():
            saved(agent, f"t{count}", 2)
            assert agent.resume(f"t{count}").state == 2
            count += 1
        return count

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(work)
        try:
            for command in [["rotate"], ["rewrap"], ["retire", "--yes"]] * 2:
                keys(*command)
        finally:
            finished.set()
    assert all(agent.inspect(f"t{number}").state == 2 for number in range(worker.result()))


def test_a_published_key_is_served_before_it_signs_anything(own_gateway, keys):
    assert keys("activate", code=2)["code"] == "invalid"
    assert keys("publish") == {"published": 2}
    new = next(key["kid"] for key in keys("list")["versions"][1]["keys"] if key["purpose"] == "seal")
    assert new in httpx.get(f"{own_gateway.url}/.well-known/jwks.json", trust_env=False).text
    task = own_gateway.client().start("t", 1)
    assert new not in [kid for _, kid, _ in seals(own_gateway)]
    keys("activate")
    task.save(2)
    assert new in [kid for _, kid, _ in seals(own_gateway)]


def test_a_key_made_just_before_a_rotation_is_not_left_behind_by_the_rewrap(own_gateway, keys):
    agent = own_gateway.client()
    agent.start("earlier", 1)
    data_keys = context(own_gateway).data_keys
    new = data_keys.new

    def then_rotate(*arguments):
        made = new(*arguments)
        context(own_gateway).keys.rotate()
        return made

    data_keys.new = then_rotate
    agent.start("t", 1)
    assert key_lifecycle.usage(context(own_gateway)) == {1: 2, 2: 1}


def test_an_interrupted_rewrap_carries_on_and_never_revives_an_erased_key(own_gateway, keys, monkeypatch):
    agent, running = own_gateway.client(), context(own_gateway)
    for name in "abcd":
        agent.start(name, name)
    keys("rotate")
    monkeypatch.setattr(key_lifecycle, "_BATCH", 2)
    progress = []

    def interrupt(done, total):
        progress.append((done, total))
        if done > 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        key_lifecycle.rewrap(running, interrupt)
    assert progress == [(1, 5), (3, 5)]

    with database(own_gateway) as connection:
        name, family = connection.execute("SELECT name, family FROM tasks ORDER BY family DESC").fetchone()
    rewrapped = running.data_keys.rewrapped

    def erased_meanwhile(wrapped, tenant, which=""):
        if which == family:
            own_gateway.operator().erase(name)
        return rewrapped(wrapped, tenant, which)

    running.data_keys.rewrapped = erased_meanwhile
    assert key_lifecycle.rewrap(running).rewrapped == 1
    assert key_lifecycle.usage(running) == {2: 4}
    assert all(agent.resume(other).state == other for other in set("abcd") - {name})


def test_a_damaged_key_is_reported_and_stops_neither_rewrap_nor_retire(own_gateway, keys):
    own_gateway.client().start("t", 1)
    with database(own_gateway) as connection:
        ((family, wrapped),) = connection.execute("SELECT family, wrapped_key FROM families")
        connection.execute("UPDATE families SET wrapped_key = ?", [wrapped[:-1]])
    keys("rotate")
    assert keys("rewrap", code=1) == {"version": 2, "rewrapped": 1, "unreadable": [family]}
    assert keys("retire", "--yes") == {"retired": [1]}


def test_what_a_compromised_key_sealed_from_the_mark_on_is_neither_released_nor_verified(own_gateway, keys):
    agent = own_gateway.client()
    sound = agent.start("t", 1).checkpoint_id
    own_gateway.clock.advance(60)
    leaked = timestamp(own_gateway.clock() - 30)
    agent.resume("t").save(2)
    holder = agent.start("held", {"text": "x" * 5000, "step": 1})
    assert keys("compromised", "--key", "1", "--yes", code=1)["code"] == "conflict"
    keys("rotate")
    before = published(own_gateway)
    kid = keys("list")["versions"][0]["keys"][0]["kid"]
    mark = keys("compromised", f"--key={kid}", "--since", leaked, "--yes")["compromised_from"]["default"]

    for read in (lambda: agent.resume("t"), lambda: agent.inspect("t"), lambda: agent.fork("t", "copy")):
        with refused("integrity"):
            read()
    assert [each.damaged for each in agent.history("t")] == [True, False]
    agent.rewind("t", sound)
    assert agent.resume("t").state == 1
    holder.save(holder.state | {"step": 2})
    assert agent.resume("held").state["step"] == 2

    lines = evidence(own_gateway)
    verify(lines, before)
    first = min(line["record"] for line in map(json.loads, lines) if "seal" in line and line["record"] >= mark)
    for trusted in (published(own_gateway), PublicKeys([*published(own_gateway), *before])):
        with pytest.raises(VerificationFailed, match="first of 2") as failure:
            verify(lines, trusted)
        assert (failure.value.code, failure.value.record) == ("compromised", first)


def test_a_marked_key_vouches_for_no_manifest_but_the_one_that_was_logged(own_gateway, keys):
    agent, old_key = own_gateway.client(), context(own_gateway).keys.signer("seal")
    task = saved(agent, "t", 2)
    keys("rotate")
    keys("compromised", f"--key={old_key.public.kid}", "--yes")
    assert agent.inspect("t").state == 2
    first, last = sorted(
        (Manifest.model_validate_json(row[0]) for row in seals(own_gateway)), key=lambda each: each.seq
    )
    other = Seal.sign(last.model_copy(update={"state": first.state}), old_key)
    with database(own_gateway) as connection:
        row = [other.payload, other.signature, task.checkpoint_id]
        connection.execute("UPDATE checkpoints SET manifest = ?, signature = ? WHERE id = ?", row)
    with refused("integrity"):
        agent.resume("t")


def test_marking_a_whole_version_ends_its_tokens_and_later_heads_and_the_witness_still_works(own_gateway, keys):
    old_identity = own_gateway.identity()
    own_gateway.client().start("t", 1)
    token = own_gateway.client().request_token("t")
    early = evidence(own_gateway)
    with closing(sqlite3.connect(":memory:")) as backup:
        with database(own_gateway) as live:
            live.backup(backup)
        own_gateway.operator().revoke("mallory")
        late = evidence(own_gateway)
        keys("rotate")
        keys("compromised", "--key", "1", "--from", verify(early, published(own_gateway)).events, "--yes")

        with Client(own_gateway.url, old_identity) as stale, refused("unauthenticated"):
            stale.view("t")
        with denied("token_invalid"):
            own_gateway.client().redeem("t", token)
        assert own_gateway.client().resume("t").state == 1
        trusted = published(own_gateway)
        verify(early, trusted)
        with pytest.raises(VerificationFailed) as failure:
            verify(late, trusted)
        assert failure.value.code == "compromised"
        verify(evidence(own_gateway), trusted, since=json.loads(late[0])["head"])

        with own_gateway.outage("gateway"), database(own_gateway) as live:
            backup.backup(live)
    with refused("rollback_detected"):
        own_gateway.client().resume("t")
    assert own_gateway.operator().acknowledge_restore().revocations_reapplied == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--key", "1", "--since", "2026-03-01"], "no time zone"),
        (["--key", "1", "--since", "last week"], "not a time"),
        (["--key", "1", "--from", "x"], "a record's number"),
        (["--key", "1"], "--yes"),
    ],
)
def test_a_doubtful_mark_is_refused(shared_gateway, options, said):
    assert said in cli("keys", "compromised", *options, "--config", shared_gateway.folder, code=2).output
