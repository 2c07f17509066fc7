"""How a tool server names itself to the gateway."""

from collections.abc import Generator
from typing import TypeVar

import httpx

from gateway.client._credentials import Credentials, Presented, TokenSource, identity_headers
from gateway.client._flows import THREADS, Flow, run_blocking
from gateway.grants.errors import GrantUnverifiable
from gateway.model.proof_keys import Proof

_T = TypeVar("_T")


class ToolIdentity(httpx.Auth):
    """Sends the identity token and its proof. As the SDK does, it replaces a refused token, and tries once more."""

    def __init__(self, source: TokenSource, proof: Proof | None) -> None:
        self._credentials = Credentials(source, proof=proof)
        self.proof = self._credentials.proof

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        first = _obtained(self._credentials.token(THREADS))
        response = yield self._identified(request, first)
        if response.status_code == 401 and (fresh := _obtained(self._credentials.replacement(first.token, THREADS))):
            yield self._identified(request, fresh)

    def _identified(self, request: httpx.Request, own: Presented) -> httpx.Request:
        request.headers.update(identity_headers(own.token, own.proof, request.method, str(request.url)))
        return request


def _obtained(flow: Flow[_T]) -> _T:
    try:
        return run_blocking(flow)
    except Exception as error:  # the tool's caller may see the message, so only the cause has the details
        raise GrantUnverifiable("the tool server could not get its own identity token; check its issuer") from error
