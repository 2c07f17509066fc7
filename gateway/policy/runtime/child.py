"""One private OPA process, which serves one policy for its whole life."""

import hashlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from gateway.model.errors import ConfigurationError, PolicyUnavailable
from gateway.policy.runtime import network, transport
from gateway.policy.runtime.client import DecisionClient, TooSlow
from gateway.policy.runtime.compiler import ENTRY_POINT, opa_environment, printable
from gateway.policy.runtime.files import BrokenPolicy, Policy, Problem, pack
from gateway.policy.settings import PolicySettings

HAS_UNIX_SOCKETS = os.name == "posix"
_MAX_SOCKET_PATH = 100  # sun_path holds 104 bytes on macOS and 108 on Linux
_START_SECONDS = 60
_SMALL_POLICY_BYTES = 1 << 20
_AUTHORIZATION = """package system.authz

default allow := false

allow if {
	crypto.sha256(input.identity) == "%s"
	input.method == "POST"
	concat("/", input.path) == "v1/data/%s"
}
"""
_watchdogs: "weakref.WeakSet[subprocess.Popen[bytes]]" = weakref.WeakSet()


class Child:
    def __init__(self, opa: Path, policy: Policy, settings: PolicySettings) -> None:
        self.policy = policy
        self._socket: Path | None = None
        self._suspect = False
        self._stopping = threading.Lock()
        try:
            with ExitStack() as cleanup:
                self._start(opa, settings, cleanup)
                self._cleanup = cleanup.pop_all()
        except OSError as error:
            raise ConfigurationError(f"cannot start OPA ({error}); check {opa} and the temporary folder") from None

    @property
    def pid(self) -> int:
        return self._opa.pid

    def is_healthy(self) -> bool:
        reachable = self._socket is None or self._socket.exists()  # cleaners of /tmp remove old sockets
        return reachable and self._opa.poll() is None and self._watchdog.poll() is None and not self._is_hung()

    def ask(self, document: dict[str, Any]) -> Any:
        # Once OPA is gone, anyone may listen on its port. Such a listener is neither told the input nor believed.
        self._require_running()
        try:
            answer = self._client.ask(document)
        except TooSlow:
            self._suspect = True
            raise
        self._require_running()
        return answer

    def stop(self) -> None:
        with self._stopping:
            self._cleanup.close()

    def _is_hung(self) -> bool:
        """After a time-out, tell a slow rule from a process that answers nothing at all."""
        if self._suspect:
            self._suspect = not self._client.responds()
        return self._suspect

    def _require_running(self) -> None:
        if self._opa.poll() is not None:
            raise PolicyUnavailable("OPA stopped and is being restarted; try again shortly")

    def _start(self, opa: Path, settings: PolicySettings, cleanup: ExitStack) -> None:
        folder = _private_folder()
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        self._watchdog = _start_watchdog(folder)
        cleanup.callback(_end, self._watchdog)

        files, entry_point = self.policy.bundle_files(), ENTRY_POINT
        if settings.allow_network:
            files, entry_point = files | network.guard(settings.allow_network), network.GUARDED_ENTRY_POINT
        address: str | tuple[str, int]
        if HAS_UNIX_SOCKETS:
            self._socket = folder / "opa.sock"
            address = str(self._socket)
            options = ["--addr=unix://opa.sock", "--unix-socket-perm=600"]
            session = transport.over_unix_socket(self._socket)
        else:
            token, port = secrets.token_urlsafe(32), _free_port()
            rules = _AUTHORIZATION % (hashlib.sha256(token.encode()).hexdigest(), entry_point)
            files["checkpoint_gateway/authorization.rego"] = rules.encode()
            address = ("127.0.0.1", port)
            options = [f"--addr=127.0.0.1:{port}", "--authentication=token", "--authorization=basic"]
            session = transport.over_tcp(f"http://127.0.0.1:{port}", token)
        self._client = DecisionClient(session, entry_point, settings.timeout_seconds)
        cleanup.callback(self._client.close_connection)

        (folder / "policy.tar.gz").write_bytes(pack(files))
        command = [str(opa), "run", "--server", "--skip-version-check", "--log-level=error", *options]
        with (folder / "output").open("wb") as output:
            self._opa = subprocess.Popen(
                [*command, "--bundle", "policy.tar.gz"],
                cwd=folder,
                env=_tuning(files) | opa_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._watchdog.pid if os.name == "posix" else None,
            )
        cleanup.callback(_end, self._opa)
        assert self._watchdog.stdin
        self._watchdog.stdin.write(b"%d" % self._opa.pid)
        self._wait_until_listening(address, folder / "output")

    def _wait_until_listening(self, address: str | tuple[str, int], output: Path) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self._opa.poll() is None:
            with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as probe:
                if probe.connect_ex(address) == 0:
                    return
            if time.monotonic() > deadline:
                raise ConfigurationError(f"OPA did not start within {_START_SECONDS} s; check the machine's load")
            time.sleep(0.004)
        said = printable(output.read_text(errors="replace"))[:1000]
        if "rego_" in said or "load error" in said:
            raise BrokenPolicy(Problem("opa_error", said))
        raise ConfigurationError(f"OPA ended with status {self._opa.returncode} as it started ({said}); check it")


def _tuning(files: dict[str, bytes]) -> dict[str, str]:
    """With a small heap Go collects garbage so often that decisions feel it. A large heap is not worth multiplying."""
    return {"GOGC": "400"} if sum(map(len, files.values())) < _SMALL_POLICY_BYTES else {}


def _private_folder() -> Path:
    """A new 0700 folder whose path leaves room for a socket's name."""
    too_long = len(os.fsencode(tempfile.gettempdir())) + len("/gateway-opa-12345678/opa.sock") > _MAX_SOCKET_PATH
    return Path(tempfile.mkdtemp(prefix="gateway-opa-", dir="/tmp" if HAS_UNIX_SOCKETS and too_long else None))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _start_watchdog(folder: Path) -> "subprocess.Popen[bytes]":
    # A group of its own also keeps Ctrl-C from stopping OPA while the gateway finishes its requests.
    watchdog = subprocess.Popen(
        [sys.executable, "-I", "-S", str(Path(__file__).with_name("_watchdog.py")), str(folder)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0 if os.name == "posix" else None,
    )
    _watchdogs.add(watchdog)
    return watchdog


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()
    _let_go(process)


def _let_go(process: "subprocess.Popen[bytes]") -> None:
    if process.stdin:
        with suppress(OSError):
            process.stdin.close()


def _after_fork() -> None:
    """A forked worker that kept the watchdog's pipe open would keep OPA alive after the gateway."""
    for watchdog in list(_watchdogs):
        _let_go(watchdog)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
