"""One run's hold on its thread. Two runs in one process hold different leases, as two processes would."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint import base
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.runtime import Runtime

from gateway import Checkpoint
from gateway.integrations.langgraph import _layout as layout
from gateway.integrations.langgraph._thread import Thread

# LangGraph copies the key into every config of the run, and leaves it out of metadata and streams by its prefix.
_RUN = "__pregel_gateway_run"
_WRITERS_KEPT = 32

_by_control: WeakValueDictionary[tuple[int, str], "Run"] = WeakValueDictionary()
"""For nodes whose config was copied before the saver saw it, as happens when the thread id is not a str."""


@dataclass
class Coverage:
    """What to do about a tool call that no guard covers."""

    strict: bool = False
    exempt: frozenset[str] = frozenset()
    warned: set[str] = field(default_factory=set)


class Run:
    def __init__(self, thread: Thread, coverage: Coverage | None = None, *, create: bool = True) -> None:
        self.thread = thread
        self.coverage = coverage or Coverage()
        self.task = task = thread.take(create=create)
        self.interrupts: set[str] = set()
        """The ids of those that the checkpoints which this run loaded had stopped at."""
        self.effects: dict[str, Future[None]] = {}
        """The guarded calls under way, by effect key."""
        self._lock = threading.Lock()
        self._sending = threading.Lock()  # the gateway would have to do over the later of two writes that overlap
        parts = {name: getattr(task, name) for name in ("checkpoint_id", "seq", "label", "state", "metadata")}
        self._released: Checkpoint | None = Checkpoint(**parts, attachments=task.attachments)
        self._writers = {"": layout.StateWriter(task.state)}
        self._written: set[str] = set()
        self._saves: dict[str, dict[str, Future[None]]] = {}
        self._failure: BaseException | None = None

    @staticmethod
    def of(config: RunnableConfig) -> "Run | None":
        """The run that a config of its graph, of a subgraph or of a node belongs to."""
        configurable = config.get("configurable", {})
        thread_id = str(configurable.get("thread_id"))
        run: Run | None = configurable.get(_RUN)
        if run is not None and run.thread.id == thread_id:
            return run
        nested = configurable.get("checkpoint_ns") and "__pregel_task_id" in configurable
        return _by_control.get((id(_control(config)), thread_id)) if nested else None

    def join(self, config: RunnableConfig) -> None:
        """The run then lives for as long as LangGraph keeps its own copy of the config."""
        config["configurable"][_RUN] = self
        if (control := _control(config)) is not None:
            self._control = control  # so that its id is not reused
            _by_control[id(control), self.thread.id] = self

    def read(self, checkpoint_ns: str, checkpoint_id: str | None) -> Checkpoint | None:
        released = self._released
        if released is not None and not checkpoint_ns and checkpoint_id in (None, released.label):
            return released
        if self.task.origin == "new" and checkpoint_ns not in self._written:
            return None
        return self.thread.read(checkpoint_ns, checkpoint_id)

    def loaded(self, checkpoint_ns: str, found: base.CheckpointTuple | None) -> None:
        """Note that a graph or subgraph saves in this namespace, and what it starts from."""
        with self._lock:
            self._saves.setdefault(checkpoint_ns, {})
        if found is not None:
            self._mark_saved(checkpoint_ns, found.checkpoint["id"])
            for _, channel, value in found.pending_writes or ():
                if channel == INTERRUPT and isinstance(value, Sequence):
                    self.interrupts.update(getattr(interrupt, "id", "") for interrupt in value)

    def put(
        self, checkpoint_ns: str, parent: str | None, checkpoint: base.Checkpoint, metadata: Mapping[str, Any]
    ) -> None:
        with self._writing(checkpoint_ns):
            about = layout.metadata(metadata, parent, checkpoint)
            needed = layout.needed_parent(about)
            self.task.save(
                self._writer(checkpoint_ns).state(checkpoint),
                metadata=about,
                namespace=layout.namespace(checkpoint_ns),
                label=checkpoint["id"],
                needs=[needed] if needed else None,
            )
        self._mark_saved(checkpoint_ns, checkpoint["id"])

    def attach(self, checkpoint_ns: str, checkpoint_id: str, writes: Sequence[Any], task_id: str, path: str) -> None:
        with self._writing(checkpoint_ns):
            values, overwrite = layout.attachments(writes, task_id, path)
            self.task.attach(
                values, label=checkpoint_id, namespace=layout.namespace(checkpoint_ns), overwrite=overwrite
            )

    def saves_before(self, config: RunnableConfig, *, but: str | None = None) -> list[Future[None]]:
        """The saves, perhaps still under way in the background, of the checkpoints that a node started from."""
        configurable = config["configurable"]
        if configurable.get("__pregel_durability") == "exit":
            return []
        with self._lock:
            started_from = configurable.get("checkpoint_map", {}).items()
            return [self._save(name, label) for name, label in started_from if name in self._saves and name != but]

    def _save(self, checkpoint_ns: str, checkpoint_id: str) -> Future[None]:
        saves = self._saves.setdefault(checkpoint_ns, {})
        if checkpoint_id not in saves:
            saves[checkpoint_id] = save = Future[None]()
            save.set_running_or_notify_cancel()  # so that a cancelled waiter cannot cancel it
            if self._failure is not None:
                save.set_exception(self._failure)
        return saves[checkpoint_id]

    def _mark_saved(self, checkpoint_ns: str, checkpoint_id: str) -> None:
        with self._lock:
            if not (save := self._save(checkpoint_ns, checkpoint_id)).done():
                save.set_result(None)

    @contextmanager
    def _writing(self, checkpoint_ns: str) -> Iterator[None]:
        self._released = None
        self._written.add(checkpoint_ns)
        try:
            with self._sending:
                yield
        except BaseException as error:
            # After a failure LangGraph attempts no later save, so nobody may go on waiting for one.
            with self._lock:
                self._failure = self._failure or error
                for save in (save for saves in self._saves.values() for save in saves.values() if not save.done()):
                    save.set_exception(error)
            raise

    def _writer(self, checkpoint_ns: str) -> layout.StateWriter:
        writer = self._writers[checkpoint_ns] = self._writers.pop(checkpoint_ns, layout.StateWriter())
        if len(self._writers) > _WRITERS_KEPT:  # every call of a subgraph has a namespace of its own
            del self._writers[next(name for name in self._writers if name)]
        return writer


def is_run(config: RunnableConfig) -> bool:
    """Whether LangGraph is about to run nodes. Any sign counts, since a run is gated more strictly than a look."""
    return any(
        isinstance(value, Runtime) or (key.startswith("__pregel_") and key != "__pregel_checkpointer")
        for key, value in config["configurable"].items()
    )


def _control(config: RunnableConfig) -> object:
    values = config.get("configurable", {}).values()
    return next((value.control for value in values if isinstance(value, Runtime)), None)
