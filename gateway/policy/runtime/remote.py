"""Decisions from an OPA server that someone else runs."""

import logging
import threading
from typing import Any
from urllib.parse import urlsplit

from gateway.model.decision import Decision
from gateway.model.errors import ConfigurationError, PolicyUnavailable
from gateway.model.urls import is_loopback
from gateway.policy.runtime.answer import decision_in, policy_named_in
from gateway.policy.runtime.client import DecisionClient
from gateway.policy.runtime.compiler import ENTRY_POINT
from gateway.policy.runtime.disk import read_policy
from gateway.policy.runtime.files import BrokenPolicy, Policy
from gateway.policy.runtime.history import History
from gateway.policy.runtime.transport import over_tcp
from gateway.policy.runtime.versions import KeptVersions
from gateway.policy.settings import PolicySettings

log = logging.getLogger("gateway.policy")


class RemoteOpa:
    pid = None

    def __init__(self, url: str, settings: PolicySettings, history: History) -> None:
        address = urlsplit(url)
        if address.scheme == "http" and not is_loopback(url):
            log.warning("opa_url is plain HTTP, so anyone on the way to %s can forge an allow; use https", url)
        token = settings.opa_token.get_secret_value() if settings.opa_token else None
        session = over_tcp(url, token, settings.opa_ca_file)
        self._client = DecisionClient(session, ENTRY_POINT, settings.timeout_seconds, address.path)
        self._folder = settings.folder
        self._history = history
        self._kept = KeptVersions(settings.bundle_state)
        self._noting = threading.Lock()
        self._seen: tuple[str, int | None] | None = None
        try:
            answer = self._client.ask({})  # a real question: OPA's health check passes with no policy at all
        except PolicyUnavailable as error:
            # It may only be starting after us. Until it answers, decisions fail and the gateway is not ready.
            log.warning("no answer from %s yet: %s", url, error)
            return
        try:
            self._note(*policy_named_in(answer))
        except PolicyUnavailable as error:
            self.close()
            raise ConfigurationError(f"cannot use the OPA at {url}: {error}") from None

    def current_digest(self) -> str | None:
        return self._history.last_digest

    def decide(self, document: dict[str, Any]) -> Decision:
        answer = self._client.ask(document)
        digest, version = policy_named_in(answer)
        self._note(digest, version)
        return decision_in(answer, digest)

    def close(self) -> None:
        self._client.close_connection()

    def _note(self, digest: str, version: int | None) -> None:
        with self._noting:
            if (digest, version) == self._seen:
                return
            try:
                self._kept.require_not_older(version or 0, digest)
                newest = self._kept.newest()
                if version and not (newest and newest.version == version):
                    self._kept.keep(version, digest, b"")
            except ConfigurationError as error:
                raise PolicyUnavailable(f"the bundle that OPA serves is refused: {error}") from None
            self._history.activated(digest, self._local_copy(digest))
            self._seen = digest, version

    def _local_copy(self, digest: str) -> Policy | None:
        """OPA does not hand its bundle back, but the configured folder may hold the same files."""
        try:
            policy = read_policy(self._folder)
        except BrokenPolicy:
            return None
        return policy if policy.digest == digest else None
