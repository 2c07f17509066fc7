"""The agent's token as it last asked for a pending action, so that the effect gate can be asked on its behalf."""

from gateway.model.identity import Caller
from gateway.model.jsonvalue import decode, encode
from gateway.service.core.authority import OpenTask
from gateway.service.core.work import UnitOfWork


def remember(work: UnitOfWork, task: OpenTask) -> None:
    record = task.authority
    if (record.declared or record.requested) and work.caller.identity == record.owner:
        told = encode([work.caller.model_dump() | {"expires_at": 0}, work.request.source]).decode()
        if task.index.get("asker") != told:
            task.index.put("asker", value=told)


def remember_start(work: UnitOfWork, task: OpenTask, digest: str) -> None:
    """Whatever the gate answered. A token that was used for an action that is not pending says nothing of those."""
    if any(ref.digest == digest for ref in (*task.authority.declared, *task.authority.requested)):
        remember(work, task)


def recall(task: OpenTask) -> tuple[Caller, str] | None:
    """The caller and its address. None until the present owner has asked, as after a fork or a handoff."""
    if (told := task.index.get("asker")) is None:
        return None
    fields, source = decode(told.encode())
    caller = Caller.model_validate(fields)
    return (caller, source) if caller.identity == task.authority.owner else None
