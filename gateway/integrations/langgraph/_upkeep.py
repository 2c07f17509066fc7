"""Pruning, deleting and copying threads."""

from collections.abc import Collection, Iterator

from gateway import Checkpoint, Client
from gateway.integrations.langgraph import _layout as layout
from gateway.integrations.langgraph._thread import TAG, Thread

_PRUNED_AT_ONCE = 5000


def every_thread(client: Client) -> Iterator[Thread]:
    """Those that the caller may see and read, each under its task's id."""
    for task in client.list_tasks(tag=TAG):
        if task.status in ("active", "completed"):
            yield Thread(client, task.task_id)


def delete(thread: Thread) -> None:
    thread.find(thread.client.delete)


def copy(source: Thread, target: Thread) -> None:
    fork = source.client.fork
    source.find(lambda source_id: target.make(lambda target_id: fork(source_id, target_id, history=True)))


def keep_latest(thread: Thread) -> None:
    view = thread.find(thread.client.view)
    if view is None:
        return
    # What a running worker saves from here on stays too. After a rewind the head is not the newest.
    history = list(thread.history(None))
    latest = {stored.namespace: stored.checkpoint_id for stored in reversed(history)} | {"": view.checkpoint_id}
    kept = {stored.checkpoint_id for stored in history if stored.seq > view.seq} | {*latest.values()}
    _prune_all_but(thread, history, kept)


def delete_runs(thread: Thread, run_ids: Collection[str]) -> None:
    history = list(thread.history(None))
    kept = {
        stored.checkpoint_id for stored in history if str(layout.read_metadata(stored).get("run_id")) not in run_ids
    }
    if history and not kept:
        delete(thread)
    else:
        _prune_all_but(thread, history, kept)


def _prune_all_but(thread: Thread, history: list[Checkpoint], kept: set[str]) -> None:
    needed, doomed = set(), []
    for stored in history:  # a child comes before its parent
        if stored.checkpoint_id in kept or (stored.namespace, stored.label) in needed:
            if parent := layout.needed_parent(stored.metadata):
                needed.add((stored.namespace, parent))
        else:
            doomed.append(stored.checkpoint_id)
    for start in range(0, len(doomed), _PRUNED_AT_ONCE):
        thread.client.prune(thread.task_id, doomed[start : start + _PRUNED_AT_ONCE])
