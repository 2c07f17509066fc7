"""`gateway verify`. It needs no settings, and imports no server, database or OPA code."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.audit import verifier
from gateway.audit.heads import MAX_NOTE_LENGTH
from gateway.cli import common, files
from gateway.model.errors import ConfigurationError
from gateway.model.keys import PublicKeys


def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="From `gateway audit export`; `-` is standard input.")],
    keys: Annotated[Path, typer.Option(metavar="JWKS", help="public.jwks.json, obtained apart from the evidence.")],
    since: Annotated[
        Path | None, typer.Option(metavar="HEAD", help="An earlier evidence file or head that the log must extend.")
    ] = None,
    save_head: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the verified head, for `--since` next time.")
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Verify evidence offline: every signature, that the log is complete, and that each release followed an allow."""
    trusted, earlier = _read_keys(keys), _read_head(since) if since else None
    try:
        with (
            nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as stream,
            common.progress("Verifying") as show,
        ):
            summary = verifier.verify(
                verifier.read_lines(stream),
                trusted,
                since=earlier,
                progress=lambda done, total: show(f"{done:,} of {total:,} events"),
            )
    except verifier.VerificationFailed as failure:
        if as_json:
            where = {"line": failure.line, "record": failure.record}
            common.print_json({"verified": False, "code": failure.code, **where, "detail": failure.why})
        common.say(("Verification failed", "bold red"), f" ({failure.code}): {failure}", err=True)
        raise typer.Exit(common.REFUSED) from None
    if save_head:
        with files.replacing(save_head, private=False) as kept:
            kept.write(summary.note.encode())
    if as_json:
        common.print_json(_described(summary))
        return
    _show(summary, compared=since is not None)


def _read_keys(file: Path) -> PublicKeys:
    try:
        return PublicKeys.from_jwks(files.read_json(file, ""))
    except ConfigurationError as error:
        raise ConfigurationError(f"in {file}, {error}") from None


def _read_head(file: Path) -> str:
    with file.open("rb") as stream:
        return verifier.head_note(stream.read(MAX_NOTE_LENGTH))


def _described(summary: verifier.Summary) -> dict[str, Any]:
    return {
        "verified": True,
        "deployment": summary.head.deployment,
        "tenant": summary.tenant,
        "generation": summary.head.generation,
        "events": summary.events,
        "releases": summary.releases,
        "denials": summary.denials,
        "counts": summary.counts,
        "restores": [{"record": restore.record, "generation": restore.generation} for restore in summary.restores],
        "head": summary.note,
    }


def _show(summary: verifier.Summary, *, compared: bool) -> None:
    counted = common.counted
    common.say(("Verified", "bold green"), f" {counted(summary.events, 'event')} of tenant {summary.tenant}.")
    common.say(f"  Deployment {summary.head.deployment}, generation {summary.head.generation}.")
    common.say(
        f"  {counted(summary.counts.get('save', 0), 'sealed checkpoint')}, {counted(summary.denials, 'denial')}, "
        f"{counted(summary.releases, 'release')}. Each release followed an allow."
    )
    for restore in summary.restores:
        lost = "an unknown number of events"
        if restore.abandoned is not None:
            lost = f"a log of {counted(restore.abandoned.size, 'event')}"
        common.say((f"  Record {restore.record} acknowledges a restore that abandoned {lost}.", "yellow"))
    if compared:
        common.say("  The log extends the earlier head.")
    else:
        common.hint("Keep this file, and give it as --since next time: that is what exposes a rewritten log.")
