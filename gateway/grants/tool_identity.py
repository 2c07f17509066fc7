"""How a tool server names itself to the gateway."""

from typing import Any, TypeVar

from gateway.client._credentials import Credentials, Presented, TokenSource, identity_headers
from gateway.client._flows import THREADS, Flow, run_blocking
from gateway.grants.errors import GrantUnverifiable
from gateway.model.bindings import PROOF_INVALID, PROOF_REQUIRED
from gateway.model.encoding import visible
from gateway.model.json_client import Answer, JsonClient, WrongAnswer
from gateway.model.proof_keys import Proof

_T = TypeVar("_T")


class ToolIdentity:
    """Sends the identity token and its proof. As the SDK does, it replaces a refused token, and tries once more."""

    def __init__(self, source: TokenSource, proof: Proof | None) -> None:
        self._credentials = Credentials(source, proof=proof)
        self.proof = self._credentials.proof

    def post(self, client: JsonClient, url: str, body: dict[str, Any]) -> dict[str, Any]:
        """Each token is got before its request, so that a slow issuer does not use up the gateway's time."""

        def send(own: Presented) -> Answer:
            return client.exchange(url, identity_headers(own.token, own.proof, "POST", url), json=body)

        first = _obtained(self._credentials.token(THREADS))
        answer = send(first)
        mendable = answer.status == 401 and (answer.document or {}).get("code") != PROOF_INVALID
        if mendable and (fresh := _obtained(self._credentials.replacement(first.token, THREADS))):
            answer = send(fresh)
        problem = answer.document or {}
        if answer.status == 401 and problem.get("code") in (PROOF_REQUIRED, PROOF_INVALID):
            raise WrongAnswer(f"{answer.unexpected()} ({visible(str(problem.get('detail')))[:400]})")
        return answer.success()


def _obtained(flow: Flow[_T]) -> _T:
    try:
        return run_blocking(flow)
    except Exception as error:  # the tool's caller may see the message, so only the cause has the details
        raise GrantUnverifiable("the tool server could not get its own identity token; check its issuer") from error
