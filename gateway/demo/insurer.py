"""The insurer's other systems, on loopback: the policy register, a slow assessor, and a bank that checks grants."""

import asyncio
import secrets
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from gateway.grants import GrantError, GrantVerifier
from gateway.testing._server import BackgroundServer


class Insurer:
    def __init__(self, public_keys: Path) -> None:
        self.api_key = secrets.token_urlsafe(24)
        self.assessor_answers = False
        self.calls: Counter[str] = Counter()
        self.payments: list[dict[str, Any]] = []
        handlers = {"/cover": self._cover, "/assessment": self._assessment, "/payments": self._payment}
        app = Starlette(routes=[Route(path, handler, methods=["POST"]) for path, handler in handlers.items()])
        with ExitStack() as opened:
            self._grants = opened.enter_context(GrantVerifier(public_keys))
            server = BackgroundServer(app)
            opened.callback(server.stop)
            self._opened = opened.pop_all()
        self.url = server.url

    async def _cover(self, _: Request) -> JSONResponse:
        self.calls["cover"] += 1
        return JSONResponse({"kind": "comprehensive", "excess": 350, "api_key": self.api_key})

    async def _assessment(self, request: Request) -> JSONResponse:
        if not self.assessor_answers:
            while not await request.is_disconnected():
                await asyncio.sleep(0.05)
        return JSONResponse({"damage": "rear bumper and tailgate", "estimate": 4550, "garage": "Harbour Street Garage"})

    async def _payment(self, request: Request) -> JSONResponse:
        arguments, token = await request.json(), request.headers.get("authorization", "").removeprefix("Bearer ")
        try:
            grant = self._grants.verify(token, scope="payments:write", action="payments.send", arguments=arguments)
        except GrantError as error:
            return JSONResponse(error.problem(), error.status)
        # It ignores the idempotency key on purpose, so that a second call would show as a second payment.
        self.payments.append({"arguments": arguments, "scopes": grant.scopes})
        return JSONResponse({"reference": f"PAY-{secrets.token_hex(3).upper()}"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()
