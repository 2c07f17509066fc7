"""A task's agent type and tags. Each save may claim others, so policy and halts do not rest on the latest claim."""

from gateway.service.core.records import Labels, TaskRecord
from gateway.service.core.tenant import Tenant

_SHED_KEPT = 200


def given(record: TaskRecord) -> Labels:
    """What the task was created with, or an operator set. An older task has its last claim, until it next saves."""
    return record.labels or Labels(agent_type=record.agent_type, tags=record.tags)


def ever_carried(record: TaskRecord) -> set[str]:
    """What a halt is matched against."""
    labels = given(record)
    return {
        *spelt(labels.agent_type, labels.tags),
        *spelt(record.agent_type, record.tags),
        *(record.shed_labels or ()),
    }


def spelt(agent_type: str | None, tags: list[str]) -> list[str]:
    return [*([f"type:{agent_type.casefold()}"] if agent_type else ()), *(f"tag:{tag.casefold()}" for tag in tags)]


def claim(tenant: Tenant, record: TaskRecord, agent_type: str | None, tags: list[str]) -> None:
    """Take a new claim, and remember what it drops."""
    if (agent_type, tags) == (record.agent_type, record.tags):
        return
    record.labels, before = given(record), ever_carried(record)
    record.agent_type, record.tags = agent_type, tags
    _keep(tenant, record, before)


def inherit(tenant: Tenant, record: TaskRecord, earlier: TaskRecord) -> None:
    """A task that is started again has the earlier one's labels too. A fork has its source's, whatever its id."""
    own, theirs, before = given(record), given(earlier), ever_carried(record) | ever_carried(earlier)
    if record.forked_from is None:
        tags = list(dict.fromkeys([*theirs.tags, *own.tags]))[:_SHED_KEPT]
        record.labels = Labels(agent_type=theirs.agent_type or own.agent_type, tags=tags)
    _keep(tenant, record, before)


def _keep(tenant: Tenant, record: TaskRecord, before: set[str]) -> None:
    """Past the limit, only what a standing halt names is added."""
    shed = [*(record.shed_labels or ()), *sorted(before - ever_carried(record))]
    halted = {label for halt in tenant.record.halts or () for label in spelt(halt.agent_type, [halt.tag or ""])}
    record.shed_labels = [*shed[:_SHED_KEPT], *(label for label in shed[_SHED_KEPT:] if label in halted)] or None
