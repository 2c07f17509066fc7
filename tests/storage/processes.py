"""Jobs for separate processes that start at one moment. One interpreter forks them all, so imports are paid once."""

import multiprocessing
import os
import pickle
import resource
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import alembic.command  # noqa: F401 - loaded before the start, so that migrations do overlap

from gateway.model.errors import Unavailable
from gateway.storage.database import migrate
from gateway.storage.database.sqlite import SqliteDatabase
from gateway.storage.opening import open_database
from gateway.storage.settings import StorageSettings
from tests.storage.helpers import add_tenant


def in_processes(job, calls):
    command, given = [sys.executable, "-m", __name__], pickle.dumps((job.__name__, calls))
    done = subprocess.run(command, input=given, capture_output=True, cwd=Path(__file__).parents[2], timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


def prepare_replica(location):
    database = open_database(StorageSettings(database=location), Path())
    start.wait()
    migrate.prepare(database, "deployment")


def write_many(path, who, failing):
    """The names of the writes that were confirmed. With `failing`, the system refuses every third one's disk writes."""
    database, confirmed = SqliteDatabase(path), []
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    start.wait()
    for number in range(30):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 if failing and number % 3 == 1 else most, most))
        with suppress(Unavailable):
            with database.write() as tx:
                add_tenant(tx, f"{who}-{number}", os.urandom(20_000))
            confirmed.append(f"{who}-{number}")
    return confirmed


if __name__ == "__main__":
    name, calls = pickle.load(sys.stdin.buffer)
    forking = multiprocessing.get_context("fork")
    start = forking.Barrier(len(calls), timeout=60)
    with ProcessPoolExecutor(len(calls), forking) as pool:
        pickle.dump(list(pool.map(globals()[name], *zip(*calls, strict=True))), sys.stdout.buffer)
