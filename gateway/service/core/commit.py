"""Runs a use case so that its answer leaves only once its events are committed, and on facts that still hold.

A use case is a plain function of a `UnitOfWork`. It changes nothing but the work, so it can be run again:

1. It runs in a snapshot, with no lock held while it redacts, decrypts or waits for OPA.
2. The locks are taken: the tenant's if there was a decision, then the family's.
3. If anything that it read has changed, or the policy has, it runs again under those locks.
4. After a decision, the log is checked against the witness.
5. Its changes and events are committed together. A denial commits its decision too.
6. If it spent or withdrew authority, the witness is advanced.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from gateway.model.errors import Conflict, Denied, GatewayError, IntegrityError, Unavailable
from gateway.service.core import log
from gateway.service.core.context import Context, Request
from gateway.service.core.decisions import PolicyDenied
from gateway.service.core.tenant import NewTenant, Tenant, create_tenant
from gateway.service.core.work import Memory, UnitOfWork
from gateway.storage.database.transactions import Transaction
from gateway.storage.tables import events, tasks

_T = TypeVar("_T")


@dataclass
class _Run(Generic[_T]):
    work: UnitOfWork
    result: _T | PolicyDenied


def run(context: Context, request: Request, use_case: Callable[[UnitOfWork], _T], *, locked: bool = False) -> _T:
    """`locked` skips the snapshot, for the rare use case that must see the witness and the database at one moment."""
    try:
        try:
            return _run(context, request, use_case, locked)
        except NewTenant:
            create_tenant(context, request.caller.tenant)
            return _run(context, request, use_case, locked)
    except PolicyDenied as denial:
        raise Denied(denial.reasons) from None
    except (Denied, Conflict, IntegrityError) as error:
        # The refusal stands whether or not it can be logged.
        with contextlib.suppress(GatewayError, NewTenant):
            _log_refusal(context, request, error)
        raise


def require_no_rollback(context: Context, name: str) -> None:
    seen = context.witness.head(name)
    with context.storage.database.read() as tx, contextlib.suppress(NewTenant):
        log.require_witnessed(tx, Tenant.open(context, tx, name, lock=False), seen)


def _run(context: Context, request: Request, use_case: Callable[[UnitOfWork], _T], locked: bool) -> _T:
    database, memory = context.storage.database, Memory(context.now())
    attempt = None
    if not locked:
        # A chunk that a sweep took from under the snapshot looks like damage. Real damage shows again below.
        with database.read() as tx, contextlib.suppress(IntegrityError):
            attempt = _attempt(UnitOfWork(context, request, memory, tx, locked=False), use_case)  # 1
    committed = False
    if attempt is not None:
        with database.write() as tx:
            if committed := attempt.work.still_holds(tx):  # 2
                _commit(attempt.work, tx)
    if attempt is None or not committed:
        # In a new transaction: asking for the tenant's lock while holding a family's would deadlock with a decision.
        with database.write() as tx:
            if attempt is None or context.clock() >= min(attempt.work.deadline, memory.now + 1):
                memory.now = context.now()
            attempt = _attempt(UnitOfWork(context, request, memory, tx, locked=True), use_case)  # 3
            _commit(attempt.work, tx)
    _finish(attempt.work)
    if isinstance(attempt.result, PolicyDenied):
        raise attempt.result
    return attempt.result


def _attempt(work: UnitOfWork, use_case: Callable[[UnitOfWork], _T]) -> _Run[_T]:
    result: _T | PolicyDenied
    try:
        result = use_case(work)
    except PolicyDenied as denial:
        result = denial
    work.encrypt_chunks()
    return _Run(work, result)


def _commit(work: UnitOfWork, tx: Transaction) -> None:
    tenant = work.tenant
    if tenant.changed or work.witnessed:
        if not (work.gated or work.locked):
            raise Unavailable("the gateway tried to change a tenant without its lock; report this as a bug")
        work.witnessed = True
    if (work.gated or work.witnessed) and not work.restoring:
        log.require_witnessed(tx, tenant, work.context.witness.head(tenant.name))  # 4
    work.write(tx)  # 5
    if work.witnessed:
        log.sequence(tx, tenant)
        tenant.store(tx)


def _finish(work: UnitOfWork) -> None:
    context, tenant = work.context, work.tenant
    if work.witnessed:
        try:  # 6
            context.witness.advance(tenant.name, tenant.record.generation, tenant.frontier, restoring=work.restoring)
        except Unavailable:
            context.unsequenced.add(tenant.name)  # it is committed, so the sequencer goes on trying
            raise
    elif work.events:
        context.unsequenced.add(tenant.name)
    for step in work.afterwards:
        step()


def _log_refusal(context: Context, request: Request, error: GatewayError) -> None:
    """It is no part of the task's count of events, since the task's record may be the very thing that is broken."""
    with context.storage.database.write() as tx:
        work = UnitOfWork(context, request, Memory(context.now()), tx, locked=False)
        name = request.call.path.get("task")
        row = tasks.find(tx, work.tenant.name, name) if name else None
        reasons = sorted(error.codes) if isinstance(error, Denied) else [error.code]
        about = {"task": name} if row else {}
        work.emit("refusal", None, outcome="refused", operation=request.call.route, reasons=reasons, **about)
        events.insert(tx, [work.events[0] | {"task_uid": row.uid if row else None}])
    context.unsequenced.add(work.tenant.name)
