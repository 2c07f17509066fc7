"""Asks a real OPA each decision in evidence again. It needs no keys, settings or stores.

Give `Rerun.add` to the verifier as `on_event`, and `Rerun.decide` as `on_decision`. By then the verifier has held each
input against its event's commitment, and each policy against its digest.
"""

import hashlib
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from cachetools import LRUCache

from gateway.audit.inputs import Inputs
from gateway.audit.table import Table
from gateway.model.errors import ConfigurationError, PolicyUnavailable
from gateway.model.events import Event
from gateway.model.jsonvalue import decode
from gateway.policy.programs import find_opa
from gateway.policy.runtime import bundles
from gateway.policy.runtime.compiler import require_servable
from gateway.policy.runtime.disk import read_policy, watch_file
from gateway.policy.runtime.files import BrokenPolicy, Policy, is_plain_name, is_served, pack, unpack
from gateway.policy.tooling import offline

_DIFFERENCES_KEPT = 20
_RUNNING = 3  # while a policy rolls out, replicas' decisions alternate between versions


class Difference(NamedTuple):
    record: int
    why: str


@dataclass
class Outcome:
    """Each decision is counted under exactly one of the six that follow `decisions`."""

    decisions: int = 0
    same: int = 0
    different: int = 0
    erased: int = 0
    """Its input is not in the file, and the log goes on to erase its task."""
    no_input: int = 0
    no_policy: int = 0
    unusable_policy: int = 0
    """Its policy does not compile without the network builtins, or not on this OPA."""
    differences: list[Difference] = field(default_factory=list)
    """The first few."""

    @property
    def complete(self) -> bool:
        """All were confirmed but those that were erased, which nobody can ever run again."""
        return self.same + self.erased == self.decisions


class Rerun:
    """Use it in `with`. `policies` are folders or bundles, each used only for the decisions that name its digest."""

    def __init__(self, policies: Iterable[Path] = ()) -> None:
        self._outcome = Outcome()
        self._absent = Table("q")  # uid: decisions that came without their input
        self._running: LRUCache[str, offline.OfflinePolicy] = LRUCache(_RUNNING)
        self._unusable: set[str] = set()
        given = [*map(_read, policies)]
        self._folder = tempfile.TemporaryDirectory(prefix="gateway-rerun-")
        for policy in given:
            self._keep(policy.digest, policy.files)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._folder, ExitStack() as stopping:
            for running in self._running.values():
                stopping.callback(running.close)

    def add(self, _: int, event: Event) -> None:
        if event.type == "erase" and event.task_uid is not None:
            (count,) = self._absent.get(event.task_uid) or (0,)
            self._absent.put(event.task_uid, 0)
            self._outcome.no_input -= count
            self._outcome.erased += count

    def decide(self, record: int, event: Event, inputs: Inputs) -> None:
        outcome, digest = self._outcome, str(event.policy)
        outcome.decisions += 1
        if inputs.policy is not None:
            self._keep(digest, inputs.policy)
        if inputs.text is None:
            outcome.no_input += 1
            if event.task_uid is not None:
                self._absent.count(event.task_uid)
        elif not self._path(digest).exists():
            outcome.no_policy += 1
        elif (policy := self._started(digest)) is None:
            outcome.unusable_policy += 1
        elif why := _difference(policy, event, inputs.text):
            outcome.different += 1
            if len(outcome.differences) < _DIFFERENCES_KEPT:
                outcome.differences.append(Difference(record, why))
        else:
            outcome.same += 1

    def finish(self) -> Outcome:
        return self._outcome

    def _path(self, digest: str) -> Path:
        return Path(self._folder.name, hashlib.sha256(digest.encode()).hexdigest())  # the log chooses `digest`

    def _keep(self, digest: str, files: Mapping[str, bytes]) -> None:
        # OPA reads them from a folder, which no name may lead out of.
        if not all(is_served(name) and is_plain_name(name) and not name.startswith("/") for name in files):
            self._unusable.add(digest)
            files = {}
        self._path(digest).write_bytes(pack(files))

    def _started(self, digest: str) -> offline.OfflinePolicy | None:
        if digest in self._unusable:
            return None
        if digest not in self._running:
            try:
                policy = Policy(unpack(self._path(digest).read_bytes()))
                require_servable(find_opa(), policy, allow_http=False)
                if len(self._running) == _RUNNING:  # the cache would drop it without stopping its OPA
                    self._running.popitem()[1].close()
                self._running[digest] = offline.OfflinePolicy(policy)
            except BrokenPolicy:
                self._unusable.add(digest)
                return None
        return self._running[digest]


def _read(path: Path) -> Policy:
    try:
        return read_policy(path) if path.is_dir() else bundles.open_bundle(watch_file(path).read()[path.name], None)
    except BrokenPolicy as error:
        raise ConfigurationError(f"cannot read the policy {path}: {error}") from None


def _difference(policy: offline.OfflinePolicy, event: Event, text: bytes) -> str | None:
    try:
        detail = decode(text)
        document, recorded = detail["input"], detail["result"]
        if not _is_of(event, document, recorded):
            return "the decision's event does not say what its own input and answer do"
        members = offline.differences(recorded, policy.decide(document).as_recorded())
    except PolicyUnavailable as error:
        return f"the log has an answer, and OPA now gives none ({error})"
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        return "what the decision's event commits to is not an input and an answer"
    if "allow" in members:
        return f"the log says {event.outcome}, and the policy that it names gives the opposite on the same input"
    return f"the policy gives other {' and '.join(members)} than the log records" if members else None


def _is_of(event: Event, document: dict[str, Any], result: dict[str, Any]) -> bool:
    """An honest answer to some other question must not stand behind this event."""
    actor, task = event.actor.model_dump(), document["task"]
    return (
        document["operation"] == event.operation
        and {name: document["caller"][name] for name in actor} == actor
        and (task is None or task["id"] == event.task)
        and event.checkpoint in (None, (document.get("checkpoint") or {}).get("id"))
        and result["allow"] is (event.outcome == "allow")
        and {reason["code"] for reason in result["reasons"]} == set(event.reasons or ())
    )
