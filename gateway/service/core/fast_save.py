"""A holder's small save needs no decision, so it can run once, under its family's lock, and share a commit.

Anything out of the ordinary, a refusal included, is left to the gate.
"""

from collections.abc import Callable, Collection
from typing import TypeVar

from gateway.model.errors import GatewayError
from gateway.model.limits import KIB
from gateway.service.core.context import Context, Request
from gateway.service.core.tenant import NewTenant
from gateway.service.core.work import Memory, UnitOfWork
from gateway.storage.chunks.store import DatabaseChunks
from gateway.storage.database.transactions import Transaction

_ROUTES = ("save", "attach", "settle_effect")
_LARGEST_CALL = 32 * KIB
_MOST_CHUNKS_READ = 32

_T = TypeVar("_T")


class _TooMuchWork(Exception):
    """A small change can be to a large value, which must not be opened while other writers wait."""


class _RationedChunks(DatabaseChunks):
    def __init__(self) -> None:
        self._left = _MOST_CHUNKS_READ

    def fetch(self, tx: Transaction, family: str, names: Collection[str]) -> dict[str, object]:
        self._left -= len(names)
        if self._left < 0:
            raise _TooMuchWork
        return super().fetch(tx, family, names)


def applies(context: Context, request: Request, size: int) -> bool:
    call, keys = request.call, context.settings.keys
    # No lock is held while waiting for an outside store or a key service.
    at_hand = context.storage.chunks.in_database and keys.vault is None and keys.wrapper is None
    return at_hand and call.route in _ROUTES and size <= _LARGEST_CALL and call.fields.get("lease") is not None


def run(context: Context, request: Request, use_case: Callable[[UnitOfWork], _T]) -> _T | None:
    """None if nothing was written."""
    answer = None

    def write(tx: Transaction) -> bool:
        nonlocal answer
        try:
            work = UnitOfWork(context, request, Memory(context.now()), tx, locked=False)
            work.locks_families, work.chunk_store = True, _RationedChunks()
            answer = use_case(work)
            work.encrypt_chunks()
        except (GatewayError, NewTenant, _TooMuchWork):
            return False
        if work.gated or work.witnessed or work.tenant.changed or work.afterwards:
            return False
        work.write(tx)
        return True

    if not context.storage.group_commit.run(write):
        return None
    context.unsequenced.add(request.caller.tenant)
    return answer
