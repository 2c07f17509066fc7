import threading
from types import SimpleNamespace

import sqlalchemy as sa

from gateway.identity.proofs import ProofId
from gateway.service.background import used_proofs
from gateway.service.background.jobs import JOBS
from gateway.storage.database import migrate
from gateway.storage.tables import schema
from tests.storage.helpers import stored_tenants, together, write_tenants


def test_of_rivals_on_two_replicas_one_spends_a_proof(opened, location):
    replicas = [opened(database=location) for _ in "ab"]
    attempts = [(replica, ProofId(name, 100)) for replica in replicas for name in "xxxyyy"]
    outcomes = together(lambda attempt: used_proofs.spend(*attempt), attempts)
    assert sorted(proof.name for (_, proof), won in zip(attempts, outcomes, strict=True) if won) == ["x", "y"]


def test_the_job_deletes_only_what_has_expired(opened, location, monkeypatch):
    monkeypatch.setattr(used_proofs, "_DELETED_AT_ONCE", 2)
    storage = opened(database=location)
    for keep_until in range(7):
        used_proofs.spend(storage, ProofId(str(keep_until), keep_until))
    (job,) = (job for job in JOBS if job.name == "proofs")
    job.run(SimpleNamespace(storage=storage, clock=lambda: 5), threading.Event())
    with storage.database.read() as tx:
        assert sorted(tx.scalars(sa.select(schema.proofs.c.name))) == ["5", "6"]


def test_a_database_from_before_proofs_gains_their_table(opened, location, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(schema, "REVISION", "0002")
        storage = opened(database=location)
    write_tenants(storage.database, "kept")
    migrate.prepare(storage.database, "deployment")
    assert [used_proofs.spend(storage, ProofId("x", 1)) for _ in "ab"] == [True, False]
    assert stored_tenants(storage.database) == ["kept"]
