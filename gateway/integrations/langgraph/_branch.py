"""Which of the ledger's effects the state of a run has had the result of.

The ledger never goes back, but a thread does: by a rewind, an edit or a regeneration. So each checkpoint lists the
effects that its branch has used. A call is a new request unless the ledger holds its very action under a key that the
branch lacks. The list is no authority: an agent that edits it gets what it could get by making up a key.
"""

import threading
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from gateway import Checkpoint, Effect, Task
from gateway.integrations.langgraph import _keys, _private
from gateway.integrations.langgraph import _layout as layout
from gateway.integrations.langgraph._thread import Thread

_LIFE_OF_FORMAT_1 = "one"


@dataclass
class Use:
    """A request of this run's, or one that a subgraph's checkpoint lists."""

    request: str
    started_from: Mapping[str, str]
    """The checkpoint that its node started from, in each graph around it."""
    tasks: frozenset[str]
    effect: str | None = None
    done: bool = False

    @property
    def entry(self) -> str:
        return self.request if self.effect in (None, self.request) else f"{self.request}={self.effect}"


@dataclass
class _Step:
    """The step that a graph was loaded in the middle of, with the entries that its tasks' writes carry."""

    checkpoint_id: str | None
    number: int
    is_latest: bool
    finished: dict[str, list[str]] = field(default_factory=dict)
    unfinished: dict[str, list[str]] = field(default_factory=dict)


def split(entry: str) -> tuple[str, str]:
    """The keys of a request and of its effect."""
    request, _, effect = entry.partition("=")
    return request, effect or request


