"""Each test changes a real store as someone with no key could, and scrubs it."""

import logging
import shutil
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway import Denied
from gateway.audit.verifier import verify
from gateway.model.errors import EffectUnknown, Fenced, IntegrityError
from gateway.service.background import jobs
from gateway.service.core import event_counts
from gateway.service.scrub.scrubbing import in_background, scrub, tenant_names
from gateway.testing import TemporaryGateway
from tests.audit.live import PAY, auditor, context_of, keys_of, paid_claim, sql
from tests.programs import program
from tests.servers import Postgres

BIG = {"pages": [f"{number} {'text ' * 3000}" for number in range(8)]}
FAMILY = "(SELECT family FROM tasks WHERE tenant = :tenant AND name = 'claim')"
UID = "(SELECT uid FROM tasks WHERE tenant = :tenant AND name = 'claim')"
ROWS = {
    "tasks": f"uid = {UID}",
    "families": f"family = {FAMILY}",
    "index_nodes": f"owner = {FAMILY}",
    "tenants": "tenant = :tenant",
}


@pytest.fixture(scope="module")
def damaged_gateway():
    """Not the shared one, on which other tests run commands that read every tenant."""
    program("opa")
    with TemporaryGateway() as running:
        yield running


@pytest.fixture
def store(damaged_gateway):
    """Unlike `gateway`, its log need not verify afterwards."""
    with damaged_gateway.in_tenant(f"s{uuid.uuid4().hex[:12]}") as tenant:
        yield tenant


@pytest.fixture(scope="module")
def outside():
    """Writers run side by side, and the chunks have no snapshots."""
    program("opa")
    with Postgres() as postgres:
        storage = f'[storage]\ndatabase = "{postgres.new_database()}"\nchunks = "data/chunks"\n'
        with TemporaryGateway(settings=f"{storage}[scrub]\ninterval_seconds = 1") as running:
            yield running


def scrubbed(gateway, *between):
    return scrub(context_of(gateway), gateway.tenant, *between)


def found(report):
    return {(finding.code, finding.task) for finding in report.findings}


def backup(gateway, *tables):
    """Returns what puts these rows of the task `claim` back."""
    kept = {table: sql(gateway, f"SELECT * FROM {table} WHERE {ROWS[table]}") for table in tables}

    def put_back():
        if "index_nodes" in kept:
            sql(gateway, f"DELETE FROM index_nodes WHERE {ROWS['index_nodes']}")
        for table, rows in kept.items():
            for row in rows:
                values = {f"v{at}": value for at, value in enumerate(row)}
                sql(gateway, f"REPLACE INTO {table} VALUES (:{', :'.join(values)})", **values)

    return put_back


def approved(gateway):
    gateway.client().start("claim", {}, record={"next_actions": [PAY]})
    gateway.approve("claim")
    return gateway.client().resume("claim")


def bystander(gateway, monkeypatch):
    """One task in 32,768 shares all three of another's cells, so this one's uid is chosen to share none."""
    ((uid,),) = sql(gateway, f"SELECT {UID}")
    taken = set(event_counts._cells(uid.encode()))
    other = next(
        name for _ in range(99) if not taken & set(event_counts._cells((name := f"tk_{uuid.uuid4().hex}").encode()))
    )
    with monkeypatch.context() as patch:
        patch.setattr("gateway.service.core.work.new_id", lambda kind: other if kind == "tk" else uuid.uuid4().hex)
        return gateway.client().start("bystander", {})


def test_a_sound_store_has_no_findings_whatever_was_done_to_it(gateway):
    agent, operator = gateway.client(), gateway.operator()
    task = paid_claim(gateway)
    old = task.checkpoint_id
    task.save(BIG)
    agent.fork("claim", "fork", history=True)
    agent.prune("claim", [old])
    for name, end in (("deleted", agent.delete), ("erased", operator.erase), ("done", agent.complete)):
        agent.start(name, BIG)
        end(name)
    agent.start("deleted", {})
    operator.revoke("someone", note="left")
    report = scrubbed(gateway)
    assert (report.findings, report.paused, report.tasks) == ([], [], 6)
    assert report.events == len(gateway.events())
    assert (
        report.chunks
        == sql(gateway, "SELECT count(*) FROM chunks JOIN families USING (family) WHERE tenant = :tenant")[0][0]
    )


def test_sealed_every_changed_or_missing_chunk_is_found(gateway):
    task = paid_claim(gateway)
    task.save(BIG)
    chunks = sql(gateway, f"SELECT name, data FROM chunks WHERE family = {FAMILY}")
    assert len(chunks) > 10
    for at, (name, data) in enumerate(chunks):
        change = f"UPDATE chunks SET data = :data WHERE family = {FAMILY} AND name = :name"
        sql(gateway, change, name=name, data=chunks[at - 1][1] if at % 2 else b"")
        report = scrubbed(gateway)
        assert found(report) in ({("checkpoint_damaged", "claim")}, {("content_damaged", "claim")})
        assert report.paused == []
        sql(gateway, change, name=name, data=data)
    assert scrubbed(gateway).sound
    sql(gateway, f"DELETE FROM chunks WHERE family = {FAMILY} AND name = :name", name=name)
    assert not scrubbed(gateway).sound


