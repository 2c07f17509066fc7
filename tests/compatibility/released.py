"""The files that commit 3c72d10 wrote, and what the tests of them share. None of it reaches into the service."""

import json
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

from typer.testing import CliRunner

from gateway.audit.verifier import verify
from gateway.cli import app
from gateway.model.keys import PublicKeys

RELEASE = Path(__file__).with_name("release-3c72d10")


def command(*arguments, exits=0):
    """What `gateway ... --json` prints."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return json.loads(result.stdout)


def verified(keys_folder, lines, **options):
    return verify(lines, PublicKeys.from_jwks(json.loads((keys_folder / "public.jwks.json").read_bytes())), **options)


@contextmanager
def lost_in_a_restore(gateway):
    """Backs the database up before the block, and puts the backup in its place afterwards."""
    database, backup = gateway.folder / "data" / "gateway.db", gateway.folder / "backup.db"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("VACUUM INTO ?", [str(backup)])
    yield
    with gateway.outage("gateway"):
        for path in database.parent.glob("gateway.db*"):
            path.unlink()
        shutil.move(backup, database)
