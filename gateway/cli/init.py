"""`gateway init`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli import common
from gateway.model.errors import InvalidValue

_PURPOSES = {
    "gateway.toml": "settings",
    "policies": "who may resume and do what; edit it freely",
    "keys": "back it up: nothing saved can be read without it",
    "data": "the database",
}


def init(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: the current folder.")] = None,
    config: common.Config = None,
    as_json: common.Json = False,
) -> None:
    """Set a gateway up in a folder: settings, keys, policies and a database. Nothing that exists is overwritten."""
    from gateway.service.admin.initialise import initialise

    folder = _chosen(folder, config)
    made = initialise(folder.absolute())
    if as_json:
        common.print_json({"folder": folder.absolute(), "created": made})
        return
    if not made:
        common.say(f"{folder.absolute()} is set up already. Nothing was changed.")
    else:
        common.say(("Set up", "bold green"), f" {folder.absolute()}")
    for path in made:
        name = os.path.relpath(path, folder) + ("/" if path.is_dir() else "")
        common.say(f"  {name:<13} ", (_PURPOSES.get(name.rstrip("/"), ""), "dim"))
    common.say()
    common.say("Next, save a JSON file as a task's first checkpoint, or serve the API:")
    if folder.resolve() != Path.cwd().resolve():
        common.say(f"  cd {shlex.quote(str(folder))}")
    common.say("  gateway identity issue my-agent --role agent --scope claims:read > agent.jwt")
    common.say("  gateway task save my-task state.json --token-file agent.jwt")
    common.say("  gateway serve --port 8000")


def _chosen(folder: Path | None, config: Path | None) -> Path:
    if config is None:
        return folder or Path()
    named = config.parent if config.name == "gateway.toml" else config
    if named.suffix == ".toml" or (folder and folder.resolve() != named.resolve()):
        raise InvalidValue("init writes DIR/gateway.toml, and --config names something else; give only DIR")
    return named
