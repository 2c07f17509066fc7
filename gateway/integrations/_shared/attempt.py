"""One guarded call's way through the effect gate: start it, run its body, and record how it ended."""

import asyncio
import copy
import inspect
import logging
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from gateway import (
    Client,
    ConfigurationError,
    Denied,
    EffectContext,
    EffectFailed,
    EffectMismatch,
    EffectStart,
    EffectUnknown,
    GatewayError,
    InvalidValue,
    Task,
    TooLarge,
)
from gateway.integrations._shared import bridge

log = logging.getLogger("gateway.integrations")

BusinessKey = Callable[[dict[str, Any]], Any]
Reconcile = Callable[[EffectContext], Any]
Failures = type[BaseException] | Sequence[type[BaseException]]

NO_RESULT = "The action was carried out earlier, and no result of it is recorded."
DONE_EARLIER = (
    "Note: this exact action had been carried out already, so it was not repeated. That is its earlier result."
)

MOST_EARLIER = 1000
"""How many forgotten effects a start may name."""

current: ContextVar[EffectContext | None] = ContextVar("gateway_effect", default=None)
"""The effect whose body is running."""


@dataclass(frozen=True)
class Rule:
    """What the developer says of a tool."""

    action: str
    key: BusinessKey | None = None
    reconcile: Reconcile | None = None
    failed_on: Failures = ()

    def __post_init__(self) -> None:
        if not isinstance(self.action, str) or not re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", self.action):
            raise ConfigurationError('an action is named by 1 to 128 letters, digits, _, . or -, as in "payments.send"')
        if not all(function is None or callable(function) for function in (self.key, self.reconcile)):
            raise ConfigurationError('key= and reconcile= take functions, as in key=lambda args: args["invoice"]')
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self.failures):
            raise ConfigurationError("failed_on= takes exception classes, as in failed_on=[ConnectionRefusedError]")

    def key_for(self, arguments: dict[str, Any]) -> object:
        key = self.key and self.key(copy.deepcopy(arguments))
        if key is None or key == "":
            raise InvalidValue("key= returned nothing for this call; return what makes the action unique")
        return key

    @property
    def failures(self) -> tuple[type[BaseException], ...]:
        given: Any = self.failed_on
        return tuple(given) if isinstance(given, list | tuple | set | frozenset) else (given,)


@dataclass(eq=False)
class Worker:
    """What the guarded calls of one run share."""

    client: Client
    task: Task
    loop: asyncio.AbstractEventLoop | None = field(default_factory=bridge.callers_loop)
    cancelled: bool = False


class Request:
    """Says which effect a call is. This one is known by a business key."""

    turn: AbstractContextManager[Any] = nullcontext()
    """Held while a key is chosen and tried."""

    def __init__(self, key: str) -> None:
        self.key = key

    def own_keys(self) -> Iterator[str]:
        """Its own key. A next one is tried if the ledger has this one for other arguments."""
        yield self.key

    def earlier(self) -> list[str]:
        """Effects that the agent has forgotten. One with the same action is this request's."""
        return []

    def takes(self, key: str) -> None:
        """That effect is this request's, and has no outcome yet."""

    def ended(self, key: str, status: str) -> None:
        """Only an effect that is `done` has given the agent its result."""

    def is_anew(self, key: str) -> bool:
        """Whether the model should be told that it has asked a second time for that effect."""
        return False


@dataclass(frozen=True)
class Outcome:
    result: Any
    replayed: bool = False
    anew: bool = False


class NotStarted(Exception):
    """The gate refused the call, as `error` says, and the body has not run."""

    def __init__(self, error: GatewayError) -> None:
        self.error = error


_running: dict[str, "Attempt"] = {}
"""This process's effects that are under way, by idempotency key. `reconcile` would find no trace of them yet."""