class Branch:
    def __init__(self, thread: Thread, task: Task) -> None:
        self.lock = threading.RLock()
        self.turn = threading.Lock()
        """One request at a time picks its effect."""
        self.uses: dict[Hashable, Use] = {}
        self.statuses = {effect.key: effect.status for effect in task.effects}
        self._thread = thread
        self._unlisted = task.origin == "new"  # a deleted thread of this id may have left a ledger
        self._started_at: dict[str, datetime] | None = None
        self._steps: dict[str, _Step] = {}
        self._loaded: set[str] = set()
        self._saved: dict[str, dict[str, None]] = {}
        self._adopt(task.state, task.label)

    def load(self, checkpoint_ns: str, stored: Checkpoint, configurable: Mapping[str, Any]) -> None:
        """A graph starts from the first checkpoint that is read for it. LangGraph may read others too."""
        with self.lock:
            if checkpoint_ns in self._loaded:
                return
            self._loaded.add(checkpoint_ns)
            step = _Step(stored.label, stored.metadata.get("step", 0), not configurable.get("checkpoint_id"))
            for task_id, finished, entries in layout.effects_of_writes(stored.attachments):
                (step.finished if finished else step.unfinished).setdefault(task_id, []).extend(entries)
            self._steps[checkpoint_ns] = step
            if not checkpoint_ns:
                self._adopt(stored.state, stored.label)
                return
            self._saved[checkpoint_ns] = {}
            around = {**configurable.get("checkpoint_map", {}), checkpoint_ns: ""}
            self._note(stored.state.get(layout.EFFECTS, {}).get("used", ()), around, checkpoint_ns)

    def save(self, checkpoint_ns: str, parent: str | None, checkpoint_id: str, about: Mapping[str, Any]) -> Any:
        """What the checkpoint that follows `parent` says of effects. None if there is nothing to say."""
        with self.lock:
            self._loaded.add(checkpoint_ns)
            saved, step = self._saved.setdefault(checkpoint_ns, {}), self._steps.get(checkpoint_ns)
            if step is not None and step.checkpoint_id == parent:
                del self._steps[checkpoint_ns]
                # New input, an update and time travel all drop the writes of the step that was under way.
                if about.get("source") == "loop" and (step.is_latest or about.get("step") == step.number + 1):
                    around = {**about.get("parents", {}), checkpoint_ns: ""}
                    self._note((entry for each in step.finished.values() for entry in each), around, checkpoint_ns)
            for name, use in list(self.uses.items()):
                if use.started_from.get(checkpoint_ns, checkpoint_id) != checkpoint_id:
                    saved |= {use.entry: None} if use.done else {}
                    if not checkpoint_ns:
                        del self.uses[name]
            used = {"used": list(saved)} if saved else {}
            return used or None if checkpoint_ns else self._own | used

    def written(self, checkpoint_ns: str, task_id: str, *, failed: bool, graph_failed: bool) -> list[str]:
        """The entries that go with a task's writes. What fails loses its results, and may ask for them again."""
        with self.lock:
            entries = [use.entry for use in self.uses.values() if use.done and task_id in use.tasks]
            for within, step in self._steps.items():
                if task_id in _private.tasks_around(within):
                    entries += (entry for each in step.finished.values() for entry in each)
            if failed:
                self.uses = {name: use for name, use in self.uses.items() if task_id not in use.tasks}
            if graph_failed:
                self.forget(checkpoint_ns)
            return entries

    def forget(self, checkpoint_ns: str) -> None:
        """A subgraph has failed. If it is tried again, it knows only what it then loads."""
        if checkpoint_ns:
            with self.lock:
                self.uses = {name: use for name, use in self.uses.items() if checkpoint_ns not in use.started_from}
                self._loaded = {name for name in self._loaded if not f"{name}|".startswith(f"{checkpoint_ns}|")}
                self._saved = {name: kept for name, kept in self._saved.items() if not name or name in self._loaded}

    def known_to(self, started_from: Mapping[str, str], tasks: frozenset[str]) -> list[str]:
        """The entries that are other requests', for a call in these tasks. They run again, so theirs do not count."""
        with self.lock:
            known = [*self._saved[""], *(use.entry for use in self.uses.values())]
            for checkpoint_ns, step in self._steps.items():
                if started_from.get(checkpoint_ns) == step.checkpoint_id:
                    for task_id, entries in (*step.finished.items(), *step.unfinished.items()):
                        known += () if task_id in tasks else entries
            return known

    def ledger(self) -> dict[str, str]:
        """Statuses by key, oldest first."""
        if self._unlisted:
            self.statuses = {effect.key: effect.status for effect in self._listed()} | self.statuses
            self._unlisted = False
        return self.statuses

    def follows_format_1_state(self, key: str) -> bool:
        """Whether an effect of format 1, which no checkpoint lists, started after the last such checkpoint here."""
        if "since" not in self._own:
            return False
        if self._started_at is None:
            self._started_at = {effect.key: effect.started_at for effect in self._listed()}
        return key in self._started_at and self._started_at[key] >= datetime.fromisoformat(self._own["since"])

    @property
    def life(self) -> str:
        """Tells this thread from a deleted one of the same id, whose ledger it shares."""
        return str(self._own["life"])

    def _adopt(self, state: Mapping[str, Any], label: str | None) -> None:
        self._own = dict(state.get(layout.EFFECTS) or {"life": _LIFE_OF_FORMAT_1})
        self._saved[""] = dict.fromkeys(self._own.pop("used", ()))
        if layout.EFFECTS not in state and any(map(_keys.is_of_format_1, self.statuses)):
            stored = self._thread.read("", label)
            if stored is not None and stored.saved_at is not None:
                self._own["since"] = stored.saved_at.isoformat()

    def _note(self, entries: Iterable[str], started_from: Mapping[str, str], checkpoint_ns: str) -> None:
        for entry in entries:
            request, effect = split(entry)
            self.uses[checkpoint_ns, entry] = Use(
                request, started_from, _private.tasks_around(checkpoint_ns), effect, True
            )

    def _listed(self) -> list[Effect]:
        return self._thread.client.list_effects(self._thread.task_id)
