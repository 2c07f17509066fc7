"""Sends a task's checkpoints: only the changes where the server has a base for them, else the whole state."""

import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from gateway.client._changes import Change, Snapshot, changes_between, snapshot, thaw, weight
from gateway.client._flows import Flow
from gateway.client._secrets import Findings
from gateway.client._session import Session
from gateway.model import jsonvalue
from gateway.model.actions import PLACEHOLDER_PREFIX
from gateway.model.errors import Conflict, InvalidValue
from gateway.model.jsonvalue import path_text
from gateway.model.limits import MIB
from gateway.model.responses import Redaction, Saved

_BASE_REFUSED = ("base_unusable", "changes_mismatch")
_SIDE_LINES = 32
_SIDE_LINE_BYTES = 64 * MIB


@dataclass(frozen=True)
class _Base:
    checkpoint_id: str
    state: Snapshot = field(repr=False)
    secrets: object
    """Those known when it was sent. One learnt later may sit in a part that has not changed since."""
    size: int = 0


class Sender:
    def __init__(self, session: Session, task_id: str) -> None:
        self._session = session
        self._task_id = task_id
        self.escrowed: dict[str, str] = {}
        """The values that this lease was given or has sent, by placeholder."""
        self._bases: dict[str, _Base] = {}
        self._lock = threading.Lock()

    def resumed(self, checkpoint_id: str, namespace: str, stored: Any, revealed: Any) -> None:
        """Use a released checkpoint as the base, if sending its state again would store just what is there."""
        secrets = self._session.secrets
        known, frozen = secrets._current(), snapshot(revealed)
        untouched = revealed is stored and not known.placeholders
        if untouched or snapshot(secrets._hide(revealed, "state", owned=True)) == snapshot(stored):
            self._remember(namespace, checkpoint_id, frozen, known)

    def send(self, state: Snapshot, fields: dict[str, Any]) -> Flow[Saved]:
        session, fields = self._session, dict(fields)
        known = session.secrets._current()
        namespace = fields.get("namespace") or ""
        redactions: list[Redaction] = []
        about = {
            name: hide(session, value, name, redactions)
            for name in ("record", "metadata")
            if (value := fields.pop(name, None)) is not None and value != {}
        }
        values, label = fields.pop("attach", None), fields.pop("attach_to", None)
        if values:
            jsonvalue.check(label, "attach_to")
            about["attach"] = {"label": label, "items": attachment_items(session, values, False, redactions)}
        base = self._bases.get(namespace)
        saved: Saved | None = None
        if base is not None and base.secrets is known and (difference := self._difference(base, state)):
            changes, found = difference
            hidden = {**about, "base": base.checkpoint_id, "changes": changes}
            try:
                saved = yield from session.call("save", {"task": self._task_id}, hidden, **fields)
                redactions += _redactions("state", found)
            except (Conflict, InvalidValue) as error:
                if error.code not in _BASE_REFUSED:
                    raise
        if saved is None:
            hidden = {**about, "state": hide(session, thaw(state), "state", redactions, owned=True)}
            saved = yield from session.call("save", {"task": self._task_id}, hidden, **fields)
        self._remember(namespace, saved.checkpoint_id, state, known)
        if not (redactions or saved.escrowed):
            return saved
        self.escrowed |= saved.escrowed  # kept out of the answer, which a caller may log
        return saved.model_copy(update={"redactions": redactions + saved.redactions, "escrowed": {}})

    def _difference(self, base: _Base, state: Snapshot) -> tuple[list[Change], Findings] | None:
        changes = changes_between(base.state, state)
        if changes is None:
            return None
        hide_value = self._session.secrets._hide
        found: Findings = []
        try:
            keys = [step for change in changes for step in change["path"] if isinstance(step, str)]
            if hide_value(keys, "state") != keys or any(PLACEHOLDER_PREFIX in key for key in keys):
                return None  # the server knows such a key by another name
            for change in changes:
                inside: Findings = []
                if "value" in change:
                    change["value"] = hide_value(change["value"], "state", inside, owned=True)
                elif "values" in change:
                    change["values"] = hide_value(change["values"], "state", inside, owned=True)
                    first = change["start"] if "start" in change else _first_appended(state, change) if inside else 0
                    inside = [((first + int(steps[0]), *steps[1:]), kind) for steps, kind in inside]
                found += [((*change["path"], *steps), kind) for steps, kind in inside]
        except InvalidValue:
            return None  # checking the whole state refuses it too, and names the full path
        return changes, found

    def _remember(self, namespace: str, checkpoint_id: str, state: Snapshot, secrets: object) -> None:
        base = _Base(checkpoint_id, state, secrets, weight(state) if namespace else 0)
        with self._lock:
            self._bases.pop(namespace, None)
            self._bases[namespace] = base
            # A framework may open a namespace for every run of a subgraph, so only the latest are kept.
            side_lines = [name for name in self._bases if name]
            while len(side_lines) > _SIDE_LINES or sum(b.size for b in self._bases.values()) > _SIDE_LINE_BYTES:
                del self._bases[side_lines.pop(0)]


def hide(session: Session, value: Any, root: str, redactions: list[Redaction], *, owned: bool = False) -> Any:
    """The value as it may be sent. What was taken out of it is added to `redactions`."""
    found: Findings = []
    hidden = session.secrets._hide(value, root, found, owned=owned)
    redactions += _redactions(root, found)
    return hidden


def attachment_items(
    session: Session, values: Mapping[str, Any], overwrite: bool | Collection[str], redactions: list[Redaction]
) -> list[dict[str, Any]]:
    jsonvalue.check(list(values), "the attachments' keys")
    return [
        {
            "key": key,
            "value": hide(session, value, "attachments", redactions),
            "overwrite": overwrite if isinstance(overwrite, bool) else key in overwrite,
        }
        for key, value in values.items()
    ]


def _redactions(root: str, found: Findings) -> list[Redaction]:
    return [Redaction(path=path_text(root, steps), kind=kind) for steps, kind in found]


def _first_appended(state: Snapshot, change: Change) -> int:
    value = thaw(state)
    for step in change["path"]:
        value = value[step]
    return len(value) - len(change["values"])
