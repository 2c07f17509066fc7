"""`gateway serve`."""

from typing import Annotated

import typer

from gateway.cli import common


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    config: common.Config = None,
) -> None:
    """Serve the HTTP API."""
    import uvicorn

    from gateway.api.app import create_app

    with common.open_service(config) as service:
        uvicorn.run(create_app(service.start()), host=host, port=port, access_log=False, proxy_headers=False)
