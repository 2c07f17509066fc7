"""A gateway whose stores can fail at any one step of a call, and can be put back as they were."""

import dataclasses
import json
from contextlib import contextmanager, suppress
from typing import NamedTuple
from unittest import mock

import pytest

from gateway import Unavailable
from gateway.service.background.sequencer import Sequencer
from gateway.service.core.context import Context
from gateway.service.core.data_keys import DataKeys
from gateway.service.core.witness import TenantWitness
from gateway.storage.tables import schema
from tests.promises.kit import context

_TABLES = [table for table in schema.metadata.sorted_tables if table is not schema.deployment]
_CODES = {"database": "storage_unavailable", "witness": "witness_unavailable"}


class Crash(BaseException):
    """The process dies here."""


class Fault(NamedTuple):
    step: int
    crash: bool


class Trace:
    """Numbers the steps that one call takes in the stores, and injects the fault at its step."""

    def __init__(self, fault=None):
        self.steps = []
        self.written = []
        """The commits and witness updates that took effect."""
        self._fault, self._down, self._crashed, self._updating = fault, set(), False, False

    @contextmanager
    def watching(self, storage):
        database, witness = storage.database, storage.witness
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(vars(database), "read", self._transaction(database.read, "read"))
            patch.setitem(vars(database), "write", self._transaction(database.write, "write"))
            patch.setitem(vars(witness), "read", self._read(witness.read))
            patch.setitem(vars(witness), "update", self._update(witness.update))
            yield

    def _step(self, store, what):
        if not self._crashed and store not in self._down:
            if self._fault and self._fault.step == len(self.steps):
                self._down.add(store)
                self._crashed = self._fault.crash
            self.steps.append(f"{store}: {what}")
        if self._crashed:
            raise Crash
        if store in self._down:
            raise Unavailable(f"the {store} is down", code=_CODES[store])

    def _transaction(self, begin, kind):
        @contextmanager
        def transaction():
            self._step("database", f"begin a {kind}")
            with begin() as tx:
                yield tx
                self._step("database", f"before a {kind} commits")
            if kind == "write":
                self.written.append("commit")
                self._step("database", "after a write commits")

        return transaction

    def _read(self, read):
        def traced(name):
            if not self._updating:  # an update's own read fails as the update does
                self._step("witness", f"read {_part(name)}")
            return read(name)

        return traced

    def _update(self, update):
        def traced(name, change):
            part = _part(name)
            self._step("witness", f"before updating {part}")
            self._updating = True
            try:
                update(name, change)
            finally:
                self._updating = False
            self.written.append(part)
            self._step("witness", f"after updating {part}")

        return traced


class Stores:
    """The gateway holds one tenant at a time, so every row and every witness file is that tenant's."""

    def __init__(self, gateway):
        self._gateway, self._service = gateway, gateway._running.service
        self._database = context(gateway).storage.database
        self._folder = gateway.folder / "keys" / "witness"
        self._service.sequencer.stop()

    def rows(self):
        with self._database.read() as tx:
            return {table: [row._asdict() for row in tx.execute(table.select())] for table in _TABLES}

    def witness(self):
        return {path.name: path.read_bytes() for path in self._folder.glob("*.json")}

    def put_back(self, rows, witness):
        """As with any restore, the gateway is stopped meanwhile."""
        with self._database.write() as tx:
            for table in _TABLES:
                tx.execute(table.delete())
                if rows.get(table):
                    tx.execute(table.insert(), rows[table])
        present = self.witness()
        for name in present.keys() - witness.keys():
            (self._folder / name).unlink()
        for name, document in witness.items() - present.items():
            (self._folder / name).write_bytes(document)
        self.forget()

    def forget(self):
        """Lose the process's queues and caches."""
        old = self._service.context
        given = [field.name for field in dataclasses.fields(old) if field.default_factory is dataclasses.MISSING]
        caches = {"data_keys": DataKeys(old.keys), "witness": TenantWitness(old.storage.witness, old.keys)}
        self._service.context = Context(**{name: getattr(old, name) for name in given} | caches)
        self._service.sequencer = Sequencer(self._service.context)

    def start(self):
        """The first pass of a starting gateway's sequencer."""
        sequencer = self._service.sequencer
        with mock.patch.object(sequencer._stopping, "wait", side_effect=[False, True]):
            sequencer._run()

    def run(self, call, fault=None):
        """Returns the call's trace, and how it ended: `answered`, `503` or `crash`."""
        trace, ending = Trace(fault), "crash"
        with trace.watching(self._service.context.storage), suppress(Crash):
            try:
                call()
                ending = "answered"
            except Unavailable:
                ending = "503"
        if ending == "crash":
            self.forget()
        return trace, ending


def database_state(before, rows):
    """What has happened to the rows, without the ids, times and ciphertexts that differ from run to run."""
    log = []
    for row in sorted(rows[schema.events], key=lambda row: row["id"]):
        event = json.loads(row["leaf"])
        log.append((row["position"], *map(event.get, ("type", "operation", "outcome", "task", "task_version"))))
    # How a sealed map splits into nodes depends on its random keys. Its owner's record changes with it.
    tables = [table for table in _TABLES if table is not schema.index_nodes]
    return *log, *((len(rows[table]), sum(row not in before[table] for row in rows[table])) for table in tables)


def witness_state(before, witness):
    """The same for the witness: which documents have changed, and how far the log and the journal reach."""
    heads = [json.loads(document) for name, document in witness.items() if _part(name) == "head"]
    reach = [(head["head"].splitlines()[1], head["journal"]["entries"]["count"]) for head in heads]
    return *reach, *sorted(_part(name) for name, _ in witness.items() - before.items())


def _part(name):
    """The kind of a witness's document."""
    return name.split(".")[-2].replace("_", "-").partition("-")[0]
