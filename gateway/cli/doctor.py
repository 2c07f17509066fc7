"""`gateway doctor`."""

import typer

from gateway.cli import common

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}


def doctor(config: common.Config = None, as_json: common.Json = False) -> None:
    """Check the keys, OPA, the stores, the identity providers, TLS and the clock. Exits 1 if any check fails."""
    from gateway.service.admin.doctor import examine

    findings = []
    for finding in examine(common.settings(config)):
        findings.append(finding)
        if not as_json:
            common.say(
                (f"{finding.status:8}", _STYLES[finding.status]), (f"{finding.check:10}", "bold"), finding.detail
            )
    healthy = all(finding.status != "failed" for finding in findings)
    if as_json:
        common.print_json({"healthy": healthy, "checks": [*map(vars, findings)]})
    if not healthy:
        raise typer.Exit(common.REFUSED)
