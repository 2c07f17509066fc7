"""The ASGI application."""

from collections.abc import Awaitable, Callable, Iterator
from itertools import islice
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from gateway.api import openapi, problems
from gateway.model import jsonvalue, limits
from gateway.model.errors import InvalidValue, TooLarge, Unauthenticated
from gateway.model.identity import Caller
from gateway.model.routes import ROUTES, Route
from gateway.model.transport import Call
from gateway.service.service import Service

_CARRY_STATE = ("save", "attach")
_PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


def create_app(service: Service) -> FastAPI:
    """The caller starts and closes the service."""
    # FastAPI's interactive pages load scripts from other sites, so only the document itself is served.
    app = FastAPI(title="Checkpoint gateway", docs_url=None, redoc_url=None, redirect_slashes=False)
    app.openapi = openapi.document  # type: ignore[method-assign]
    problems.install(app)
    for name, route in ROUTES.items():
        app.router.add_route(route.path, _endpoint(service, name, route), [route.method])

    @app.get("/.well-known/jwks.json")
    def public_keys() -> Response:
        return _json(service.context.keys.jwks(), 200)

    @app.get("/healthz")
    async def alive() -> Response:
        return _json({"status": "alive"}, 200)

    @app.get("/readyz")
    def ready() -> Response:
        service.check_ready()
        return _json({"status": "ready"}, 200)

    return app


def _endpoint(service: Service, name: str, route: Route) -> Callable[[Request], Awaitable[Response]]:
    state_bytes = service.context.settings.limits.state_bytes if name in _CARRY_STATE else 0

    def answer(request: Request, caller: Caller, body: bytearray) -> Response:
        if route.method == "GET":
            fields: Any = _query(request)
        else:
            fields = jsonvalue.parse(body) if body and not body.isspace() else {}
            body.clear()
        call = Call(name, request.path_params, fields, request.headers.get("idempotency-key"))
        result = service.call(call, caller, request.client.host if request.client else "unknown")
        if name == "export":
            return StreamingResponse(_batched(result), media_type="application/jsonl", headers=_PRIVATE)
        if result is None:
            return Response(status_code=route.status, headers=_PRIVATE)
        return _json(result, 200 if name == "start_effect" and result["status"] == "done" else route.status)

    async def endpoint(request: Request) -> Response:
        # Nothing of the body is read for a stranger.
        caller = await run_in_threadpool(service.authenticate, _bearer(request))
        takes_body = route.request is not None and route.method != "GET"
        body = await _body(request, state_bytes + limits.SMALL_BODY_BYTES) if takes_body else bytearray()
        return await run_in_threadpool(answer, request, caller, body)

    return endpoint


def _bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() != "bearer" or not token:
        raise Unauthenticated("the request has no identity; send `Authorization: Bearer` and an identity JWT")
    return token


async def _body(request: Request, limit: int) -> bytearray:
    too_large = TooLarge(f"the body is over {limit:,} bytes; keep large content elsewhere and send a reference to it")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise too_large
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise InvalidValue("the body is compressed; send plain JSON, with no Content-Encoding")
    body = bytearray()
    try:
        async for block in request.stream():
            body += block
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise InvalidValue("the connection closed before the body ended; send it again") from None
    return body


def _query(request: Request) -> dict[str, str]:
    pairs = request.query_params.multi_items()
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise InvalidValue("a query parameter is given twice; give each once")
    return fields


def _json(value: Any, status: int) -> Response:
    return Response(jsonvalue.encode(value), status, _PRIVATE, "application/json")


def _batched(lines: Iterator[bytes]) -> Iterator[bytes]:
    """Each item costs a hop between threads."""
    while batch := b"".join(islice(lines, 500)):
        yield batch
