"""Arguments, options and questions that several commands have in common."""

import re
import sys
from typing import Annotated

import typer

from gateway.model.encoding import visible
from gateway.model.errors import InvalidValue

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def seconds(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) *([smhd]?)", text.strip())
    if match is None or float(match[1]) == 0:
        raise typer.BadParameter("give a length of time such as 90s, 30m, 8h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


TaskId = Annotated[str, typer.Argument(metavar="TASK", help="The task's id.")]
Note = Annotated[str | None, typer.Option(metavar="TEXT", help="Why. It is kept with the audit event.")]
Scopes = Annotated[list[str] | None, typer.Option("--scope", metavar="SCOPE", help="A scope. Repeat it for more.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
ExpiresIn = Annotated[
    float | None, typer.Option(parser=seconds, metavar="TIME", help="How long it lasts, such as 30m, 8h or 7d.")
]
Wait = Annotated[
    float | None, typer.Option(parser=seconds, metavar="TIME", help="How long to wait for an approval or a review.")
]


def confirm(question: str, yes: bool, otherwise: str = "give --yes") -> None:
    """Go on only with `--yes`, or with a yes from a person at a terminal."""
    if yes:
        return
    if not at_terminal():
        raise InvalidValue(f"this needs confirming, and there is no terminal to ask at; {otherwise}")
    typer.confirm(visible(question), abort=True, err=True)


def at_terminal() -> bool:
    return sys.stdin.isatty()
