"""`gateway keys`."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gateway.cli import common, options
from gateway.model.errors import InvalidValue

if TYPE_CHECKING:
    from gateway.sealing.keyring.keyring import Keyring

app = common.group("Rotate, rewrap, list and retire keys. All of these work while the gateway serves.")


@app.command()
def rotate(config: common.Config = None, as_json: common.Json = False) -> None:
    """Make a new key-encryption key and new signing keys, publish them, then activate them."""
    with _keyring(config) as keys:
        _show_active(keys.rotate(), as_json)


@app.command()
def publish(config: common.Config = None, as_json: common.Json = False) -> None:
    """The first half of a rotation: new keys that are trusted, and not used yet."""
    with _keyring(config) as keys:
        version = keys.publish()
    if as_json:
        common.print_json({"published": version})
        return
    common.say(("Published", "bold green"), f" version {version}.")
    common.hint("Once every replica has the keys folder as it is now, run `gateway keys activate`.")


@app.command()
def activate(config: common.Config = None, as_json: common.Json = False) -> None:
    """The second half: start to sign and wrap with the published keys."""
    with _keyring(config) as keys:
        if len(keys.versions()) == keys.version:
            raise InvalidValue(
                f"version {keys.version} is active and none follows it; run `gateway keys publish` first"
            )
        _show_active(keys.activate(), as_json)


@app.command()
def rewrap(config: common.Config = None, as_json: common.Json = False) -> None:
    """Move every data key to the active key-encryption key. If it is interrupted, run it again."""
    from gateway.service.admin import key_lifecycle

    with common.open_service(config) as service, common.progress("Rewrapping") as show:
        result = key_lifecycle.rewrap(service.context, _reporting(show))
    if as_json:
        common.print_json(vars(result))
    else:
        moved = common.counted(result.rewrapped, "data key")
        common.say(("Rewrapped", "bold green"), f" {moved} under version {result.version}.")
        for name in result.unreadable:
            common.say(("Damaged", "bold red"), f": the key of {name} cannot be opened; restore it from a backup.")
    if result.unreadable:
        raise typer.Exit(common.REFUSED)


@app.command("list")
def list_keys(config: common.Config = None, as_json: common.Json = False) -> None:
    """Show each version, its signing keys, and how many data keys it wraps."""
    from gateway.service.admin import key_lifecycle

    with common.open_service(config) as service:
        keys, wraps = service.context.keys, key_lifecycle.usage(service.context)
        versions: list[dict[str, Any]] = [
            {
                "version": version.number,
                "status": "retired" if version.kek is None else _standing(version.number, keys.version),
                "created_at": version.created_at,
                "protection": version.kek and version.kek.kind,
                "data_keys": wraps[version.number],
                "keys": [
                    {
                        "purpose": purpose,
                        "kid": version.public_key(purpose).kid,
                        "compromised_from": key.compromised_from,
                    }
                    for purpose, key in version.keys.items()
                ],
            }
            for version in keys.versions()
        ]
    if as_json:
        common.print_json({"versions": versions})
        return
    common.table(["VERSION", "STATUS", "CREATED", "PROTECTION", "DATA KEYS"], ([*v.values()][:5] for v in versions))
    common.say("")
    rows = (
        [version["version"], key["purpose"], key["kid"], "" if key["compromised_from"] is None else "compromised"]
        for version in versions
        for key in version["keys"]
    )
    common.table(["VERSION", "PURPOSE", "KID", "MARK"], rows)


@app.command()
def retire(
    before: Annotated[
        int | None,
        typer.Option(min=1, metavar="VERSION", help="Retire the versions below it. Default: the active one."),
    ] = None,
    yes: options.Yes = False,
    config: common.Config = None,
    as_json: common.Json = False,
) -> None:
    """Destroy earlier key-encryption keys, once they wrap nothing. Their public keys stay published."""
    from gateway.service.admin import key_lifecycle

    with common.open_service(config) as service:
        options.confirm("Database backups from before the rewrap will need a keys backup of their time. Retire?", yes)
        retired = key_lifecycle.retire(service.context, before)
    if as_json:
        common.print_json({"retired": retired})
    elif retired:
        common.say(("Retired", "bold green"), f" version {', '.join(map(str, retired))}.")
    else:
        common.say("There is no earlier version to retire.")


@app.command()
def compromised(
    key: Annotated[str, typer.Option(metavar="KID|VERSION", help="A key's id, or a version for all four of its keys.")],
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="When it may have leaked, such as 2026-03-01T08:00Z or 2d.")
    ] = None,
    positions: Annotated[
        list[str] | None,
        typer.Option("--from", metavar="[TENANT=]RECORD", help="The first untrusted log position. Repeat it."),
    ] = None,
    yes: options.Yes = False,
    config: common.Config = None,
    as_json: common.Json = False,
) -> None:
    """Distrust a key that no longer signs: from a log position, from a time, or by default from now on.

    Its tokens stop working. Checkpoints that it sealed from there on are not released, and fail `gateway verify`.
    """
    from gateway.service.admin import key_lifecycle

    given = dict(map(_position, positions or ()))
    moment = None if since is None else options.moment(since, "--since", needs_zone=True)
    with common.open_service(config) as service:
        keys = key_lifecycle.keys_named(service.context, key.strip())
        options.confirm(f"Mark {common.counted(len(keys), 'key')} as compromised? This cannot be undone.", yes)
        compromise = key_lifecycle.mark_compromised(service.context, keys, since=moment, positions=given)
    if as_json:
        common.print_json({"kids": [each.kid for each in keys], "compromised_from": compromise})
        return
    common.say(("Marked", "bold green"), f" as compromised: the {', '.join(each.purpose for each in keys)} key.")
    if any(each.purpose in ("seal", "log") for each in keys):
        common.table(["TENANT", "FROM RECORD"], compromise.items())
    common.hint("Give auditors the new public.jwks.json, and copy the keys folder to any replica that has its own.")


@contextmanager
def _keyring(config: Path | None) -> Iterator["Keyring"]:
    """Without the stores, so that keys can be rotated while those are down."""
    from gateway.sealing.keyring.keyring import Keyring

    with closing(Keyring.open(common.settings(config).keys)) as keys:
        yield keys


def _reporting(show: Callable[[str], None]) -> Callable[[int, int], None]:
    """Where there is no terminal, as in a job's log, it writes a line for each tenth of the work."""
    shown = 0

    def report(done: int, total: int) -> None:
        nonlocal shown
        show(f"{done:,} of {total:,}")
        if not sys.stderr.isatty() and (tenths := 10 * done // max(total, 1)) > shown:
            shown = tenths
            common.hint(f"Rewrapping: {done:,} of {total:,}")

    return report


def _show_active(version: int, as_json: bool) -> None:
    if as_json:
        common.print_json({"active": version})
        return
    common.say(("Activated", "bold green"), f" version {version}. Earlier public keys stay in public.jwks.json.")
    common.hint("Back the keys folder up now, then run `gateway keys rewrap`.")


def _standing(number: int, active: int) -> str:
    return "active" if number == active else "published" if number > active else "earlier"


def _position(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"\s*(?:([^=\s]+)\s*=)?\s*([0-9]{1,15})\s*", text)):
        raise InvalidValue("--from takes a record's number, or a tenant and one, such as acme=1200; correct it")
    return found[1] or "default", int(found[2])
