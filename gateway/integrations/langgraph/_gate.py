"""One guarded call's way through the effect gate."""

import copy
import hashlib
import inspect
import json
import re
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from gateway import (
    ConfigurationError,
    Denied,
    EffectContext,
    EffectFailed,
    EffectMismatch,
    EffectStart,
    EffectUnknown,
    GatewayError,
    InvalidValue,
    PendingAction,
    Rejection,
    TooLarge,
)
from gateway.integrations.langgraph._codec import decode, encode
from gateway.integrations.langgraph._run import Run
from gateway.integrations.langgraph._saves import uncancellable

BusinessKey = Callable[[dict[str, Any]], Any]
Reconcile = Callable[[EffectContext], Any]
Listed = TypeVar("Listed", PendingAction, Rejection)

_STOP_THE_RUN = {"identity_revoked", "not_owner", "task_paused", "task_closed", "action_unlisted", "scope_missing"}
"""Nothing that the model could do would help. Once a person has, the run can be resumed at this call."""
_NOT_KEPT = "The action was carried out earlier, and no result of it is recorded."


@dataclass(frozen=True)
class Rule:
    action: str
    key: BusinessKey | None = None
    reconcile: Reconcile | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.action, str) or not re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", self.action):
            raise ConfigurationError('an action is named by 1 to 128 letters, digits, _, . or -, as in "payments.send"')
        if not all(function is None or callable(function) for function in (self.key, self.reconcile)):
            raise ConfigurationError('key= and reconcile= take functions, as in key=lambda args: args["invoice"]')


class NotCarriedOut(Exception):
    """`text` is for the model. `error` is for code that called the tool itself."""

    def __init__(self, text: str, error: GatewayError) -> None:
        self.text, self.error = text, error


@dataclass(frozen=True)
class Recorded:
    result: Any


