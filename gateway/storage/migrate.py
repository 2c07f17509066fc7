"""Brings a database up to this release's tables, and ties it to one deployment's keys."""

import threading
from pathlib import Path

import sqlalchemy as sa

from gateway.model.errors import ConfigurationError
from gateway.storage import schema
from gateway.storage.database import Database, Transaction

_MIGRATIONS = Path(__file__).with_name("migrations")
_alembic_in_use = threading.Lock()  # it keeps its context in module globals


def prepare(database: Database, deployment: str) -> None:
    with database.write() as tx:
        revision = _revision(tx)
        if revision != schema.REVISION:
            _upgrade(tx, revision)
        owner = tx.scalar(sa.select(schema.deployment.c.id))
        if owner is None:
            tx.execute(schema.deployment.insert(), {"id": deployment})
        elif owner != deployment:
            raise ConfigurationError(
                "these keys did not seal this database; put back the keys folder that belongs with it, "
                "or point the gateway at the database that belongs with these keys"
            )


def _revision(tx: Transaction) -> str | None:
    if not sa.inspect(tx).has_table("alembic_version"):
        return None
    revision: str | None = tx.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return revision


def _upgrade(tx: Transaction, revision: str | None) -> None:
    # Imported here because it is slow to load and seldom needed.
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": tx})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    with _alembic_in_use:
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        if revision is not None and revision not in known:
            raise ConfigurationError(
                "the database was written by a newer release and has been left untouched; upgrade checkpoint-gateway"
            )
        command.upgrade(config, schema.REVISION)
