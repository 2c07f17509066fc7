import random

import pytest
import sqlalchemy as sa

from gateway.model.errors import ConfigurationError, IntegrityError
from gateway.storage.database import migrate
from gateway.storage.database.move import move_database
from gateway.storage.tables import schema
from tests.storage.helpers import made_up_row, stored_tenants, write_tenants


def everything(database):
    with database.read() as tx:
        return {name: set(tx.execute(sa.select(table))) for name, table in schema.metadata.tables.items()}


@pytest.fixture
def source(opened):
    database, rng = opened().database, random.Random(1)
    with database.write() as tx:
        for table in schema.metadata.sorted_tables:
            if table is not schema.deployment:
                count = 1100 if table is schema.chunks else 7
                tx.execute(table.insert(), [made_up_row(table, number, rng) for number in range(count)])
    return database


@pytest.fixture
def target(opened, postgres):
    return opened(database=postgres.new_database(), prepared=False).database


@pytest.mark.parametrize("server", ["postgres", "pgbouncer"])
def test_every_row_arrives_and_the_deployment_goes_on_from_there(opened, source, request, server):
    target = opened(database=request.getfixturevalue(server).new_database(), prepared=False).database
    before, told = everything(source), []
    counts = move_database(source, target, lambda *report: told.append(report))

    assert everything(target) == everything(source) == before
    assert counts == {name: len(rows) for name, rows in before.items()}
    assert [done for table, done, total in told if (table, total) == ("chunks", 1100)] == [500, 1000, 1100]
    assert move_database(source, target) == counts
    migrate.prepare(target, "deployment")
    event = made_up_row(schema.events, 99, random.Random(2))
    del event["id"]
    with target.write() as tx:
        assert tx.scalar(schema.events.insert().returning(schema.events.c.id), event) == 20

    with pytest.raises(ConfigurationError, match="already holds other data"):
        move_database(source, target)
    assert len(everything(target)["events"]) == 8


def test_an_interrupted_move_leaves_the_target_empty_and_can_be_run_again(source, target):
    def interrupt(table, done, total):
        if table == "events":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        move_database(source, target, interrupt)
    with target.read() as tx:
        assert sa.inspect(tx).get_table_names() == []
    move_database(source, target)
    assert everything(target) == everything(source)


def test_a_copy_that_differs_is_undone(source, target):
    with target.write() as tx:
        migrate.bring_up_to_date(tx)
        tx.exec_driver_sql(
            "CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.data = NEW.data || NEW.data; "
            "RETURN NEW; END'; CREATE TRIGGER spoil BEFORE INSERT ON chunks FOR EACH ROW EXECUTE FUNCTION spoil()"
        )
    with pytest.raises(IntegrityError, match="copy of chunks differs"):
        move_database(source, target)
    assert stored_tenants(target) == []


def test_a_source_that_a_gateway_has_open_is_refused(opened, source, target):
    write_tenants(opened().database, "still-serving")
    with pytest.raises(ConfigurationError, match="in use"):
        move_database(source, target)


@pytest.mark.parametrize(
    ("damage", "remedy"),
    [
        ("UPDATE alembic_version SET version_num = '9999'", "newer release"),
        ("DROP TABLE alembic_version", "no deployment"),
        ("UPDATE chunks SET data = 'text'", "table chunks holds a value"),
    ],
)
def test_a_source_that_cannot_be_moved_is_refused(source, target, damage, remedy):
    with source.write() as tx:
        tx.exec_driver_sql(damage)
    with pytest.raises((ConfigurationError, IntegrityError), match=remedy):
        move_database(source, target)


def test_a_move_goes_one_way(source, target):
    with pytest.raises(ConfigurationError, match="from a SQLite file"):
        move_database(target, source)
