"""Runs a side effect behind the effect gate, so that it happens once."""

import copy
import inspect
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from gateway.client._errors import EffectFailed, ResultNotStored
from gateway.client._flows import Flow
from gateway.client._placeholders import put_back
from gateway.client._sender import hide
from gateway.client._session import Session, check_id
from gateway.model import jsonvalue, limits
from gateway.model.errors import EffectUnknown, InvalidValue, TooLarge
from gateway.model.responses import EffectStart, Redaction, Settled


@dataclass(frozen=True)
class EffectContext:
    """The one argument of `run` and `reconcile`."""

    grant: str | None = field(repr=False)
    """For `run`, a grant for this one action. For `reconcile`, the task's own grant, if it has one."""
    idempotency_key: str
    """The same on every attempt. Pass it to the tool."""
    action: dict[str, Any] = field(repr=False)
    """A copy of the action, as the gateway allowed it."""

    @property
    def arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = self.action.get("arguments", {})
        return arguments


EffectFunction = Callable[[EffectContext], Any]


def settle(session: Session, task_id: str, key: str, status: str, result: Any, **fields: Any) -> Flow[Settled]:
    redactions: list[Redaction] = []
    given = {"result": result, "action": fields.pop("action", None)}
    hidden = {name: hide(session, value, name, redactions) for name, value in given.items() if value is not None}
    if len(jsonvalue.encode(hidden.get("result"))) > limits.RESULT_BYTES:
        raise TooLarge(f"an effect's result may be {limits.RESULT_BYTES >> 20} MiB; return a reference to it instead")
    path = {"task": task_id, "key": key}
    settled: Settled = yield from session.call("settle_effect", path, hidden, status=status, **fields)
    redactions += settled.redactions
    yield from session.report(task_id, redactions)
    result = session.secrets._reveal(put_back(settled.result, settled.escrowed))
    return settled.model_copy(update={"result": result, "redactions": redactions})


class EffectRunner:
    def __init__(self, session: Session, task_id: str, lease: str) -> None:
        self._session = session
        self._task_id = task_id
        self._lease = lease
        self._lock = threading.Lock()
        self._running: Counter[str] = Counter()
        self._unsettled: dict[str, Any] = {}
        """Results of effects that ran here, until the gateway has them."""

    def start(self, key: str, action: dict[str, Any], wait: float, **options: Any) -> Flow[EffectStart]:
        check_id("key", key)
        session, found = self._session, list[Redaction]()
        hidden = {"action": hide(session, action, "action", found)}
        if found:  # these placeholders stand for values
            options.pop("literal", None)
        fields = {name: value for name, value in options.items() if value} | {"key": key, "lease": self._lease}

        def never_ran(start: EffectStart) -> Flow[None]:
            if start.status == "started":
                yield from self.settle(start.earlier or key, "failed", note="Cancelled before it was run.")

        def ask() -> Flow[EffectStart]:
            call = session.call("start_effect", {"task": self._task_id}, hidden, **fields)
            start: EffectStart = yield session.runtime.to_the_end(call, never_ran)
            return start

        start = yield from session.waiting(wait, ask)
        return start.model_copy(update={"result": session.secrets._reveal(start.result)})

    def settle(self, key: str, status: str, result: Any = None, note: str | None = None) -> Flow[Settled]:
        flow = settle(self._session, self._task_id, key, status, result, note=note, lease=self._lease)
        settled: Settled = yield self._session.runtime.to_the_end(flow, None)
        return settled

    def perform(
        self,
        key: str,
        action: dict[str, Any],
        run: EffectFunction,
        reconcile: EffectFunction | None,
        wait: float,
        task_grant: str | None,
        failures: tuple[type[BaseException], ...],
    ) -> Flow[Any]:
        check_id("key", key)
        for function in (run, reconcile or run):
            if not callable(function):
                raise TypeError("run= and reconcile= take a function of one argument, not the result of calling it")
            if inspect.iscoroutinefunction(function) and not self._session.runtime.is_async:
                raise TypeError("a blocking Task cannot run an async function; use AsyncClient")
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in failures):
            raise TypeError("failed_on= takes exception classes, as in failed_on=[ConnectionRefusedError]")
        # A copy, so that what runs is what was decided, whatever happens to the caller's dict meanwhile.
        action, invoke = copy.deepcopy(action), self._session.runtime.invoke
        with self._alone(key):
            try:
                start = yield from self.start(key, action, wait)
            except EffectUnknown as unknown:
                if key in self._unsettled:
                    return (yield from self._finish(key, self._unsettled[key]))
                if reconcile is None:
                    raise
                asked = EffectContext(task_grant, str(unknown.idempotency_key), copy.deepcopy(action))
                found = yield invoke(reconcile, asked)
                if found is not None:
                    return (yield from self._finish(key, found))
                yield from self.settle(key, "failed", note="Reconciled: it did not happen.")
                start = yield from self.start(key, action, wait)
            self._unsettled.pop(key, None)
            if start.status == "done":
                return start.result
            running = self._run(key, run, EffectContext(start.grant, start.idempotency_key, action), failures)
            if inspect.iscoroutinefunction(run):
                return (yield from running)
            # A thread cannot be cancelled, so it goes on and records its outcome.
            return (yield self._session.runtime.detached(self._counted(key, running)))

    def _counted(self, key: str, flow: Flow[Any]) -> Flow[Any]:
        with self._alone(key, already=True):
            return (yield from flow)

    def _run(
        self, key: str, run: EffectFunction, effect: EffectContext, failures: tuple[type[BaseException], ...]
    ) -> Flow[Any]:
        try:
            result = yield self._session.runtime.invoke(run, effect)
        except EffectFailed as failure:
            yield from self.settle(key, "failed", note=ascii(str(failure))[1:-1][: limits.NOTE_LENGTH] or None)
            raise
        except failures as failure:
            if not isinstance(failure, GeneratorExit):
                yield from self.settle(key, "failed", note=f"It raised {type(failure).__name__}.")
            raise
        return (yield from self._finish(key, result))

    @contextmanager
    def _alone(self, key: str, *, already: bool = False) -> Iterator[None]:
        """Otherwise `reconcile` would find no trace of a run that is still under way, and start a second."""
        with self._lock:
            if key in self._running and not already:
                raise EffectUnknown("this effect is already running in this process; wait for that call to return")
            self._running[key] += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= Counter([key])

    def _finish(self, key: str, result: Any) -> Flow[Any]:
        self._unsettled[key] = result
        try:
            settled = yield from self.settle(key, "done", result)
        except (InvalidValue, TooLarge) as refusal:
            yield from self.settle(key, "done", note="The result could not be stored.")
            del self._unsettled[key]
            error = ResultNotStored(f"the effect happened and is recorded as done, but not its result: {refusal}")
            error.result = result
            raise error from None
        del self._unsettled[key]
        return settled.result
