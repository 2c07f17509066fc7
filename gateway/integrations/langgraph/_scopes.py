"""The nodes, tools and chains that a call runs inside, as LangChain's callbacks report them.

A config tells neither that one of them has failed and is being retried, nor that a graph with a thread of its own was
started from a run's tool.
"""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command


@dataclass
class Coverage:
    """What to do about a tool call that no guard covers, or that holds a placeholder."""

    strict: bool = False
    exempt: frozenset[str] = frozenset()
    allow_placeholders: frozenset[str] = frozenset()
    warned: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Scope:
    parent: "Scope | None"
    task_ns: str
    step: tuple[str, Any]
    """The namespace of its task's graph, and the number of the step there."""
    coverage: Coverage | None
    resumes: bool
    """If it is a graph: whether it carries on with the step that it loaded, as it does without new input."""
    call: tuple[RunnableConfig, str] | None = None
    """If it is a tool that was called with an id: its config, and that id."""
    failed: bool = False


_open: dict[UUID | None, Scope] = {}


def begin(
    run_id: UUID,
    given: Any,
    coverage: Coverage | None,
    callback: Mapping[str, Any],
    config: RunnableConfig | None = None,
) -> None:
    """Only a tool's `config` is given."""
    parent_id, metadata = callback.get("parent_run_id"), callback.get("metadata") or {}
    task_ns, resumes = str(metadata.get("langgraph_checkpoint_ns", "")), given is None or isinstance(given, Command)
    if task_ns or resumes:
        step = task_ns.rpartition("|")[0], metadata.get("langgraph_step")
        call = (config, callback["tool_call_id"]) if config and callback.get("tool_call_id") else None
        _open[run_id] = Scope(_open.get(parent_id), task_ns, step, coverage or coverage_in(parent_id), resumes, call)


def end(run_id: UUID, error: BaseException | None = None) -> None:
    if (scope := _open.pop(run_id, None)) is not None:
        # A node's time-out arrives as a cancellation. An interrupt, or a stream that is closed, loses no result.
        scope.failed = isinstance(error, Exception | asyncio.CancelledError) and not isinstance(error, GraphBubbleUp)


def coverage_in(run_id: UUID | None) -> Coverage | None:
    scope = _open.get(run_id)
    return scope.coverage if scope else None


def of(config: RunnableConfig) -> Scope | None:
    return _open.get(getattr(config.get("callbacks"), "parent_run_id", None))


def outwards(scope: Scope | None) -> Iterator[Scope]:
    while scope is not None:
        yield scope
        scope = scope.parent


def calls_around(scope: Scope | None) -> list[tuple[RunnableConfig, str]]:
    """The tool calls that this one is inside, outermost first."""
    return [each.call for each in outwards(scope and scope.parent) if each.call][::-1]


def root_resumes(scope: Scope | None, task_ns: str) -> bool:
    """Whether the outermost graph around this task does."""
    in_its_node = [each for each in outwards(scope) if each.task_ns == task_ns.partition("|")[0]]
    graph = in_its_node[-1].parent if in_its_node else None
    return graph is not None and graph.resumes


def failures(scope: Scope | None) -> list[Scope]:
    """Innermost first."""
    return [each for each in outwards(scope) if each.failed and each.task_ns]


def is_beside(scope: Scope | None, other: Scope) -> bool:
    """Whether it runs in the step of `other`, in another task."""
    around = list(outwards(scope))
    return any(each.step == other.step for each in around) and all(each.task_ns != other.task_ns for each in around)
