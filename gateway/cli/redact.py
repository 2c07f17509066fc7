"""`gateway redact`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.cli import common, files
from gateway.model.encoding import decoded_text, visible
from gateway.model.errors import InvalidValue


def redact(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="JSON or plain text; `-` is standard input.")],
    as_text: Annotated[bool, typer.Option("--text", help="Read it as one string, even if it looks like JSON.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Print only the findings; exit 1 if there are any.")] = False,
    config: common.Config = None,
    as_json: common.Json = False,
) -> None:
    """Print a file as it would be saved, and list the path and kind of each secret. The file is not changed.

    It follows the rules in gateway.toml, if there is one.
    """
    from gateway.redaction import Redactor

    rules = common.settings(config if common.has_settings(config) else Path(os.devnull)).redaction
    value, as_text = _read(file, as_text)
    state, findings = Redactor(rules.model_copy(update={"on_secret": "redact"})).redact(value, ["state"])

    if as_json:
        common.print_json(({} if check else {"state": state}) | {"redactions": [*map(asdict, findings)]})
    else:
        if as_text and not check:
            typer.echo(_inert(state).encode(), nl=not state.endswith("\n"))
        elif not check:
            common.print_json(state)
        for finding in findings:
            common.say(("redacted", "yellow"), f" {finding.path} ({finding.kind})", err=not check)
        common.hint(f"Found {common.counted(len(findings), 'secret')}.")
    if findings and rules.on_secret == "refuse":
        common.hint('A save of this file would be refused, since redaction.on_secret is "refuse".')
    if findings and check:
        raise typer.Exit(common.REFUSED)


def _read(file: Path, as_text: bool) -> tuple[Any, bool]:
    """The value, and whether it is plain text. Broken JSON is an error: text is redacted by other rules."""
    data, source, suffix = common.read_bytes(file, files.LARGEST_FILE), files.name_of(file), file.suffix.lower()
    text = _decoded(data, source)
    if not as_text and (suffix == ".json" or text.lstrip().startswith(("{", "[", '"'))):
        try:
            return files.parse_json(data, source, "state"), False
        except InvalidValue as error:
            if suffix in ("", ".json"):
                error.add_note("To read it as plain text, give --text.")
                raise
            common.hint(f"{source} is not one JSON value, so it is read as plain text.")
    return text, True


def _decoded(data: bytes, source: str) -> str:
    try:
        return decoded_text(data)
    except UnicodeDecodeError as error:
        raise InvalidValue(f"{source} is not UTF-8 at byte {error.start}; save it as UTF-8") from None


def _inert(text: str) -> str:
    """Lines and tabs stay. Every other control character is shown as an escape."""
    return "\n".join("\t".join(map(visible, line.split("\t"))) for line in text.replace("\r\n", "\n").split("\n"))
