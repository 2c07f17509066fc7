"""Copies a thread from another saver. It goes through the gateway, so it is redacted, sealed and logged."""

from collections import defaultdict
from collections.abc import Callable
from typing import Literal, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple

from gateway import Client, InvalidValue
from gateway.integrations.langgraph import _layout as layout
from gateway.integrations.langgraph._run import Run
from gateway.integrations.langgraph._sources import Source
from gateway.integrations.langgraph._steps import Writes
from gateway.integrations.langgraph._thread import Thread


class Imported(NamedTuple):
    task_id: str
    status: Literal["imported", "up_to_date", "in_use"]
    checkpoints: int = 0


def import_thread(source: Source, client: Client, thread_id: str, progress: Callable[[int, int], object]) -> Imported:
    """Carries on where an earlier import stopped. A thread that has been run or steered here since is left alone."""
    thread, places = Thread(client, thread_id), source.places(thread_id)
    if not places:
        raise InvalidValue("the source has no such thread; check its id")
    done, last_writes = 0, None
    if view := thread.find(client.view):
        head = client.inspect(thread.task_id)
        layout.require_thread(head.state)
        history = list(thread.history(None))
        here = [(layout.namespace(stored.namespace), str(stored.label)) for stored in history]
        rewound = any(not stored.namespace and stored.seq > head.seq for stored in history)
        if view.last_review or rewound or (here and here[0] not in places):
            return Imported(thread.task_id, "in_use")
        if here:
            done = places.index(here[0]) + 1
            last_writes = source.read(thread_id, here[0]).pending_writes or []
            stored_writes = layout.read_writes(client.inspect(thread.task_id, history[0].checkpoint_id).attachments)
            if done == len(places) and len(last_writes) <= len(stored_writes):
                return Imported(thread.task_id, "up_to_date")

    run = None
    for number in range(done - bool(last_writes), len(places)):
        found = source.read(thread_id, places[number])
        run = run or Run(thread)  # only now, so that a thread that cannot be read leaves no task
        # The writes first: a checkpoint that is there is then complete, wherever the import stopped.
        _attach(run, found, places[number], source.paths(thread_id, places[number]))
        if number >= done:
            _put(run, found, places[number][0])
            progress(number + 1, len(places))
    return Imported(thread.task_id, "imported", len(places) - done)


def _attach(run: Run, found: CheckpointTuple, place: tuple[str, str], paths: dict[str, str]) -> None:
    by_task = defaultdict(list)
    for task_id, channel, value in found.pending_writes or ():
        by_task[task_id].append((channel, value))
    for task_id, writes in by_task.items():
        writes.sort(key=lambda write: write[0] in WRITES_IDX_MAP)  # ordinary writes are numbered by their place
        run.attach(Writes(*place, writes, task_id, paths.get(task_id, "")))


def _put(run: Run, found: CheckpointTuple, checkpoint_ns: str) -> None:
    parent = found.parent_config["configurable"]["checkpoint_id"] if found.parent_config else None
    metadata = {key: value for key, value in found.metadata.items() if key != "writes"}
    run.put(checkpoint_ns, parent, found.checkpoint, metadata)
