"""An effect's start with a million earlier ones in its budget's window, against one with a thousand."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.speed.kit import Result, interleaved
from gateway.model.transport import Call
from gateway.service.core import commit, meters
from gateway.service.core.context import Request
from gateway.service.core.records import Charge
from gateway.service.core.work import UnitOfWork
from gateway.testing import TemporaryGateway

DAY = 86_400
BUDGET = {"actions": "refunds.*", "sum": "amount", "limit": 10**9, "window_seconds": DAY, "per": "tenant"}


def run(scale: float) -> Iterator[Result]:
    many = int(1_000_000 * scale)
    with TemporaryGateway() as gateway:
        gateway.add_policy_data(actions={"refunds.*": {}}, budgets={"refunds": BUDGET})
        starts = [_starting(gateway.in_tenant(f"t{earlier}"), earlier) for earlier in (many, 1000)]
        ours, other = interleaved(int(300 * scale), itertools.count().__next__, *starts)
    yield Result(f"start an effect, {many:,} in its budget's window against 1,000", ours, other, "ms", 1.2)


def _starting(gateway: TemporaryGateway, earlier: int) -> Callable[[int], object]:
    """The earlier starts go through the budget's meter one by one, and not through policy or a ledger."""
    task, now = gateway.client(local=True).start("t", {}), gateway.clock()

    def fill(numbers: range, work: UnitOfWork) -> None:
        for number in numbers:
            at = round(now - DAY / 2 * (1 - number / earlier), 3)
            meter = ["refunds", "tenant", "amount", "", ""]
            meters.apply(work.tenant, Charge(meter=meter, holder="", at=at, window=DAY, amount="1"))
        work.emit("upgrade", None)  # a tenant changes only with an event that is witnessed

    request = Request.by_gateway(gateway.tenant, Call("benchmark"))
    for first in range(0, earlier, 1000):
        commit.run(gateway._running.service.context, request, partial(fill, range(first, first + 1000)))
    (budget,) = gateway.operator().list_budgets()
    assert budget.usage[0].used == earlier
    return lambda number: task.start_effect(f"k{number}", {"name": "refunds.send", "arguments": {"amount": number + 1}})
