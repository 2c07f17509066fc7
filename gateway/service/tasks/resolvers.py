"""Finds resources' present versions through the resolvers that an operator has configured, and no other way."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from gateway.model.errors import ConfigurationError
from gateway.model.plugins import load_plugin
from gateway.settings import ResolverSettings

log = logging.getLogger("gateway.resources")

Resolve = Callable[[str, str], object]
"""Takes a URI and the tenant. Returns the version, or None if the resource is gone; raises if it cannot tell."""

_THREADS_PER_REQUEST = 8
_THREADS_PER_RESOLVER = 64


@dataclass
class _Resolver:
    settings: ResolverSettings
    resolve: Resolve
    threads: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_THREADS_PER_RESOLVER))


class Resolvers:
    def __init__(self, configured: list[ResolverSettings]) -> None:
        longest_first = sorted(configured, key=lambda settings: -len(settings.prefix))
        self._resolvers = [_Resolver(settings, _function(settings)) for settings in longest_first]

    def covers(self, uri: str, tenant: str) -> bool:
        return self._find(uri, tenant) is not None

    def versions(self, uris: Collection[str], tenant: str) -> dict[str, str | None]:
        """None means gone. A URI whose resolver failed or ran out of time is left out."""
        found: dict[str, str | None] = {}
        running: list[tuple[threading.Thread, float]] = []
        for resolver in self._resolvers:
            queue = [uri for uri in uris if self._find(uri, tenant) is resolver]
            deadline = time.monotonic() + resolver.settings.timeout_seconds
            for _ in range(min(len(queue), _THREADS_PER_REQUEST)):
                # A call that hangs cannot be stopped, so each resolver may leave only so many behind.
                if resolver.threads.acquire(blocking=False):
                    thread = threading.Thread(
                        target=_work, args=(resolver, queue, tenant, deadline, found), daemon=True
                    )
                    thread.start()
                    running.append((thread, deadline))
        for thread, deadline in running:
            thread.join(max(0, deadline - time.monotonic()))
        return found.copy()

    def _find(self, uri: str, tenant: str) -> _Resolver | None:
        for resolver in self._resolvers:
            settings = resolver.settings
            if uri.startswith(settings.prefix) and (settings.tenants is None or tenant in settings.tenants):
                return resolver
        return None


def _work(resolver: _Resolver, queue: list[str], tenant: str, deadline: float, found: dict[str, str | None]) -> None:
    try:
        while time.monotonic() < deadline:
            try:
                uri = queue.pop()
            except IndexError:
                return
            try:
                version = resolver.resolve(uri, tenant)
                if type(version) not in (str, int, type(None)):
                    raise TypeError
                found[uri] = None if version is None else str(version)[:500]
            except Exception as error:  # its text may quote the URI
                log.warning("the resolver for %s failed: %s", resolver.settings.prefix, type(error).__name__)
    finally:
        resolver.threads.release()


def _function(settings: ResolverSettings) -> Resolve:
    if settings.root is not None:
        if not settings.root.is_dir():
            raise ConfigurationError(f"the resolver's root {settings.root} is not a folder; create it, or correct it")
        return partial(_file_version, settings.prefix, settings.root)
    function: Resolve = load_plugin(str(settings.plugin), "resolver")
    return function


def _file_version(prefix: str, root: Path, uri: str, _tenant: str) -> str | None:
    root = root.resolve(strict=True)
    path = (root / unquote(uri.removeprefix(prefix)).lstrip("/")).resolve()
    if not path.is_relative_to(root):
        raise PermissionError
    if not path.exists():
        return None
    if not path.is_file():  # opening a pipe would wait for ever
        raise IsADirectoryError
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