@pytest.mark.parametrize(
    ("change", "code", "task"),
    [
        (f"UPDATE checkpoints SET signature = zeroblob(64) WHERE task_uid = {UID}", "checkpoint_damaged", "claim"),
        (f"DELETE FROM checkpoints WHERE task_uid = {UID} AND seq = 1", "checkpoint_damaged", "claim"),
        (f"UPDATE checkpoints SET pruned = 1 WHERE task_uid = {UID} AND seq = 1", "checkpoint_damaged", "claim"),
        (f"UPDATE tasks SET record = 'text' WHERE uid = {UID}", "task_damaged", "claim"),
        (f"UPDATE tasks SET live = NULL WHERE uid = {UID}", "task_damaged", "claim"),
        (f"DELETE FROM tasks WHERE uid = {UID}", "task_damaged", "claim"),
        (f"UPDATE families SET wrapped_key = NULL WHERE family = {FAMILY}", "task_damaged", "claim"),
        (f"DELETE FROM families WHERE family = {FAMILY}", "task_damaged", "claim"),
        (f"DELETE FROM index_nodes WHERE owner = {FAMILY}", "content_damaged", "claim"),
        (f"UPDATE events SET detail = NULL WHERE task_uid = {UID} AND task_version = 1", "event_damaged", "claim"),
        (f"UPDATE events SET task_version = 99 WHERE task_uid = {UID} AND task_version = 1", "event_damaged", "claim"),
        ("UPDATE events SET leaf = 'text' WHERE tenant = :tenant AND position = 0", "log_damaged", None),
        ("DELETE FROM events WHERE tenant = :tenant AND position = 0", "log_damaged", None),
        ("INSERT INTO events (tenant, leaf, mac) VALUES (:tenant, x'7b7d', x'00')", "event_damaged", None),
        ("DELETE FROM index_nodes WHERE owner = :tenant || '/index'", "tenant_damaged", None),
        ("UPDATE tenants SET record = x'00' WHERE tenant = :tenant", "tenant_damaged", None),
        ("DELETE FROM tenants WHERE tenant = :tenant", "rollback", None),
    ],
)
def test_sealed_damage_is_named_and_pauses_nothing(store, change, code, task):
    paid_claim(store)
    sql(store, change)
    report = scrubbed(store)
    assert (found(report), report.paused) == ({(code, task)}, [])
    assert store.tenant in tenant_names(context_of(store))


def test_a_task_whose_older_record_was_put_back_is_paused_once_and_loses_its_approval(gateway):
    holder = approved(gateway)
    gateway.client().fork("claim", "fork")
    put_back = backup(gateway, "tasks")
    (pending,) = gateway.approver().view("claim").pending_actions
    gateway.approver().withdraw("claim", pending.approvals[0].approval_id)
    put_back()
    report = scrubbed(gateway)
    assert (found(report), report.paused) == ({("records_put_back", "claim")}, ["claim"])
    assert gateway.events()[-1]["reasons"] == ["records_put_back"]
    with pytest.raises(Fenced):
        holder.save({})
    gateway.operator().continue_("claim")
    assert scrubbed(gateway).sound
    with pytest.raises(Denied, match="approval_required"):
        gateway.client().resume("claim")


def test_damage_to_the_tenants_index_does_not_shield_a_put_back(store):
    task = paid_claim(store)
    put_back = backup(store, "tasks")
    task.save({})
    put_back()
    sql(store, "DELETE FROM index_nodes WHERE owner = :tenant || '/index'")
    assert scrubbed(store).paused == ["claim"]


@pytest.mark.parametrize("hide", ["DELETE FROM events", "UPDATE events SET task_uid = NULL"])
def test_a_put_back_is_found_when_the_newer_events_are_hidden_too(store, monkeypatch, hide):
    holder = approved(store)
    other = bystander(store, monkeypatch)
    put_back = backup(store, "tasks", "families", "index_nodes")
    ((version,),) = sql(store, f"SELECT max(task_version) FROM events WHERE task_uid = {UID}")
    holder.effect("payout", PAY, run=lambda _: "paid")
    store.operator().revoke("someone")
    put_back()
    sql(store, f"{hide} WHERE task_uid = {UID} AND task_version > :version", version=version)
    with pytest.raises(IntegrityError):
        holder.save({"step": 2})

    report = scrubbed(store)
    assert report.paused == ["claim"]
    other.save({"still": "running"})
    store.operator().continue_("claim")
    again = scrubbed(store)
    assert (again.sound, again.paused) == (False, [])
    with pytest.raises(EffectUnknown):
        store.client().resume("claim").start_effect("payout", PAY)


