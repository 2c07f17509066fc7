"""Makes one approval enough when `HumanInTheLoopMiddleware` also reviews a guarded tool.

Its answer comes from the agent's own process, so it cannot stand for the gateway's approval. It goes the other way:
the calls under review are put to the gateway's approvers at once, and their word answers the review.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME

from gateway import Denied, InvalidValue, TooLarge
from gateway.integrations.langgraph import _private
from gateway.integrations.langgraph._guard import action_of
from gateway.integrations.langgraph._run import Run


class Reviews:
    def __init__(self) -> None:
        self._tools: dict[str, dict[str, BaseTool]] = {}
        """Guarded tools by name and action. A name with two actions is left to be approved twice."""

    def know(self, tool: BaseTool, action: str) -> None:
        self._tools.setdefault(tool.name, {})[action] = tool

    def request(self, run: Run, writes: Sequence[tuple[str, Any]]) -> list[str | None]:
        """Put the calls that a task's interrupt is about before the approvers. Returns their actions' digests."""
        stops = [stop for channel, value in writes if channel == INTERRUPT for stop in _listed(value)]
        calls = [call for stop in stops for call in _calls(getattr(stop, "value", None))]
        digests = [self._request(run, call) for call in calls]
        # Middleware learns its tools when the model is called, which a new process may not have done yet.
        known = (list(earlier) for reviewed, earlier in run.under_review if reviewed == calls)
        return digests if any(digests) else next(known, [])

    def _request(self, run: Run, call: Mapping[str, Any]) -> str | None:
        tools = list(self._tools.get(call["name"], {}).values())
        if len(tools) != 1 or (action := action_of(tools[0], call["args"])) is None:
            return None
        try:
            return run.request_approval(action, literal=call["name"] in run.coverage.allow_placeholders)
        except Denied as denial:
            return denial.action_digest
        except (InvalidValue, TooLarge):  # the guard will tell the model
            return None


def answer(run: Run, config: RunnableConfig, found: CheckpointTuple, digests: Sequence[str | None]) -> None:
    """Answer the review that a graph stopped at, if approvers have decided on all its calls.

    It is given as a `Command(resume=...)` would give it, so a real one takes its place. The review must be all that its
    step does, or the answer could reach another question.
    """
    if not digests:
        return
    writes, paths = found.pending_writes or [], _private.task_paths(found.checkpoint)
    stops = [stop.value for _, channel, value in writes if channel == INTERRUPT for stop in _listed(value)]
    if len(stops) != 1:
        return
    run.under_review.append((_calls(stops[0]), digests))
    if None in digests or [path.rpartition(".")[2] for path in paths] != ["after_model"]:
        return
    if any(channel == RESUME for _, channel, _ in writes) or _private.resume_value(config, consume=False) is not None:
        return
    view = run.thread.client.view(run.task.id)
    decided: dict[str | None, dict[str, str]] = {
        **{each.action_digest: {"type": "reject", "message": _rejected(each.note)} for each in view.rejections},
        **{each.digest: {} for each in view.pending_actions},
        **{
            each.digest: {"type": "approve"}
            for each in view.pending_actions
            if each.status == "ready" and each.approvals_valid
        },
    }
    decisions = [decided.get(digest, {}) for digest in digests]
    allowed = [review["allowed_decisions"] for review in stops[0].get("review_configs", ())]
    if len(allowed) == len(decisions) and all(
        one.get("type") in may for one, may in zip(decisions, allowed, strict=True)
    ):
        writes.append((_private.NULL_TASK_ID, RESUME, {"decisions": decisions}))


def _rejected(note: str | None) -> str:
    return "Not carried out: a reviewer rejected it." + (f" Their note: {note}" if note else "")


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _calls(value: Any) -> list[Mapping[str, Any]]:
    """Those of the middleware's two kinds of interrupt: for a batch, and for one call."""
    if not isinstance(value, dict):
        return []
    calls = _listed(value.get("action_requests", [value] if value.get("type") == "tool_approval" else []))
    well_formed = all(isinstance(call, dict) and isinstance(call.get("name"), str) and "args" in call for call in calls)
    return list(calls) if well_formed else []
