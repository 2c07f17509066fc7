"""The service in the caller's own process, for `Client.local`. Clients of one folder share it, and so share one OPA."""

import atexit
import os
import threading
from collections import Counter
from pathlib import Path
from typing import Any

from gateway.model.errors import Unavailable
from gateway.model.jsonvalue import decode, encode
from gateway.model.transport import Call
from gateway.service.service import Service
from gateway.settings import load_settings

_services: dict[tuple[int, Path], Service] = {}
_users: Counter[tuple[int, Path]] = Counter()
_lock = threading.Lock()


class LocalGateway:
    def __init__(self, folder: Path, service: Service | None = None) -> None:
        """Later clients of the folder get `service`, if one is given, in place of a new one."""
        self._folder = folder.resolve()
        self._closed = False
        self._join(service)

    def call(self, call: Call, token: str) -> Any:
        if self._closed:
            raise Unavailable("this client is closed; make a new one")
        if self._key[0] != os.getpid():  # a forked process can use neither its parent's OPA nor its connections
            self._join(None)
        if _services.get(self._key) is not self._service:
            raise Unavailable("the gateway in this process has stopped; make a new client")
        answer = self._service.call(call, self._service.authenticate(token), "local")
        if not isinstance(answer, dict):
            return answer
        # Through JSON, as over HTTP, so that the caller shares no object with the service.
        state = {"state": decode(answer.pop("state").data)} if "state" in answer else {}
        return decode(encode(answer)) | state

    def close(self, *, everyone: bool = False) -> None:
        """The service stops when its last client closes, or at once for `everyone`."""
        with _lock:
            if self._closed or self._key[0] != os.getpid() or _services.get(self._key) is not self._service:
                return
            self._closed = True
            _users[self._key] -= 1
            if everyone or _users[self._key] == 0:
                del _users[self._key]
                _services.pop(self._key).close()

    def _join(self, service: Service | None) -> None:
        key = os.getpid(), self._folder
        with _lock:
            if key not in _services:
                _services[key] = service or Service(load_settings(self._folder)).start()
            _users[key] += 1
            self._key, self._service = key, _services[key]


@atexit.register
def _close_all() -> None:
    for key in [key for key in _services if key[0] == os.getpid()]:
        _services.pop(key).close()
