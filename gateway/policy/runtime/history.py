"""The policies that were active lately, and telling the service about each."""

import threading
from collections import deque
from collections.abc import Callable

from gateway.model.errors import PolicyUnavailable
from gateway.policy.runtime.files import Policy, pack

OnActivation = Callable[[str, int | None], object]
_POLICIES_KEPT = 16


class History:
    def __init__(self, on_activation: OnActivation | None) -> None:
        self.last_digest: str | None = None
        self._on_activation = on_activation
        self._policies: deque[Policy] = deque(maxlen=_POLICIES_KEPT)
        self._untold: deque[tuple[str, int | None]] = deque()
        self._telling = threading.Lock()

    def activated(self, digest: str, version: int | None, policy: Policy | None) -> None:
        if policy:
            self._policies.append(policy)
        self.last_digest = digest
        self._untold.append((digest, version))

    def source(self, digest: str) -> bytes | None:
        return next((pack(policy.files) for policy in self._policies.copy() if policy.digest == digest), None)

    def tell(self) -> None:
        """Report activations in order, each until it is taken. Nobody waits here, so the callback may itself decide."""
        while self._untold and self._telling.acquire(blocking=False):
            try:
                if self._untold:
                    if self._on_activation:
                        self._on_activation(*self._untold[0])
                    self._untold.popleft()
            except Exception as error:
                raise PolicyUnavailable("the new policy's activation could not be recorded; try again") from error
            finally:
                self._telling.release()
