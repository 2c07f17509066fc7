"""An insurer's back office, for the other examples. It checks grants, and pays once per idempotency key."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI

from gateway.grants import Grant, GrantVerifier
from gateway.grants.fastapi import require_grant


@dataclass
class BackOffice:
    url: str = ""
    cover_checks: int = 0
    payments: list[dict[str, Any]] = field(default_factory=list)
    assessor_called: threading.Event = field(default_factory=threading.Event)
    assessor_away: bool = False
    closing: threading.Event = field(default_factory=threading.Event)


def create_app(office: BackOffice, verifier: GrantVerifier) -> FastAPI:
    app = FastAPI()
    receipts: dict[str | None, dict[str, Any]] = {}
    lock = threading.Lock()
    may_read = Depends(require_grant(verifier, scope="claims:read"))
    may_pay = Depends(require_grant(verifier, scope="payments:write", action="payments.send"))
    holds_a_task = Depends(require_grant(verifier, scope=[]))

    @app.get("/cover", dependencies=[may_read])
    def cover() -> dict[str, Any]:
        office.cover_checks += 1
        return {"covered": True, "excess": 250}

    @app.get("/assessment", dependencies=[may_read])
    def assessment() -> dict[str, Any]:
        away = office.assessor_away
        office.assessor_called.set()
        if away:
            office.closing.wait()
        return {"damage": 2090, "garage": "garage-17"}

    @app.post("/payments")
    def pay(payment: dict[str, Any], grant: Annotated[Grant, may_pay]) -> dict[str, Any]:
        with lock:  # a real bank would use a unique index
            if grant.idempotency_key not in receipts:
                office.payments.append(payment)
                receipts[grant.idempotency_key] = {"receipt": len(office.payments), **payment}
            return receipts[grant.idempotency_key]

    @app.get("/payments/{key}", dependencies=[holds_a_task])
    def find_payment(key: str) -> dict[str, Any] | None:
        return receipts.get(key)

    return app


@contextmanager
def back_office(gateway_url: str, tenant: str = "default") -> Iterator[BackOffice]:
    """Serve it on loopback for the length of the block."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        office = BackOffice(f"http://127.0.0.1:{listener.getsockname()[1]}")
        app = create_app(office, GrantVerifier(gateway_url, tenant=tenant))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield office
        finally:
            office.closing.set()
            server.should_exit = True
            thread.join()
