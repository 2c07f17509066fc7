"""Ask OPA for a decision through opa-python-client, with every failure as `PolicyUnavailable`."""

import ssl
from typing import Any

from opa_client import OpaClient

from gateway.model.errors import PolicyUnavailable
from gateway.policy.runtime.answer import failure_in
from gateway.policy.runtime.network import GUARD_FILE
from gateway.policy.runtime.transport import BadStatus, Session

# Without strict errors, a failing builtin makes its deny rule silently not fire.
_OPTIONS = {"strict-builtin-errors": "true", "provenance": "true"}


class TooSlow(PolicyUnavailable):
    """OPA took the question and did not answer in time."""


class DecisionClient(OpaClient):  # type: ignore[misc]  # the package ships no types
    def __init__(self, session: Session, entry_point: str, timeout: float, path_prefix: str = "") -> None:
        self._own_session = session
        self._entry_point = entry_point
        super().__init__(timeout=timeout, retries=0)
        self.root_url = f"{path_prefix}/v1"  # the session knows the address

    def _init_session(self) -> Session:
        return self._own_session

    def ask(self, document: dict[str, Any]) -> Any:
        try:
            return self.query_rule(document, self._entry_point, query_params=_OPTIONS)
        except BadStatus as error:
            failure = PolicyUnavailable(_refusal(error))
        except OSError as error:
            failure = _outage(error, self.timeout)
        except (ValueError, TypeError, RecursionError):
            failure = PolicyUnavailable("the input or the answer is not JSON of a usable size; check that it is OPA's")
        # Raised out here so that no traceback leads to the original error, which may hold input.
        raise failure

    def responds(self) -> bool:
        """Whether the server answers anything at all. It runs no rule of the policy."""
        try:
            self._own_session.post("/health", None, self.timeout)
        except (OSError, ValueError):
            return False
        return True


def _refusal(error: BadStatus) -> str:
    if 300 <= error.status < 400:
        return "OPA answered with a redirect, which is never followed; set opa_url to the server itself"
    if error.status in (401, 403):
        return f"OPA refused the gateway (HTTP {error.status}); check opa_token and OPA's authorization policy"
    if failure := failure_in(error.body):
        if GUARD_FILE in failure:
            return "the policy's http.send failed or named a host that is not allowed; check it and allow_network"
        return f"the policy failed with {failure}; correct the rule so that it handles this request"
    return f"OPA answered HTTP {error.status}; check the server and try again"


def _outage(error: OSError, timeout: float) -> PolicyUnavailable:
    if isinstance(error, ssl.SSLError):
        return PolicyUnavailable("TLS to OPA failed; check that opa_ca_file signs a certificate for that host name")
    if isinstance(error, TimeoutError):
        return TooSlow(f"OPA did not answer within {timeout:g} s; try again, or raise timeout_seconds")
    return PolicyUnavailable("OPA cannot be reached; try again shortly")
