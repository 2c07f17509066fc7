"""How a tool server names itself to the gateway."""

from collections.abc import Generator
from typing import TypeVar

import httpx

from gateway.client._credentials import Credentials, TokenSource
from gateway.client._flows import THREADS, Flow, run_blocking
from gateway.grants.errors import GrantUnverifiable

_T = TypeVar("_T")


class BearerIdentity(httpx.Auth):
    """Sends the identity token. As the SDK does, it replaces one that the gateway refuses, and tries once more."""

    def __init__(self, source: TokenSource) -> None:
        self._credentials = Credentials(source)

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        token = _obtained(self._credentials.token(THREADS))
        request.headers["Authorization"] = f"Bearer {token}"
        response = yield request
        if response.status_code == 401 and (fresh := _obtained(self._credentials.replacement(token, THREADS))):
            request.headers["Authorization"] = f"Bearer {fresh}"
            yield request


def _obtained(flow: Flow[_T]) -> _T:
    try:
        return run_blocking(flow)
    except Exception as error:  # the tool's caller may see the message, so only the cause has the details
        raise GrantUnverifiable("the tool server could not get its own identity token; check its issuer") from error
