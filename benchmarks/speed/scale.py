"""A save and a resume in a large deployment, against one a tenth of its size."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks.speed.chat import Chat
from benchmarks.speed.kit import KB, Result, deployment, interleaved
from benchmarks.speed.resuming import RECORD
from gateway import Client
from gateway.model.encoding import new_id, timestamp
from gateway.model.identity import Identity
from gateway.model.transport import Call
from gateway.service.core import checkpoints, commit
from gateway.service.core.authority import OpenTask
from gateway.service.core.context import Request
from gateway.service.core.work import UnitOfWork
from gateway.service.service import Service
from gateway.settings import load_settings

TASKS, CHECKPOINTS, REVOCATIONS, EVENTS = 100_000, 10_000, 10_000, 1_000_000
_BATCH = 1000


def run(share: float) -> Iterator[Result]:
    chat = Chat()
    with ExitStack() as stack:
        clients = []
        for size in (share, share / 10):
            folder, token = stack.enter_context(deployment())
            clients.append(stack.enter_context(Client.local(folder, token)))
            clients[-1].start("measured", {}, record=RECORD)
            _fill(folder, size)
        large, usual = (client.resume("measured") for client in clients)
        label = f"among {round(TASKS * share):,} tasks, against a tenth"
        yield Result(
            f"save 4 KB {label}", *interleaved(300, lambda: chat.state(4 * KB), large.save, usual.save), "ms", 1.2
        )
        resumes = [lambda _, client=client: client.resume("measured") for client in clients]
        yield Result(f"resume 4 KB {label}", *interleaved(300, dict, *resumes), "ms", 1.2)


def _fill(folder: Path, share: float) -> None:
    """Real sealed rows and a real tree, written a thousand to a transaction, since one at a time would take hours."""
    owner = Identity(issuer="local", subject="other")

    def save(work: UnitOfWork, task: OpenTask) -> None:
        about = {"size": 26, "rules": "", "record": RECORD}
        place = {"checkpoint": new_id("ck"), "parent": task.authority.head or None, "saved_at": timestamp(work.now)}
        checkpoints.seal(work, task, about, {}, **place, state=task.family.put(new_id("s")))

    def add_task(work: UnitOfWork, _: OpenTask) -> None:
        name = new_id("task")
        save(work, work.new_task(work.new_family(name), name=name, owner=owner, principals=["other"], scopes=[]))

    def revoke(work: UnitOfWork, _: OpenTask) -> None:
        work.tenant.put_revocation({"id": new_id("rv"), "subject": new_id("agent"), "issuer": None, "at": work.now})

    def attach(work: UnitOfWork, task: OpenTask) -> None:
        work.emit("attach", task)

    def in_batches(step: Callable[[UnitOfWork, OpenTask], None], count: int) -> None:
        def batch(work: UnitOfWork) -> None:
            task = work.task()
            work.emit("upgrade", None)  # an event that is witnessed, so that the batch is pinned and joins the tree
            for _ in range(min(_BATCH, count)):
                step(work, task)

        while count > 0:
            commit.run(
                service.context, Request.by_gateway("default", Call("fill", {"task": "measured"})), batch, locked=True
            )
            count -= _BATCH

    with Service(load_settings(folder)) as service:
        counts = {add_task: TASKS, save: CHECKPOINTS, revoke: REVOCATIONS, attach: EVENTS - TASKS - CHECKPOINTS}
        for step, count in counts.items():
            in_batches(step, round(count * share))
