"""Ask a policy that is not being served, as often as needed: for replays, and for an auditor's re-run."""

import json
from collections.abc import Mapping
from typing import Any, Self

from gateway.model.decision import Budget, Decision
from gateway.policy.programs import find_opa
from gateway.policy.runtime.answer import decision_in, policy_named_in
from gateway.policy.runtime.child import Child
from gateway.policy.runtime.compiler import require_servable
from gateway.policy.runtime.files import Policy
from gateway.policy.settings import PolicySettings

Result = Mapping[str, Any]
"""A decision as it is recorded: the members of `Decision` but for `policy`. An older one lacks the newer members."""

_NO_HOST = ["(none)"]  # the guard lets `http.send` compile, and no URL can have this host
_PATIENCE_SECONDS = 60.0


class OfflinePolicy:
    """A private OPA on one policy, asked exactly as the gateway asks. Use it in `with`.

    It raises `BrokenPolicy` if the policy does not compile. `settings` only says which OPA to run: a rule that calls
    `http.send` fails its decision, whatever hosts are allowed.
    """

    def __init__(self, policy: Policy, settings: PolicySettings | None = None) -> None:
        self.digest = policy.digest
        opa, allow_http = find_opa(settings), calls_out(policy)
        require_servable(opa, policy, allow_http)
        sealed_off = {"allow_network": _NO_HOST if allow_http else [], "timeout_seconds": _PATIENCE_SECONDS}
        self._child = Child(opa, policy, PolicySettings().model_copy(update=sealed_off))

    def decide(self, document: dict[str, Any]) -> Decision:
        """Raises `PolicyUnavailable` where the gateway would have answered 503. Later inputs can still be asked."""
        answer = self._child.ask(document)
        return decision_in(answer, policy_named_in(answer)[0])

    def decide_as_candidate(self, document: dict[str, Any]) -> tuple[dict[str, Any], Decision]:
        """A budget whose usage the input lacks is new, so nothing of it is used. Also returns the input as asked."""
        decision, shown = self.decide(document), document.get("budgets")
        shown = shown if isinstance(shown, dict) else {}
        unused = {
            name: budget.model_dump() | {"used": 0, "remaining": budget.limit, "more_at": None}
            for name, budget in (decision.budgets or {}).items()
            if not _is_usage_of(budget, shown.get(name))
        }
        if not unused:
            return document, decision
        document = document | {"budgets": shown | unused}
        return document, self.decide(document)

    def close(self) -> None:
        self._child.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _is_usage_of(budget: Budget, usage: Any) -> bool:
    terms = budget.model_dump(include={"per", "sum"})
    return isinstance(usage, dict) and all(usage.get(name, value) == value for name, value in terms.items())


def calls_out(policy: Policy) -> bool:
    return any(b"http.send" in content for name, content in policy.files.items() if name.endswith(".rego"))


def differences(one: Result, other: Result) -> list[str]:
    """The members in which two results differ. Order within a list does not count, nor a reason's wording."""
    first, second = _comparable(one), _comparable(other)
    return [member for member in first | second if first.get(member) != second.get(member)]


def _comparable(result: Result) -> dict[str, Any]:
    """A member that is empty counts as absent, as it is from a result that an older release recorded."""
    return {name: _unordered(value) for name, value in result.items() if value} | {
        "needs": {digest: need | {"scopes": set(need["scopes"])} for digest, need in result["needs"].items()}
    }


def _unordered(value: Any) -> Any:
    """Of a reason, only the code is kept."""
    if not isinstance(value, list):
        return value
    return {json.dumps(each.get("code", each) if isinstance(each, dict) else each, sort_keys=True) for each in value}
