"""Starts the servers and the workers, and breaks one thing after another."""

import json
import os
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.faults import checks
from benchmarks.faults.workload import Broken, Worker
from gateway import Client
from gateway.audit.verifier import verify
from gateway.model.errors import Unavailable
from gateway.model.keys import PublicKeys
from gateway.model.transport import Call
from gateway.service.admin import key_lifecycle
from gateway.service.retention import applying as retention
from gateway.service.scrub import scrubbing
from gateway.service.service import Service
from gateway.settings import load_settings
from tests.replicas import Replica, deploy, eventually
from tests.servers import Postgres, Redis, SeaweedFS, free_ports

WORKERS = 8
_DOWN_SECONDS = 0.5


@dataclass
class Result:
    figures: dict
    violations: list
    histories: list
    events: list
    stored: dict


class Faults:
    def __init__(self, replicas, postgres, store, context, seed):
        self._replicas, self._postgres, self._store, self._context = replicas, postgres, store, context
        self._random = random.Random(seed)
        self.kinds = [self.kill_gateway, self.kill_opa, self.crash_postgres, self.crash_chunk_store]
        self.kinds += [self.rotate_rewrap_retire, self.prune]

    def kill_gateway(self):
        replica = self._random.choice(self._replicas)
        replica.kill()
        replica.start()

    def kill_opa(self):
        for replica in self._replicas:
            for pid in eventually(lambda replica=replica: replica.descendants("opa")):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def crash_postgres(self):
        with self._postgres.stopped():
            time.sleep(_DOWN_SECONDS)

    def crash_chunk_store(self):
        with self._store.stopped():
            time.sleep(_DOWN_SECONDS)

    def rotate_rewrap_retire(self):
        self._context.keys.rotate()
        _patiently(lambda: key_lifecycle.rewrap(self._context))
        _patiently(lambda: key_lifecycle.retire(self._context))

    def prune(self):
        """From a third process, beside the replicas' own background runs."""
        list(retention.apply_rules(self._context))


def fault_run(operations, faults, chunks="redis", seed=1):
    with ExitStack() as running:
        postgres = running.enter_context(Postgres())
        store = running.enter_context(Redis() if chunks == "redis" else SeaweedFS())
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="gateway-faults-")))
        deploy(folder, _settings(postgres, store))
        replicas = [Replica(folder, port=port, name=str(port)) for port in free_ports(2)]
        for replica in replicas:
            running.callback(replica.kill)
            replica.launch()
        service = running.enter_context(Service(load_settings(folder)))
        urls = [replica.start().url for replica in replicas]
        identity = service.issue_identity("agent", roles=["agent"], scopes=["claims:read"], lifetime=86_400)
        workers = [Worker(number, urls, identity, seed) for number in range(WORKERS)]

        started = time.monotonic()
        injected, violations = _drive(
            workers, Faults(replicas, postgres, store, service.context, seed), operations, faults
        )
        seconds = time.monotonic() - started

        histories = [worker.history for worker in workers]
        stored = _read_back(urls[0], identity, histories)
        violations += [f"a replica ended with status {status}" for each in replicas if (status := each.stop())]
        violations += [line["message"] for each in replicas for line in each.lines() if "unexpected" in line["message"]]
        violations += [f"the scrub found {finding}" for finding in scrubbing.scrub(service.context, "default").findings]
        lines = list(service.call_beside_keys(Call("export"), "default"))
        summary = verify(lines, PublicKeys.from_jwks(json.loads((folder / "keys" / "public.jwks.json").read_bytes())))
    events = [line["event"] for line in map(json.loads, lines) if "event" in line]
    figures = {
        "seconds": round(seconds),
        "operations": sum((history.operations for history in histories), Counter()),
        "faults": injected,
        "retries": sum((history.setbacks for history in histories), Counter()),
        "checkpoints_acknowledged": sum(len(history.saves) for history in histories),
        "checkpoints_read_back": len(stored),
        "checkpoints_pruned": sum(len(event["checkpoints"]) for event in events if event["type"] == "prune"),
        "releases": sum(len(history.releases) for history in histories),
        "effect_starts": sum(len(history.starts) for history in histories),
        "events_verified": summary.events,
    }
    return Result(figures, violations + checks.violations(histories, events, stored), histories, events, stored)


def _settings(postgres, store):
    if isinstance(store, Redis):
        stores = f'chunks = "{store.url}"'
    else:
        objects = "\n".join(f'{name} = "{value}"' for name, value in store.objects.items())
        stores = f'chunks = "{store.new_prefix()}"\nwitness = "{store.new_prefix()}"\n[storage.objects]\n{objects}'
    rule = f"[retention]\ninterval_seconds = 10\n[[retention.rules]]\nkeep_last = {checks.KEEP_LAST}"
    return f'[server]\nlog_level = "warning"\n[storage]\ndatabase = "{postgres.new_database()}"\n{stores}\n{rule}\n'


def _drive(workers, faults, operations, count):
    """Each fault waits for its share of the operations, so the workers get through in between."""
    finished, injected, violations = threading.Event(), Counter(), []

    def done():
        return sum(sum(list(worker.history.operations.values())) for worker in workers)

    def wait_for(target):
        while done() < target and not any(future.done() for future in futures):
            time.sleep(0.01)
        return done() >= target

    with ThreadPoolExecutor(len(workers)) as pool:
        futures = [pool.submit(worker.run, lambda: not finished.is_set()) for worker in workers]
        try:
            for number in range(count):
                if not wait_for(max(done() + WORKERS, operations * (number + 1) // (count + 1))):
                    break
                fault = faults.kinds[number % len(faults.kinds)]
                fault()
                injected[fault.__name__] += 1
            wait_for(max(done() + WORKERS, operations))
        finally:
            finished.set()
    for future in futures:
        try:
            future.result()
        except Broken as error:
            violations.append(str(error))
    return injected, violations


def _read_back(url, identity, histories):
    tasks = {task for history in histories for task, *_ in history.saves}
    with Client(url, identity, retries=8) as client:
        return {each.checkpoint_id: each.state for task in tasks for each in client.history(task, state=True)}


def _patiently(step):
    def succeeded():
        with suppress(Unavailable):
            step()
            return True
        return False

    eventually(succeeded)
