"""`gateway budget`."""

from typing import Annotated

import typer

from gateway.cli import calls, common, showing
from gateway.cli.common import Connection, Json, connected

app = common.group("See what is used of the policy's budgets.")


@app.command("list")
@connected
def list_budgets(
    connection: Connection,
    name: Annotated[str | None, typer.Argument(metavar="[BUDGET]", help="Default: all.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="Holders of each budget, highest usage first.")] = 100,
    as_json: Json = False,
) -> None:
    """List each budget with who has used it, and when more comes."""
    answer = calls.once(connection, "list_budgets", name=name, limit=limit)
    if as_json:
        common.print_json(answer)
        return
    if not answer.budgets:
        common.hint("The policy has no budgets.")
        return
    rows = []
    for budget in answer.budgets:
        terms = [budget.name, f"{budget.limit:,} per {budget.per}"]
        rows += [
            [*terms, one.holder, f"{one.used:,}", f"{one.remaining:,}", showing.when(one.more_at)]
            for one in budget.usage
        ] or [[*terms, "", "0", f"{budget.limit:,}", ""]]
    common.table(["BUDGET", "LIMIT", "HOLDER", "USED", "LEFT", "MORE AT"], rows)
