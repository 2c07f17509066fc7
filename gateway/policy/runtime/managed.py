"""Keep a private OPA running on the policy that is wanted now.

A changed policy gets a new process, which takes over only once it has loaded all of it. So no decision ever meets half
a policy, and nothing can change a process's policy after it started.
"""

import logging
import threading
from collections import Counter
from typing import Any

from gateway.model.decision import Decision
from gateway.model.errors import ConfigurationError, PolicyUnavailable
from gateway.policy.programs import find_opa
from gateway.policy.runtime.answer import decision_in, policy_named_in
from gateway.policy.runtime.child import Child
from gateway.policy.runtime.files import BrokenPolicy, Policy
from gateway.policy.runtime.history import History
from gateway.policy.runtime.sources import BundleSource, FolderSource
from gateway.policy.runtime.unenforced import require_enforceable
from gateway.policy.settings import PolicySettings

log = logging.getLogger("gateway.policy")
_CHECK_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 5.0


class ManagedOpa:
    def __init__(self, settings: PolicySettings, history: History) -> None:
        self._settings = settings
        self._history = history
        self._source = BundleSource(settings.bundle, settings) if settings.bundle else FolderSource(settings.folder)
        self._changing = threading.Lock()  # held while a process starts
        self._counting = threading.Lock()  # held for an instant, around _child and _asking
        self._child: Child | None = None
        self._asking: Counter[Child] = Counter()
        self._revision: str | None = None
        self._last_fault: str | None = None
        self._suspended = False
        self._closed = threading.Event()
        try:
            self._source.wanted()  # a fault in the files is worth knowing before a download
            self._opa = find_opa(settings)
            self._catch_up()
        except BrokenPolicy as error:
            raise ConfigurationError(self._cannot_load(error)) from None
        threading.Thread(target=self._supervise, name="opa-supervisor", daemon=True).start()

    @property
    def pid(self) -> int | None:
        return child.pid if (child := self._child) else None

    def current_digest(self) -> str | None:
        try:
            return self._source.wanted().digest
        except ConfigurationError:
            return None

    def decide(self, document: dict[str, Any]) -> Decision:
        self._follow_source()
        with self._counting:
            if (child := self._child) is None:
                raise PolicyUnavailable("OPA is not running; try again shortly")
            self._asking[child] += 1
        try:
            answer = child.ask(document)
        finally:
            self._done_asking(child)
        return decision_in(answer, policy_named_in(answer)[0])

    def suspend(self) -> None:
        with self._changing:
            self._suspended = True
            with self._counting:
                children, self._child = {self._child, *self._asking}, None
            for child in filter(None, children):
                child.stop()

    def resume(self) -> None:
        self._suspended = False
        self._catch_up()

    def close(self) -> None:
        self._closed.set()
        self.suspend()

    def _follow_source(self) -> None:
        try:
            if self._source.wanted().revision != self._revision:
                self._catch_up()
        except ConfigurationError as error:
            self._log_once(self._cannot_load(error))
            # The cause quotes the policy and local paths, which are not for the caller.
            raise PolicyUnavailable("the policy cannot be loaded; the gateway's log names the file and line") from None
        self._last_fault = None

    def _catch_up(self) -> None:
        """Return with a healthy process on the wanted policy, unless suspended."""
        with self._changing:
            while not (self._suspended or self._closed.is_set()):
                policy = self._source.wanted()
                if policy.revision == self._revision and self._child and self._child.is_healthy():
                    return
                try:
                    self._switch_to(policy)
                    return
                except BrokenPolicy as error:
                    self._source.refuse(policy, error)  # the next round raises, or gets the last good bundle

    def _switch_to(self, policy: Policy) -> None:
        require_enforceable(self._opa, policy, bool(self._settings.allow_network))
        child = Child(self._opa, policy, self._settings)
        try:
            self._source.accept(policy)
        except BaseException:
            child.stop()
            raise
        if policy.revision != self._revision:
            self._history.activated(policy.digest, policy)
        with self._counting:
            old, self._child, self._revision = self._child, child, policy.revision
            idle = old not in self._asking
        if old and idle:
            old.stop()

    def _done_asking(self, child: Child) -> None:
        """The last decision on a replaced process stops it."""
        with self._counting:
            self._asking[child] -= 1
            if self._asking[child]:
                return
            del self._asking[child]
            replaced = child is not self._child
        if replaced:
            child.stop()

    def _supervise(self) -> None:
        pause = _CHECK_SECONDS
        while not self._closed.wait(pause):
            child = self._child
            try:
                if not (self._suspended or (child and child.is_healthy())):
                    self._catch_up()
                    if child and self._child:
                        log.warning("OPA (pid %s) stopped and was restarted", child.pid)
                pause = _CHECK_SECONDS
            except BrokenPolicy as error:
                self._log_once(self._cannot_load(error))
            except Exception as error:  # whatever it was, this thread must live to try again
                self._log_once(f"cannot restart OPA: {error}")
                pause = min(2 * pause, _LONGEST_BACKOFF_SECONDS)

    def _cannot_load(self, error: ConfigurationError) -> str:
        in_folder = isinstance(error, BrokenPolicy) and not self._settings.bundle
        remedy = ". Correct it, and confirm with `gateway policy check`" if in_folder else ""
        return f"cannot load the policy in {self._source.path}: {error}{remedy}"

    def _log_once(self, fault: str) -> None:
        if fault != self._last_fault:
            self._last_fault = fault
            log.error("%s", fault)
