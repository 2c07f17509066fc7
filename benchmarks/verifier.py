"""The verifier's peak memory and time on a large log, beside a peer that only parses and hashes the same lines.

It also measures the verifier writing a report and a CSV.

    python benchmarks/verifier.py [--events N] [--shape claims|ids]

Exits 1 if the verifier passes 200 MB. Needs Linux, and about 1 GB of temporary disk for a million events.
"""

import argparse
import hashlib
import multiprocessing
import os
import pickle
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import orjson

from gateway.audit.evidence import Entry, evidence_lines
from gateway.audit.heads import Head, sign_head
from gateway.audit.merkle import leaf_hash, root_of
from gateway.audit.report import Report
from gateway.audit.spreadsheet import Spreadsheet
from gateway.audit.verifier import read_lines, verify
from gateway.model.encoding import new_id, timestamp
from gateway.model.events import Event
from gateway.model.identity import Identity
from gateway.model.keys import PublicKeys, SigningKey
from gateway.model.seal import Manifest, Seal

TARGET_MB = 200
AGENT = Identity(issuer="https://login.example", subject="claims-agent")
APPROVER = Identity(issuer="https://login.example", subject="approver-1")
NOW = timestamp(time.time())
POLICY = hashlib.sha256(b"policy").hexdigest()


class Task:
    """Writes one task's events."""

    def __init__(self) -> None:
        self.ids: dict[str, Any] = {"task": new_id("claim"), "task_uid": new_id("task")}
        self.versions = count(1)

    def entry(self, type: Any, envelope: Seal | None = None, **members: Any) -> Entry:
        members = {"id": new_id("ev"), "actor": AGENT, "outcome": "ok", **self.ids, **members}
        event = Event(type=type, time=NOW, source="local", policy=POLICY, task_version=next(self.versions), **members)
        return Entry(event.leaf(), envelope)

    def allow(self, operation: str, **members: Any) -> Entry:
        return self.entry("decision", operation=operation, outcome="allow", **members)

    def decided(self, operation: str, type: str, shared: dict[str, Any], **members: Any) -> Iterator[Entry]:
        decision = new_id("ev")
        yield self.allow(operation, id=decision, **shared)
        yield self.entry(type, decision=decision, **shared, **members)

    def save(self, checkpoint: str, key: SigningKey) -> Entry:
        chunks = {"state": new_id("chunk"), "about": new_id("chunk")}
        manifest = Manifest(
            format=1, tenant="default", checkpoint=checkpoint, seq=1, saved_at=NOW, **self.ids, **chunks
        )
        seal = Seal.sign(manifest, key)
        return self.entry("save", seal, checkpoint=checkpoint, seal=seal.digest)


def claims(key: SigningKey) -> Iterator[Entry]:
    """Short tasks, each saved twice, approved, resumed and paid."""
    while True:
        task, approvals, effect = Task(), [new_id("approval")], new_id("effect")
        token = {"token": new_id("token"), "checkpoint": new_id("checkpoint")}
        yield task.allow("create")
        yield task.save(token["checkpoint"], key)
        yield from task.decided("approve", "approval", {"actor": APPROVER}, approvals=approvals)
        yield task.allow("request_token", **token)
        yield from task.decided("resume", "release", token, epoch=2, approvals=approvals)
        yield from task.decided("effect", "effect_start", {}, effect=effect, approvals=approvals)
        yield task.entry("effect_outcome", effect=effect, outcome="done")
        yield task.save(new_id("checkpoint"), key)


def ids(key: SigningKey) -> Iterator[Entry]:
    """More to remember than a gateway ever writes: a new task and a new token in every event."""
    while True:
        yield Task().allow("request_token", token=new_id("token"), checkpoint=new_id("checkpoint"))


def write_evidence(path: Path, entries: Iterator[Entry], size: int, key: SigningKey) -> None:
    with tempfile.TemporaryFile() as spool, path.open("wb") as out:
        for entry in islice(entries, size):
            pickle.dump(entry, spool)

        def stored() -> Iterator[Entry]:
            spool.seek(0)
            for _ in range(size):
                yield pickle.load(spool)

        def leaves() -> Iterator[bytes]:
            return (entry.leaf for entry in stored())

        note = sign_head(Head("benchmark", "default", 1, size, root_of(map(leaf_hash, leaves()))), key)
        out.writelines(evidence_lines(note, leaves, stored()))


def verifier(lines: Iterator[bytes], jwks: Any) -> None:
    verify(lines, PublicKeys.from_jwks(jwks))


def report(lines: Iterator[bytes], jwks: Any) -> None:
    keys = PublicKeys.from_jwks(jwks)
    with Report() as page, Path(os.devnull).open("wb") as out:
        sheet = Spreadsheet(out)

        def write(record: int, event: Event) -> None:
            page.add(record, event)
            sheet.add(record, event)

        out.writelines(page.page(verify(lines, keys, on_event=write), keys))


def peer(lines: Iterator[bytes], jwks: Any) -> None:
    for line in lines:
        orjson.loads(line)
        hashlib.sha256(line).digest()


def measure(reader: Callable[[Iterator[bytes], Any], None], path: Path, jwks: Any) -> tuple[float, float]:
    """This process's CPU seconds for the reading, and its peak resident megabytes."""
    start = time.process_time()
    with path.open("rb") as file:
        reader(read_lines(file), jwks)
    # Not getrusage, whose peak a child inherits from its parent.
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return time.process_time() - start, int(peak_kib) * 1024 / 1e6


def main() -> int:
    shapes = {"claims": claims, "ids": ids}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--shape", choices=shapes, default="claims")
    options = parser.parse_args()
    log_key, seal_key = SigningKey.generate("log"), SigningKey.generate("seal")
    jwks = PublicKeys([log_key.public, seal_key.public]).jwks()
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "evidence.jsonl")
        write_evidence(path, shapes[options.shape](seal_key), options.events, log_key)
        print(f"{options.events:,} events ({options.shape}), {path.stat().st_size / 1e6:.0f} MB of evidence")
        for reader in (peer, verifier, report):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                results.append(pool.apply(measure, (reader, path, jwks)))
            seconds, mb = results[-1]
            print(f"{reader.__name__:9} {seconds:6.1f} s CPU {seconds / results[0][0]:5.1f} x peer {mb:5.0f} MB peak")
    return int(any(mb >= TARGET_MB for _, mb in results))


if __name__ == "__main__":
    raise SystemExit(main())
