"""A FastAPI dependency that lets a request through only with a grant for it."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from gateway.grants.errors import GrantError, GrantMismatch, InvalidGrant
from gateway.grants.verifier import Grant, GrantVerifier
from gateway.model import jsonvalue
from gateway.model.errors import InvalidValue, TooLarge

__all__ = ["require_grant"]

_bearer = HTTPBearer(scheme_name="Grant", bearerFormat="JWT", auto_error=False)


def require_grant(
    verifier: GrantVerifier,
    *,
    scope: str | Iterable[str],
    action: str | None = None,
    arguments: Callable[[Request], Any] | None = None,
    any_action: bool = False,
    max_body_bytes: int = 2**20,
) -> Callable[..., Awaitable[Grant]]:
    """Use as `Depends(require_grant(verifier, scope=..., action=...))`.

    The action's arguments are the JSON body, or what `arguments` (plain or async) makes of the request.
    """
    if (action is None and arguments is not None) or (action is not None and any_action):
        raise TypeError("arguments needs an action, and any_action excludes one")
    scopes = [scope] if isinstance(scope, str) else list(scope)

    async def check(request: Request, token: str) -> Grant:
        if action is None:
            return await run_in_threadpool(verifier.verify, token, scope=scopes, any_action=any_action)
        await run_in_threadpool(verifier.precheck, token, scope=scopes)
        try:
            if arguments is None:
                real = await run_in_threadpool(jsonvalue.parse, await _json_body(request, max_body_bytes))
            elif inspect.isawaitable(real := arguments(request)):
                real = await real
        except InvalidValue as error:
            raise GrantMismatch(str(error)) from None
        return await run_in_threadpool(verifier.verify, token, scope=scopes, action=action, arguments=real)

    async def dependency(
        request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
    ) -> Grant:
        try:
            if bearer is None:
                raise InvalidGrant("the request has no grant; send one as `Authorization: Bearer <grant>`")
            return await check(request, bearer.credentials)
        except (GrantError, TooLarge) as error:
            headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
            raise HTTPException(error.status, {"code": error.code, "message": str(error)}, headers) from None

    return dependency


async def _json_body(request: Request, limit: int) -> bytes:
    # The same bytes could mean something else to a handler that reads them as a form.
    media_type = request.headers.get("content-type", "application/json").partition(";")[0].strip().lower()
    if media_type != "application/json" and not media_type.endswith("+json"):
        raise InvalidValue("the body is not declared as JSON; send the action's arguments as application/json")
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > limit:
            raise TooLarge(f"the body is over {limit:,} bytes; send less, or raise the tool's max_body_bytes")
    request._body = bytes(body)  # where Starlette keeps it, so that the handler reads the bytes that were checked
    return request._body or b"{}"
