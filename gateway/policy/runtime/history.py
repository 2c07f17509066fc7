"""The policies that were active lately."""

from collections import deque

from gateway.policy.runtime.files import Policy, pack

_POLICIES_KEPT = 16


class History:
    def __init__(self) -> None:
        self.last_digest: str | None = None
        self._policies: deque[Policy] = deque(maxlen=_POLICIES_KEPT)

    def activated(self, digest: str, policy: Policy | None) -> None:
        if policy:
            self._policies.append(policy)
        self.last_digest = digest

    def source(self, digest: str) -> bytes | None:
        return next((pack(policy.files) for policy in self._policies.copy() if policy.digest == digest), None)
