"""`gateway resource`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.cli import calls, common, files, showing
from gateway.cli.common import Connection, Json, connected
from gateway.model.errors import InvalidValue

app = common.group("Publish the versions of what tasks depend on. A resume is denied if one has changed.")


@app.command()
@connected
def publish(
    connection: Connection,
    uri: Annotated[str | None, typer.Argument(metavar="[URI]", help="As tasks' records name it.")] = None,
    version: Annotated[str | None, typer.Argument(metavar="[VERSION]", help="Its version now.")] = None,
    file: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="Many: a JSON object of versions by URI.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Tell the gateway a resource's current version."""
    if file is None and uri is not None and version is not None:
        _publish(connection, {uri: version}, as_json)
        return
    if file is None or uri is not None:
        raise InvalidValue("give a URI and its version, or else --file")
    versions = files.read_json(file, "")
    if not isinstance(versions, dict):
        raise InvalidValue(f'{files.name_of(file)} is not an object; write it like {{"crm://customers/7": "v3"}}')
    _publish(connection, versions, as_json)


@app.command()
@connected
def remove(
    connection: Connection,
    uris: Annotated[list[str], typer.Argument(metavar="URI...", help="As tasks' records name them.")],
    as_json: Json = False,
) -> None:
    """Tell the gateway that resources are gone."""
    _publish(connection, dict.fromkeys(uris), as_json)


def _publish(connection: Connection, versions: dict[str, Any], as_json: bool) -> None:
    resources = [{"uri": uri, "version": version} for uri, version in versions.items()]
    answer = calls.once(connection, "publish", resources=resources)
    if as_json:
        common.print_json(answer)
        return
    showing.done("Published", f"{common.counted(answer.published, 'resource')}.")
