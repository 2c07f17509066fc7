"""`gateway storage`."""

from contextlib import closing
from typing import Annotated

import typer

from gateway.cli import common

app = common.group("Move the database from SQLite to PostgreSQL.")


@app.command()
def move(
    url: Annotated[
        str, typer.Argument(metavar="URL", help="An empty postgresql:// database. PGPASSWORD can hold its password.")
    ],
    config: common.Config = None,
    as_json: common.Json = False,
) -> None:
    """Copy the configured SQLite database into PostgreSQL, and compare the copy. Stop the gateway first."""
    from gateway.model.errors import InvalidValue
    from gateway.storage.database.move import move_database
    from gateway.storage.opening import open_database
    from gateway.storage.settings import without_secrets

    url, settings = url.strip(), common.settings(config)
    if not url.lower().startswith(("postgresql://", "postgres://")):
        raise InvalidValue(
            "the target is not a PostgreSQL URL; write it like postgresql://gateway@db.example.com/gateway"
        )
    with (
        closing(open_database(settings.storage, settings.folder)) as source,
        closing(open_database(settings.storage.model_copy(update={"database": url}), settings.folder)) as target,
        common.progress("Moving") as show,
    ):
        rows = move_database(source, target, lambda table, done, total: show(f"{table}, {done:,} of {total:,} rows"))
    if as_json:
        common.print_json({"rows": rows})
        return
    common.say(("Moved", "bold green"), f" {common.counted(sum(rows.values()), 'row')} to {without_secrets(url)}.")
    common.hint("Set `database` under [storage] to that URL, keep the keys and the witness, and start the gateway.")
