"""`gateway serve`: one process, or several that share a socket under a supervisor."""

import logging
import multiprocessing
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from gateway.api.listening import is_loopback, listen, tls_context, url_of
from gateway.api.logs import server_log
from gateway.api.metrics import SHARED_FOLDER
from gateway.api.rate_limits import RateLimiter
from gateway.api.server import STOP_SIGNALS, run_worker
from gateway.model.errors import ConfigurationError, GatewayError, Unavailable, error_from_problem
from gateway.settings import Settings

log = logging.getLogger("gateway.server")

_SPAWN = multiprocessing.get_context("spawn")
_RESTART_SECONDS = 1
_CLOSING_SECONDS = 45  # for the jobs to stop and the log to be flushed, after the last request


def serve(settings: Settings) -> None:
    """Returns after a stop signal. Whatever prevents a start is raised."""
    server = settings.server
    if server.workers > 1 and os.name != "posix":
        raise ConfigurationError("several workers need Linux or macOS; set server.workers = 1, and run more replicas")
    tls_context(server)
    with listen(server) as listener, server_log(server):
        url = url_of(listener, server)
        if not (is_loopback(listener) or server.tls_key or server.trusted_proxies):
            log.warning("tokens and state will cross the network in the clear; set server.tls_certificate and tls_key")

        def announce() -> None:
            log.info("serving", extra={"fields": {"url": url, "workers": server.workers}})

        if server.workers == 1:
            run_worker(settings, listener, announce)
        else:
            _Supervisor(settings, listener).run(announce)
        log.info("stopped")


@dataclass
class _Worker:
    process: BaseProcess
    news: Connection
    """Carries None once it serves, or the problem that kept it from starting."""


class _Supervisor:
    def __init__(self, settings: Settings, listener: socket.socket) -> None:
        self._settings = settings
        self._listener = listener
        self._limiter = RateLimiter.from_settings(settings.server)
        self._workers: dict[int, _Worker] = {}
        self._stop_signal: int | None = None

    def run(self, announce: Callable[[], None]) -> None:
        with ExitStack() as running:
            os.environ[SHARED_FOLDER] = running.enter_context(tempfile.TemporaryDirectory(prefix="gateway-metrics-"))
            running.callback(os.environ.pop, SHARED_FOLDER)
            for number in STOP_SIGNALS:
                running.callback(signal.signal, number, signal.signal(number, self._note_signal))
            running.callback(self._stop_all)
            for slot in range(self._settings.server.workers):
                self._start(slot)
            for worker in self._workers.values():
                self._await_start(worker)
            if self._stop_signal is None:
                announce()
            while self._stop_signal is None:
                wait([worker.process.sentinel for worker in self._workers.values()], 0.2)
                self._replace_the_dead()

    def _note_signal(self, number: int, _: object) -> None:
        self._stop_signal = self._stop_signal or number

    def _start(self, slot: int) -> None:
        news, tell = _SPAWN.Pipe(duplex=False)
        process = _SPAWN.Process(target=_work, args=(self._settings, self._listener, self._limiter, slot, tell))
        process.start()
        tell.close()
        self._workers[slot] = _Worker(process, news)

    def _await_start(self, worker: _Worker) -> None:
        while not worker.news.poll(0.2):
            if self._stop_signal is not None:
                return
        try:
            problem = worker.news.recv()
        except EOFError:
            if self._stop_signal is None:
                raise Unavailable("a worker ended as it started; the log above says why") from None
            return
        if problem is not None and problem["code"] == ConfigurationError.code:
            raise ConfigurationError(problem["detail"])
        if problem is not None:
            raise error_from_problem(problem["status"], problem)

    def _replace_the_dead(self) -> None:
        for slot, worker in list(self._workers.items()):
            if worker.process.is_alive() or self._stop_signal is not None:
                continue
            log.error("worker %s ended with status %s; starting another", worker.process.pid, worker.process.exitcode)
            worker.news.close()
            self._start(slot)
            try:
                self._await_start(self._workers[slot])
            except GatewayError as error:
                log.error("the new worker cannot start: %s", error)
                self._workers[slot].process.join(_CLOSING_SECONDS)
                time.sleep(_RESTART_SECONDS)

    def _stop_all(self) -> None:
        self._listener.close()
        processes = [worker.process for worker in self._workers.values()]
        for process in processes:
            if process.is_alive() and process.pid is not None:
                os.kill(process.pid, self._stop_signal or signal.SIGTERM)
        server = self._settings.server
        deadline = time.monotonic() + server.drain_seconds + server.shutdown_seconds + _CLOSING_SECONDS
        for process in processes:
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()


def _work(
    settings: Settings, listener: socket.socket, limiter: RateLimiter | None, slot: int, tell: Connection
) -> None:
    def report(news: object) -> None:
        with suppress(OSError):
            tell.send(news)

    threading.Thread(target=_end_with_supervisor, name="gateway-orphan", daemon=True).start()
    with server_log(settings.server):
        try:
            run_worker(settings, listener, lambda: report(None), limiter=limiter, runs_jobs=slot == 0)
        except GatewayError as error:
            report(error.problem())
    if (supervisor := multiprocessing.parent_process()) and not supervisor.is_alive():
        shutil.rmtree(os.environ[SHARED_FOLDER], ignore_errors=True)


def _end_with_supervisor() -> None:
    """Otherwise a supervisor that was killed would leave workers on its port."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os.kill(os.getpid(), signal.SIGINT)
