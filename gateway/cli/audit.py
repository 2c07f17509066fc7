"""`gateway audit`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli import common, files, tenants
from gateway.model.errors import InvalidValue
from gateway.model.transport import Call

app = common.group("Work with the audit log.")


@app.command()
@common.connected
def export(
    connection: common.Connection,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it; `-` is standard output.")],
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Default: `default`, or the token's.")] = None,
    as_json: common.Json = False,
) -> None:
    """Write a tenant's evidence as JSON Lines: beside the keys, or with `--url` and an auditor's token."""
    from gateway.audit.heads import unverified_head
    from gateway.audit.reading import head_note

    piped = str(out) == "-"
    if piped and as_json:
        raise InvalidValue("the evidence and --json would share standard output; give --out a file")
    with (
        files.replacing(out, private=False) as stream,
        _evidence(connection, tenant) as evidence,
        common.progress("Exporting") as show,
    ):
        lines = iter(evidence)
        header = next(lines, b"")
        head = unverified_head(head_note(header))
        if tenant not in (None, head.tenant):
            raise InvalidValue(f"the token is for the tenant {head.tenant}; use one for {tenant}, or drop --tenant")
        stream.write(header)
        for number, line in enumerate(lines):
            stream.write(line)
            if number % 1000 == 0:
                show(f"{min(number, head.size):,} of {head.size:,} events")
    if as_json:
        common.print_json({"file": out, "tenant": head.tenant, "events": head.size, "log": head.origin})
        return
    source = connection.local if connection.beside_keys else connection.remote or connection.local
    events = common.counted(head.size, "event")
    common.say(("Exported", "bold green"), f" {events} of tenant {head.tenant} from {source} to {out}.", err=piped)
    common.hint("Check it with `gateway verify FILE --keys public.jwks.json`.")


@contextmanager
def _evidence(connection: common.Connection, tenant: str | None) -> Iterator[Iterable[bytes]]:
    if connection.beside_keys:
        with common.open_service(connection.config) as service:
            tenants.require_known(service, tenant or "default")
            if tenant is None and set(tenants.known(service)) - {"default"}:
                common.hint("This gateway has other tenants too. Export each with --tenant.")
            yield service.call_beside_keys(Call("export"), tenant or "default")
    else:
        with connection.client() as client:
            yield client.export()