@pytest.mark.parametrize("tables", [("tasks", "families", "index_nodes"), ("families", "index_nodes")])
def test_not_repeated_a_ledger_that_was_put_back_pauses_the_whole_family(gateway, tables):
    holder = approved(gateway)
    gateway.client().fork("claim", "fork")
    put_back = backup(gateway, *tables)
    holder.effect("payout", PAY, run=lambda _: "paid")
    put_back()

    assert sorted(scrubbed(gateway).paused) == ["claim", "fork"]
    gateway.operator().continue_("claim")
    assert scrubbed(gateway).sound
    assert [(effect.key, effect.status, effect.lost) for effect in gateway.operator().list_effects("fork")] == [
        ("payout", "unknown", True)
    ]
    gateway.operator().settle_effect("claim", "payout", "done", "paid", action=PAY)
    assert scrubbed(gateway).sound
    assert gateway.client().resume("claim").effect("payout", PAY, run=lambda _: "twice") == "paid"


def test_an_erased_key_that_was_put_back_is_found(gateway):
    gateway.client().start("claim", {})
    put_back = backup(gateway, "tasks", "families")
    gateway.operator().erase("claim")
    put_back()
    assert ("erasure_undone", "claim") in found(scrubbed(gateway))
    gateway.operator().erase("claim")
    assert scrubbed(gateway).sound


def test_no_silent_rollback_is_reported_and_an_acknowledged_restore_is_sound(own_gateway):
    gateway, data = own_gateway, own_gateway.folder / "data"
    paid_claim(gateway)
    gateway.client().start("erased", {})
    with gateway.outage("gateway"):
        shutil.copytree(data, gateway.folder / "backup")
    gateway.operator().erase("erased")
    with gateway.outage("gateway"):
        shutil.rmtree(data)
        shutil.copytree(gateway.folder / "backup", data)
    assert found(scrubbed(gateway)) == {("rollback", None)}
    gateway.operator().acknowledge_restore()
    assert scrubbed(gateway).findings == []


def test_a_sweep_or_an_erasure_under_a_snapshot_is_no_false_alarm(outside, monkeypatch):
    """The chunks go just as the scrub reaches for them, after its snapshot has said that they are needed."""
    with outside.in_tenant("swept") as gateway:
        agent, chunks = gateway.client(), context_of(gateway).storage.chunks
        task = agent.start("pruned", BIG)
        first = task.checkpoint_id
        task.save({})
        agent.start("erased", BIG)
        families = dict(sql(gateway, "SELECT name, family FROM tasks WHERE tenant = :tenant"))
        removals = {
            families["pruned"]: lambda: agent.prune("pruned", [first]),
            families["erased"]: lambda: gateway.operator().erase("erased"),
        }

        def fetch(tx, family, names, real=chunks.fetch):
            removals.pop(family, lambda: None)()
            return real(tx, family, names)

        monkeypatch.setattr(chunks, "fetch", fetch)
        assert (scrubbed(gateway).findings, removals) == ([], {})
        for path in (gateway.folder / "data" / "chunks").rglob("*"):
            if path.is_file() and families["pruned"] in str(path):
                path.unlink()
        assert found(scrubbed(gateway)) == {("checkpoint_damaged", "pruned")}


def test_scrubs_and_exports_beside_saves_effects_prunes_and_erasures_find_nothing(outside):
    with outside.in_tenant("busy") as gateway:
        agent, operator = gateway.client(), gateway.operator()
        first_task, reader = agent.start("first", {}), auditor(gateway)

        def work():
            for number in range(4):
                task = agent.start(f"t{number}", BIG)
                first = task.checkpoint_id
                task.effect("look", {"name": "claims.assess", "arguments": {}}, run=lambda _: BIG["pages"][0])
                task.save({"step": 2})
                first_task.save({"step": number})
                agent.fork(f"t{number}", f"f{number}")
                agent.prune(f"t{number}", [first])
                (agent.delete, operator.erase)[number % 2](f"t{number}")

        with ThreadPoolExecutor(1) as pool:
            working, findings = pool.submit(work), []
            while not working.done():
                findings += scrubbed(gateway).findings
                verify(reader.export("first"), keys_of(gateway))
            working.result()
        assert findings + scrubbed(gateway).findings == []
        gateway.verify()


def test_the_background_job_pauses_and_logs_and_stops_when_told(outside, caplog):
    with outside.in_tenant("background") as gateway:
        task = gateway.client().start("claim", {})
        ((older,),) = sql(gateway, f"SELECT record FROM tasks WHERE uid = {UID}")
        task.save({"step": 2})
        sql(gateway, f"UPDATE tasks SET record = :older WHERE uid = {UID}", older=older)
        finished = threading.Event()
        finished.set()
        in_background(context_of(gateway), finished)
        assert "records_put_back" not in caplog.text

        finished.clear()
        chosen = [job for job in jobs.JOBS if job.name == "scrub"]
        with caplog.at_level(logging.ERROR), jobs.JobRunner(context_of(gateway), chosen, lambda *_: finished.set()):
            assert finished.wait(120)
        assert "records_put_back in tenant 'background', task 'claim'" in caplog.text
        assert gateway.operator().view("claim").status == "paused"
