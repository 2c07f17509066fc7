"""`gateway serve`."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli import common
from gateway.model.errors import ConfigurationError


def serve(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The port to listen on; 0 picks a free one. Default: 8000.")
    ] = None,
    host: Annotated[str | None, typer.Option(help="The address to listen on. Default: 127.0.0.1.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, max=256, help="Processes that serve. Default: 1.")] = None,
    tls_certificate: Annotated[Path | None, typer.Option(metavar="FILE", help="A PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its PEM key.")] = None,
    config: common.Config = None,
) -> None:
    """Serve the HTTP API until SIGTERM or Ctrl-C. An option beats the `server` table of gateway.toml."""
    from pydantic import ValidationError

    from gateway.api.workers import serve as run

    settings = common.settings(config)
    files = {"tls_certificate": tls_certificate, "tls_key": tls_key}
    given = {"port": port, "host": host, "workers": workers} | {name: p and p.absolute() for name, p in files.items()}
    chosen = dict(settings.server) | {name: value for name, value in given.items() if value is not None}
    try:
        settings.server = settings.server.model_validate(chosen)
    except ValidationError as error:
        details = error.errors()[0]
        why = "--host is not an address or a host name; correct it" if details["loc"] else details["msg"]
        raise ConfigurationError(why.removeprefix("Value error, ")) from None
    run(settings)