class Attempt:
    """Use it in `with`. Every method may block."""

    def __init__(self, rule: Rule, config: RunnableConfig, arguments: dict[str, Any], call_id: str | None) -> None:
        run = Run.of(config)
        if run is None:
            raise ConfigurationError(
                "a guarded tool runs only inside a graph that has a GatewaySaver; compile it with checkpointer=saver"
            )
        self._rule, self._run, self._config, self._call_id = rule, run, config, call_id
        self._action = {"name": rule.action, "arguments": arguments}
        self._key = _effect_key(rule, arguments, call_id)
        self._interrupt_id = _digest(self._key, config["configurable"].get("checkpoint_ns"))
        self._over = uncancellable()

    def __enter__(self) -> "Attempt":
        if self._run.effects.setdefault(self._key, self._over) is not self._over:
            text = "Not carried out: another call is handling this same action."
            raise NotCarriedOut(text, EffectUnknown("this effect is already running; wait for that call to return"))
        return self

    def __exit__(self, *_: object) -> None:
        del self._run.effects[self._key]
        self._over.set_result(None)

    def saves(self) -> list[Future[None]]:
        """Wait for these first. If the call's id were lost in a crash, the model would ask again under a new one."""
        return self._run.saves.before(self._config)

    def others(self) -> list[Future[None]]:
        """Wait for these before an interrupt, which would otherwise end the run while they are in mid-action."""
        return list(self._run.effects.copy().values())

    def start(self) -> EffectContext | Recorded | GraphInterrupt:
        self._take_answer()
        try:
            started = self._start()
        except EffectMismatch as error:
            text = "Not carried out: this action was already started once with other arguments."
            raise NotCarriedOut(text, error) from None
        except Denied as denial:
            if denial.codes & _STOP_THE_RUN:
                raise
            if denial.codes == {"approval_required"}:
                return self._interrupt(denial)
            raise NotCarriedOut(self._explain(denial), denial) from None
        if isinstance(started, Recorded):
            return started
        if started.status == "done":
            return Recorded(_NOT_KEPT if started.result is None else decode(started.result))
        return EffectContext(started.grant, started.idempotency_key, self._action)

    def finish(self, result: Any) -> None:
        settle = self._run.task.settle_effect
        try:
            settle(self._key, "done", _storable(result))
        except (InvalidValue, TooLarge):
            settle(self._key, "done", note="The result could not be stored.")

    def fail(self, failure: EffectFailed) -> NotCarriedOut:
        self._run.task.settle_effect(self._key, "failed", note=ascii(str(failure))[1:-1][:1000] or None)
        return NotCarriedOut(f"The action failed and had no effect: {failure}", failure)

    def _start(self) -> EffectStart | Recorded:
        task = self._run.task
        try:
            return task.start_effect(self._key, self._action)
        except EffectUnknown as unknown:
            if self._rule.reconcile is None:
                unknown.add_note(f"It is the effect {self._key} of the task {task.id}.")
                raise
        entry = next(effect for effect in self._run.thread.client.list_effects(task.id) if effect.key == self._key)
        found = self._rule.reconcile(EffectContext(task.grant, entry.idempotency_key, self._action))
        if inspect.isawaitable(found):
            getattr(found, "close", lambda: None)()
            raise ConfigurationError("reconcile= takes a plain function; in an async graph it is run in a thread")
        if found is not None:
            self.finish(found)
            return Recorded(found)
        task.settle_effect(self._key, "failed", note="Reconciled: it did not happen.")
        return task.start_effect(self._key, self._action)

    def _interrupt(self, denial: Denied) -> GraphInterrupt:
        """Not by `interrupt()`, which pairs answers with calls by their order, and parallel calls have none."""
        task_id = self._run.task.id
        pending = self._own(self._run.thread.client.view(task_id).pending_actions)
        value = {
            "reason": "approval_required",
            "message": denial.reasons[0].message,
            "task_id": task_id,
            "action": self._action,
            "digest": pending and pending.digest,
            "tool_call_id": self._call_id,
        }
        return GraphInterrupt((Interrupt(value, self._interrupt_id),))

    def _take_answer(self) -> None:
        """The value of a `Command(resume=...)` means nothing here, and must not answer the graph's next question."""
        if self._interrupt_id in self._run.interrupts:
            self._run.interrupts.discard(self._interrupt_id)
            with suppress(KeyError):
                self._config["configurable"]["__pregel_scratchpad"].get_null_resume(True)

    def _explain(self, denial: Denied) -> str:
        if "action_rejected" not in denial.codes:
            reasons = (reason for reason in denial.reasons if reason.code != "approval_required")
            return "Not carried out: policy denied it. " + "; ".join(f"{r.code}: {r.message}" for r in reasons)
        rejection = self._own(self._run.thread.client.view(self._run.task.id).rejections)
        note = f" Their note: {rejection.note}" if rejection and rejection.note else ""
        return f"Not carried out: a reviewer rejected it.{note}"

    def _own(self, listed: Iterable[Listed]) -> Listed | None:
        wanted = _canonical(self._action)
        return next((entry for entry in listed if _canonical(entry.action) == wanted), None)


def _effect_key(rule: Rule, arguments: dict[str, Any], call_id: str | None) -> str:
    """Hashed, since a key has few allowed characters and is refused if it looks like a secret."""
    if rule.key is not None:
        key = rule.key(copy.deepcopy(arguments))
        if key is None or key == "":
            raise InvalidValue("key= returned nothing for this call; return what makes the action unique")
        return f"business-{_digest(rule.action, str(key))}"
    if call_id:
        return f"call-{_digest(rule.action, call_id)}"
    return f"arguments-{_digest(_canonical({'name': rule.action, 'arguments': arguments}))}"


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _canonical(action: dict[str, Any]) -> str:
    """Equal for actions with one digest, in which 100 and 100.0 are the same number and 1 and true are not."""
    text = json.dumps([action["name"], action["arguments"]], default=str)
    return json.dumps(json.loads(text, parse_int=float), sort_keys=True)


def _storable(result: Any) -> Any:
    try:
        return {"$type": "None"} if result is None else encode(result)  # the ledger reads null as no result
    except InvalidValue:
        return encode(str(result))  # which is what the model is shown