class Attempt:
    """An adapter overrides the three methods that know its framework's results and exceptions."""

    def __init__(
        self, worker: Worker, rule: Rule, arguments: dict[str, Any], request: Request, *, literal: bool = False
    ) -> None:
        self.action = {"name": rule.action, "arguments": arguments}
        self._worker, self._rule, self._request, self._literal = worker, rule, request, literal
        self._key = self._idempotency_key = ""
        self._status = "unknown"
        self._over: Future[None] = bridge.uncancellable()

    @property
    def failed(self) -> bool:
        return self._status == "failed"

    def stored(self, result: Any) -> Any:
        """The result as JSON for the ledger."""
        return result

    def loaded(self, stored: Any) -> Any:
        return stored

    def failure_in(self, outcome: Any) -> str | None:
        """Why the action had no effect, if that is what this result or exception of the body's says."""
        return None

    def perform(self, body: Callable[[], Any]) -> Outcome:
        """Raises NotStarted, whatever the body raises, or an error that must stop the run."""
        try:
            started = self._start()
            if isinstance(started, Outcome):
                return started
            try:
                with _inside(started):
                    result = body()
            except BaseException as error:
                self._raised(error)
                raise
            return self._returned(result)
        finally:
            self._end()

    async def aperform(self, body: Callable[[], Awaitable[Any]]) -> Outcome:
        """A cancellation stops the body, but never the recording of what is known."""
        try:
            started = await bridge.to_the_end(self._start, if_cancelled=self._never_ran)
            if isinstance(started, Outcome):
                return started
            try:
                with _inside(started):
                    result = await body()
            except BaseException as error:
                if not isinstance(error, GeneratorExit):
                    await bridge.to_the_end(self._raised, error)
                raise
            return await bridge.to_the_end(self._returned, result)
        finally:
            self._end()

    def rejection_note(self, denial: Denied) -> str | None:
        """It may block."""
        rejections = self._worker.client.view(self._worker.task.id).rejections
        return next((each.note for each in rejections if each.action_digest == denial.action_digest), None)

    def _start(self) -> EffectContext | Outcome:
        started: EffectStart | Outcome
        try:
            try:
                started = self._ask()
            except EffectUnknown as unknown:
                started = self._resolve(unknown)
        except GatewayError as error:
            stopping(error)
            raise
        if isinstance(started, Outcome):
            return started
        if started.status == "done":
            return self._replay(NO_RESULT if started.result is None else self.loaded(started.result))
        self._idempotency_key, _running[started.idempotency_key] = started.idempotency_key, self
        return EffectContext(started.grant, started.idempotency_key, self.action)

    def _ask(self) -> EffectStart:
        request, task = self._request, self._worker.task
        with request.turn:
            for key in request.own_keys():
                try:
                    started = task.start_effect(key, self.action, earlier=request.earlier(), literal=self._literal)
                except EffectMismatch as mismatch:
                    refusal = mismatch
                    continue
                except EffectUnknown as unknown:
                    self._take(unknown.effect_key or key)
                    raise
                except (Denied, InvalidValue, TooLarge) as error:
                    raise NotStarted(stopping(error)) from None
                self._take(started.earlier or key)
                return started
        raise NotStarted(stopping(refusal))

    def _take(self, key: str) -> None:
        self._key, self._status = key, "unknown"
        self._request.takes(key)

    def _resolve(self, unknown: EffectUnknown) -> EffectStart | Outcome:
        task, idempotency_key = self._worker.task, str(unknown.idempotency_key)
        other = _running.get(idempotency_key)
        if other is not None and other._worker.cancelled:  # its thread could not be stopped, and is about to report
            other._over.result()
            try:
                return self._ask()
            except EffectUnknown:
                other = None
        if self._rule.reconcile is None or other is not None:
            unknown.add_note(f"It is the effect {self._key} of the task {task.id}.")
            raise unknown
        found = self._rule.reconcile(EffectContext(task.grant, idempotency_key, self.action))
        if inspect.isawaitable(found):
            found = bridge.wait_for(found, self._worker.loop)
        if found is not None:
            self._finish(found)
            return self._replay(found)
        self._fail("Reconciled: it did not happen.")
        return self._ask()

    def _replay(self, result: Any) -> Outcome:
        self._status = "done"
        log.info("the effect %s of the task %s was done already", self._key, self._worker.task.id)
        return Outcome(result, replayed=True, anew=self._request.is_anew(self._key))

    def _never_ran(self, started: EffectContext | Outcome) -> None:
        if isinstance(started, EffectContext):
            self._fail("The run was cancelled before the tool was called.")

    def _returned(self, result: Any) -> Outcome:
        if (why := self.failure_in(result)) is None:
            self._finish(result)
        else:
            self._report(why)
        return Outcome(result)

    def _raised(self, error: BaseException) -> None:
        if isinstance(error, EffectFailed):
            self._fail(str(error))
        elif isinstance(error, self._rule.failures):
            self._report(f"The tool raised {type(error).__name__}.")
        elif vars(error).get("_stopped_a_tool"):
            self._report("A tool inside it was stopped.")
        elif (why := self.failure_in(error)) is not None:
            self._report(why)

    def _report(self, why: str) -> None:
        with suppress(Denied):  # policy leaves the outcome to operators; the caller still hears what the tool said
            self._fail(why)

    def _fail(self, why: str) -> None:
        try:
            self._worker.task.settle_effect(self._key, "failed", note=ascii(why)[1:-1][:1000] or None)
        except InvalidValue:  # a gateway that refuses secrets found one in the note
            self._worker.task.settle_effect(self._key, "failed")
        self._status = "failed"

    def _finish(self, result: Any) -> None:
        settle = self._worker.task.settle_effect
        try:
            settle(self._key, "done", self.stored(result))
        except (InvalidValue, TooLarge):
            settle(self._key, "done", note="The result could not be stored.")
        self._status = "done"

    def _end(self) -> None:
        if _running.get(self._idempotency_key) is self:
            del _running[self._idempotency_key]
        if self._key:
            self._request.ended(self._key, self._status)
        self._over.set_result(None)


def stopping(error: GatewayError) -> GatewayError:
    """Marks an error that kept a tool from running. A guarded tool around that one is stopped too, not broken."""
    vars(error)["_stopped_a_tool"] = True
    return error


@contextmanager
def _inside(effect: EffectContext) -> Iterator[None]:
    token = current.set(effect)
    try:
        yield
    finally:
        current.reset(token)
