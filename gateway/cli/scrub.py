"""`gateway scrub`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli import common
from gateway.model.errors import InvalidValue

if TYPE_CHECKING:
    from gateway.service.scrub.scrubbing import Report


def scrub(
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Default: every tenant.")] = None,
    config: common.Config = None,
    as_json: common.Json = False,
) -> None:
    """Check the live store against its seals and its log, and pause tasks whose older records were put back.

    It runs beside the keys, is safe while the gateway serves, and exits 1 if anything is damaged.
    """
    from gateway.service.scrub import scrubbing

    with common.open_service(config) as service, common.progress("Scrubbing") as show:
        names = scrubbing.tenant_names(service.context)
        if tenant is not None and tenant not in names:
            raise InvalidValue("the store has no such tenant; check --tenant, or leave it out to scrub them all")
        reports = [
            scrubbing.scrub(service.context, name, lambda report: show(f"{report.tenant}, {_counts(report)}"))
            for name in (names if tenant is None else [tenant])
        ]
    sound = all(report.sound for report in reports)
    if as_json:
        common.print_json({"sound": sound, "tenants": [*map(asdict, reports)]})
    else:
        for report in reports:
            _show(report)
        if not reports:
            common.say("The store has no tenant yet, so there is nothing to scrub.")
    raise typer.Exit(0 if sound else common.REFUSED)


def _counts(report: "Report") -> str:
    return ", ".join(f"{name} {getattr(report, name):,}" for name in ("events", "tasks", "checkpoints", "chunks"))


def _show(report: "Report") -> None:
    verdict = ("Sound", "bold green") if report.sound else ("Damaged", "bold red")
    common.say(verdict, f": tenant {report.tenant}. Checked: {_counts(report)}.")
    for finding in report.findings:
        place = "".join(f" {name}" for name in (finding.task, finding.checkpoint) if name)
        common.say("  ", (finding.code, "bold"), f"{place}: {finding.message}")
    if unlisted := report.faults - len(report.findings):
        common.say(f"  and {unlisted:,} more")
    for task in report.paused:
        common.say("  ", ("paused", "bold yellow"), f" {task}")
