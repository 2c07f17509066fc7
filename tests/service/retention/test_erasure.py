import random
import secrets
import sqlite3
import subprocess
from contextlib import closing

import pytest

from gateway.model.errors import Unavailable
from gateway.storage.database import migrate
from gateway.storage.database.sqlite import SqliteDatabase
from gateway.storage.tables import families, tasks
from gateway.testing import TemporaryGateway
from tests.programs import program
from tests.promises.kit import context, database, refused
from tests.service.kit import cli, retain, saved, states


def on_disk(folder):
    """Read by another process: closing the file here would drop this process's SQLite locks."""
    return subprocess.run(["cat", *folder.iterdir()], capture_output=True, check=True).stdout


def wrapped_key(gateway):
    with database(gateway) as connection:
        return connection.execute("SELECT wrapped_key FROM families").fetchone()[0]


def test_an_erased_key_is_in_neither_the_file_nor_its_log_under_any_wrapping(own_gateway):
    saved(own_gateway.client(), "t", 3)
    keys = [wrapped_key(own_gateway)]
    for command in ("rotate", "rewrap"):
        cli("keys", command, "--config", own_gateway.folder)
    keys.append(wrapped_key(own_gateway))
    assert all(key in on_disk(own_gateway.folder / "data") for key in keys)
    own_gateway.operator().erase("t")
    assert not any(key in on_disk(own_gateway.folder / "data") for key in keys)
    assert own_gateway.verify().counts["erase"] == 1


def test_no_copy_is_left_of_a_key_whose_row_had_moved_between_pages(tmp_path):
    chance, store = random.Random(7), SqliteDatabase(tmp_path / "gateway.db")
    migrate.prepare(store, "deployment")
    keys = {f"fm_{chance.random()}": chance.randbytes(65) for _ in range(1500)}
    with store.write() as tx:
        for family, key in keys.items():
            tasks.insert_family(tx, family=family, tenant="t", wrapped_key=key, record=b"")
        for family in chance.choices(list(keys), k=4000):
            tasks.update_family(tx, family, record=bytes(chance.randrange(400)))
        erased = [key for family, key in keys.items() if chance.random() < 0.5 and tasks.erase_family(tx, "t", family)]
    families.purge_erased_keys(store)
    content = on_disk(tmp_path)
    assert {key for key in keys.values() if key in content} == set(keys.values()) - set(erased)
    store.close()


@pytest.fixture
def outside():
    program("opa")
    with TemporaryGateway(settings='[storage]\nchunks = "chunks"') as gateway:
        yield gateway


def test_retention_finishes_the_sweep_and_the_erasure_that_an_outage_interrupted(outside, monkeypatch):
    agent, folder = outside.client(), outside.folder / "chunks"

    def stored_bytes():
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    def fail(*_):
        raise Unavailable("down")

    task = agent.start("pruned", secrets.token_hex(10_000))
    first = task.checkpoint_id
    task.save("small")
    agent.start("erased", secrets.token_hex(10_000))
    with monkeypatch.context() as outage:
        outage.setattr(context(outside).storage.chunks, "delete", fail)
        agent.prune("pruned", [first])
        outside.operator().erase("erased")
        assert [outcome.action for outcome in retain(outside)] == ["failed"]
    assert stored_bytes() > 20_000
    assert [outcome.action for outcome in retain(outside)] == ["tidy", "tidy"]
    assert stored_bytes() < 1000
    assert retain(outside) == []
    assert agent.resume("pruned").state == "small"


def test_a_restore_stops_retention_and_brings_back_the_holds_placed_since_the_backup(own_gateway):
    agent, operator = own_gateway.client(), own_gateway.operator()
    for name in ("held", "archived", "lifted"):
        saved(agent, name, 2).complete()
    with closing(sqlite3.connect(":memory:")) as backup:
        with database(own_gateway) as live:
            live.backup(backup)
        operator.set_retention("held", legal_hold=True)
        operator.set_retention("archived", archived=True)
        operator.set_retention("lifted", legal_hold=True)
        operator.set_retention("lifted", legal_hold=False)
        with own_gateway.outage("gateway"), database(own_gateway) as live:
            backup.backup(live)
    assert [outcome.action for outcome in retain(own_gateway, {})] == ["failed"]
    operator.acknowledge_restore()
    assert [(outcome.action, outcome.task) for outcome in retain(own_gateway, {})] == [("delete", "lifted")]
    assert states(agent, "held") == states(agent, "archived") == [1, 2]
    with refused("legal_hold"):
        agent.delete("held")
    own_gateway.verify()
