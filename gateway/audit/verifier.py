"""Verifies evidence in one pass, trusting nothing but the keys it is given.

1. A trusted log key signed the head.
2. Each block's hashes are in the head's tree, and each event has its hash, up to the head's size and no further.
   In a task's or a checkpoint's evidence each event has a proof of its own, and excerpts.py checks the choice.
3. Each save comes with its seal, by a trusted seal key. Inputs and policies match their decisions.
4. The events keep the rules in rules.py.
5. Restores cite authentic heads, and lead to the head's generation.
6. The log extends the earlier head, if one is given.
7. No key signed the head or a seal at a position from which it is marked as compromised.

Left to the caller: that the keys are the deployment's, the tenant the one asked for, and the head recent enough.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import orjson
from pydantic import ValidationError

from gateway.audit.evidence import BLOCK_SIZE
from gateway.audit.excerpts import TaskCheck, require_save_of
from gateway.audit.failures import EXPORT_AGAIN, SIGNED_FAULT, NotEvidence, VerificationFailed
from gateway.audit.heads import Head, verify_head
from gateway.audit.inputs import Inputs, read_inputs
from gateway.audit.merkle import HASH_BYTES, Frontier, leaf_hash, proves_inclusion, root_of
from gateway.audit.reading import Reader, head_note, read_lines
from gateway.audit.rules import Rules
from gateway.model.encoding import from_b64
from gateway.model.errors import IntegrityError, InvalidValue
from gateway.model.events import Event
from gateway.model.keys import PublicKeys
from gateway.model.seal import Manifest, Seal

__all__ = ["NotEvidence", "Restore", "Summary", "VerificationFailed", "head_note", "read_lines", "verify"]

_BESIDE_AN_EVENT = ("seal", "detail", "bundle")
_SIGNED_OR_LEFT_OUT = (
    "Either events were left out of this file or the log breaks a rule; export again, and if that fails too, "
    "verify the tenant's evidence"
)
_Read = tuple[int, Event, Inputs]
_Progress = Callable[[int, int], object]


@dataclass(frozen=True)
class Restore:
    """An acknowledged restore. What the abandoned head signed from `record` on is no longer in the log."""

    record: int
    generation: int
    abandoned: Head | None


@dataclass(frozen=True)
class Summary:
    """What verified evidence holds. Keep `note`, and pass it as `since` next time."""

    head: Head
    note: str
    counts: dict[str, int]
    """Events by type."""
    denials: int
    restores: tuple[Restore, ...]
    task: str | None = None
    """Set if the evidence is of one task, or of one of its checkpoints."""
    manifest: Manifest | None = None
    """Set if it is of one checkpoint."""
    last_time: str | None = None
    """When the last event in the file was logged."""

    @property
    def tenant(self) -> str:
        return self.head.tenant

    @property
    def scope(self) -> str:
        return "tenant" if self.task is None else "task" if self.manifest is None else "checkpoint"

    @property
    def events(self) -> int:
        return sum(self.counts.values())

    @property
    def releases(self) -> int:
        return self.counts.get("release", 0)


def verify(
    lines: Iterable[bytes],
    keys: PublicKeys,
    *,
    since: str | None = None,
    progress: Callable[[int, int], object] | None = None,
    on_event: Callable[[int, Event], object] | None = None,
    on_decision: Callable[[int, Event, Inputs], object] | None = None,
) -> Summary:
    """Check an evidence file. Raises VerificationFailed at the first fault, or NotEvidence.

    `since` is an earlier signed head. `progress(done, total)` is called after each block of events.
    `on_event(record, event)` sees each event that passed; a later one can still fail the whole file.
    `on_decision(record, event, inputs)` also gets whatever the file holds of a decision's input and policy.
    """
    reader = Reader(lines)
    with _located(reader):
        header = reader.header()
        head = _head(header, keys)
    scope, task = header["scope"], header.get("task")
    if since is not None and scope != "tenant":
        raise InvalidValue(f"only a tenant's evidence can be held against an earlier head, and this is a {scope}'s")
    log = _Log(head, keys, since, whole=scope == "tenant")
    read = {"tenant": _whole_log, "task": _one_task, "checkpoint": _one_checkpoint}[scope]
    last_time = None
    with _located(reader):
        for record, event, inputs in read(reader, header, log, progress or (lambda *_: None)):
            log.counts[event.type] += 1
            log.denials += event.outcome == "deny"
            last_time = event.time
            if on_event is not None:
                on_event(record, event)
            if on_decision is not None and event.type == "decision":
                on_decision(record, event, inputs)
        reader.finish()
    if scope != "checkpoint":
        log.finish()
    log.require_trusted_seals()
    found = dict(log.counts), log.denials, tuple(log.restores)
    return Summary(head, header["head"], *found, task=task, manifest=log.manifest, last_time=last_time)


def _whole_log(reader: Reader, _: dict[str, Any], log: "_Log", progress: _Progress) -> Iterator[_Read]:
    head = log.head
    for block in range(_block_count(head)):
        for record, expected in enumerate(_block_hashes(reader, block, head), block * BLOCK_SIZE):
            yield log.read_event(reader, record, expected)
        progress(record + 1, head.size)


def _one_task(reader: Reader, header: dict[str, Any], log: "_Log", progress: _Progress) -> Iterator[_Read]:
    check = TaskCheck(header["task"], log.head, *log.read_proven(reader, "the cover")[:2])
    while not check.ended:
        record, event, inputs = log.read_proven(reader, "one of the task's events")
        try:
            own = check.is_own(record, event)
            log.follow(record, event, own=own)
        except VerificationFailed as failure:
            failure.record = record
            if failure.why.endswith(SIGNED_FAULT):  # in part of a log, the fault may only be what is left out
                failure.why = failure.why.removesuffix(SIGNED_FAULT) + _SIGNED_OR_LEFT_OUT
            raise
        if own:
            yield record, event, inputs
            if check.ended or check.counted % BLOCK_SIZE == 0:
                progress(check.counted, check.covers.events)
    check.finish()


def _one_checkpoint(reader: Reader, header: dict[str, Any], log: "_Log", progress: _Progress) -> Iterator[_Read]:
    record, event, inputs = log.read_proven(reader, "the checkpoint's save", keep_manifest=True)
    require_save_of(header["task"], header["checkpoint"], event)
    yield record, event, inputs
    progress(1, 1)


class _Log:
    """What the events so far have shown."""

    def __init__(self, head: Head, keys: PublicKeys, since: str | None, *, whole: bool) -> None:
        self.head = head
        self.manifest: Manifest | None = None
        self.counts: Counter[str] = Counter()
        self.denials = 0
        self.restores: list[Restore] = []
        self._keys = keys
        self._rules = Rules(whole=whole)
        self._since = None if since is None else self._other_head(since, "since", "the earlier head")
        self._prefix = Frontier()
        self._distrusted_seals = 0
        self._first_distrusted = 0

    def read_event(self, reader: Reader, record: int, expected: bytes) -> _Read:
        try:
            line = reader.take("an event", {"record": int, "event": dict}, _BESIDE_AN_EVENT)
            event = _event(line, record, expected)
            _check_seal(line, event, self.head.tenant, self._keys)
            if event.type == "save":
                self._note_distrust(line["seal"]["signatures"][0]["keyid"], record)
            self.follow(record, event)
            inputs = read_inputs(reader, line, event)
            self._follow_since(expected)
        except VerificationFailed as failure:
            failure.record = record
            raise
        return record, event, inputs

    def read_proven(self, reader: Reader, what: str, *, keep_manifest: bool = False) -> _Read:
        line = reader.take(what, {"record": int, "event": dict, "proof": list}, _BESIDE_AN_EVENT)
        event = _event(line, line["record"], _proven_hash(line, self.head))
        manifest = _check_seal(line, event, self.head.tenant, self._keys)
        if event.type == "save":
            self._note_distrust(line["seal"]["signatures"][0]["keyid"], line["record"])
        if keep_manifest:
            self.manifest = manifest
        return line["record"], event, read_inputs(reader, line, event)

    def follow(self, record: int, event: Event, *, own: bool = True) -> None:  # 4
        if not own:
            self._rules.admit(event)
            return
        self._rules.check(event)
        if event.type == "restore":
            self._restore(event, record)

    def finish(self) -> None:
        if self._rules.generation != self.head.generation:  # 5
            raise VerificationFailed(
                f"the head is of generation {self.head.generation}, but the log's restores lead to "
                f"{self._rules.generation}; ask the operator to account for the restore",
                code="generation",
            )
        since = self._since
        if since is not None and (self._prefix.root != since.root or since.generation > self.head.generation):  # 6
            raise self._diverged(since)

    def require_trusted_seals(self) -> None:
        if self._distrusted_seals:  # 7, last, since the log keeps these seals for good and the rest is worth checking
            raise VerificationFailed(
                f"this save is the first of {self._distrusted_seals} that a key sealed after the position from which "
                "it is marked as compromised. Every other check passed; review those checkpoints with the operator",
                code="compromised",
                record=self._first_distrusted,
            )

    def _note_distrust(self, kid: str, record: int) -> None:  # 7
        key = self._keys.find("seal", kid)
        if key is not None and not key.is_trusted_at(self.head.tenant, record):
            if not self._distrusted_seals:
                self._first_distrusted = record
            self._distrusted_seals += 1

    def _other_head(self, note: str, code: str, what: str) -> Head:
        with _failing_as(code, f"{what} does not verify: "):
            head = verify_head(note, self._keys)
        if not head.same_log(self.head):
            raise VerificationFailed(
                f"{what} is of {head.origin}, and this log is {self.head.origin}; "
                "check the deployment and the tenant of both",
                code=code,
            )
        return head

    def _restore(self, event: Event, record: int) -> None:  # 5
        note = event.abandoned_head
        abandoned = None if note is None else self._other_head(note, "generation", "the abandoned head")
        self.restores.append(Restore(record, self._rules.generation, abandoned))

    def _follow_since(self, leaf: bytes) -> None:  # 6
        if self._since is not None and self._prefix.size < self._since.size:
            self._prefix = self._prefix.extended([leaf])
            if self._prefix.size == self._since.size and self._prefix.root != self._since.root:
                raise self._diverged(self._since)

    def _diverged(self, since: Head) -> VerificationFailed:
        restore = next((r for r in self.restores if r.generation > since.generation and r.record < since.size), None)
        if restore is not None:
            cited = restore.abandoned
            covers = cited is not None and (cited.generation, cited.size) >= (since.generation, since.size)
            citation = "cites no head" if cited is None else f"cites the abandoned head of {cited.size} events"
            why = (
                f"the log was shortened: the earlier head signs {since.size} events, and the acknowledged restore at "
                f"record {restore.record}, which began generation {restore.generation}, {citation}"
                f"{'' if covers else ', so it does not account for the earlier head'}; "
                "keep the earlier evidence, which is the only record of the abandoned events, and review the restore"
            )
        elif self.head.size < since.size or self.head.generation < since.generation:
            why = (
                f"the log was shortened, or this evidence is the older of the two: it has {self.head.size} events in "
                f"generation {self.head.generation}, the earlier head signs {since.size} in generation "
                f"{since.generation}, and no restore accounts for that; export again, and if that fails too, "
                "report an incident"
            )
        else:
            why = (
                f"the log was rewritten: its first {since.size} events are not those that the earlier head signs, "
                "and no restore accounts for that; keep both files and report an incident"
            )
        return VerificationFailed(why, code="since")


def _head(header: dict[str, Any], keys: PublicKeys) -> Head:  # 1
    with _failing_as("head"):
        head = verify_head(header["head"], keys)
    trusted = PublicKeys(key for key in keys if key.is_trusted_at(head.tenant, max(0, head.size - 1)))
    try:
        verify_head(header["head"], trusted)  # 7
    except IntegrityError:
        raise VerificationFailed(
            "the key that signed the head is marked as compromised from a position that the head covers; "
            "export the evidence again, and pass this file's head as the earlier one",
            code="compromised",
        ) from None
    # A note may carry signatures that nobody checks, but nothing in evidence goes unchecked.
    if header["head"].count("\n") != head.text.count("\n") + 2:
        raise VerificationFailed(f"a signature was added to the head; {EXPORT_AGAIN}", code="head")
    if header["tenant"] != head.tenant:
        raise VerificationFailed(f"the header's tenant is not the signed head's; {EXPORT_AGAIN}", code="head")
    if head.size == 0 and head.root != Frontier().root:
        raise VerificationFailed(f"the head signs no events, but not the empty tree; {EXPORT_AGAIN}", code="head")
    return head


def _block_count(head: Head) -> int:
    return -(-head.size // BLOCK_SIZE)


def _block_hashes(reader: Reader, block: int, head: Head) -> list[bytes]:  # 2
    line = reader.take("a block of hashes", {"block": int, "hashes": list, "proof": list})
    try:
        hashes, proof = [*map(from_b64, line["hashes"])], [*map(from_b64, line["proof"])]
    except (TypeError, ValueError):
        hashes, proof = [], []
    if (
        line["block"] != block
        or [*map(len, hashes)] != [HASH_BYTES] * min(BLOCK_SIZE, head.size - block * BLOCK_SIZE)
        or not proves_inclusion(proof, root_of(hashes), block, _block_count(head), head.root)
    ):
        raise VerificationFailed(f"these are not the hashes that the head signs for block {block}; {EXPORT_AGAIN}")
    return hashes


def _proven_hash(line: dict[str, Any], head: Head) -> bytes:  # 2
    node = leaf_hash(orjson.dumps(line["event"], option=orjson.OPT_SORT_KEYS))
    with suppress(TypeError, ValueError):
        if proves_inclusion([*map(from_b64, line["proof"])], node, line["record"], head.size, head.root):
            return node
    raise VerificationFailed(f"the proof does not place this event in the log that the head signs; {EXPORT_AGAIN}")


def _event(line: dict[str, Any], record: int, expected: bytes) -> Event:  # 2
    if line["record"] != record:
        raise VerificationFailed(
            f"the line says record {line['record']}: lines were changed, added, dropped or moved; {EXPORT_AGAIN}"
        )
    leaf = orjson.dumps(line["event"], option=orjson.OPT_SORT_KEYS)
    if leaf_hash(leaf) != expected:
        raise VerificationFailed(f"the event is not the one that the head signs: it was changed; {EXPORT_AGAIN}")
    try:
        return Event.model_validate_json(leaf, strict=True)
    except ValidationError:
        raise VerificationFailed(
            "the event is signed, but this verifier does not know its form; upgrade the verifier", code="unsupported"
        ) from None


def _check_seal(line: dict[str, Any], event: Event, tenant: str, keys: PublicKeys) -> Manifest | None:  # 3
    if ("seal" in line) != (event.type == "save"):
        why = "only a save comes with a seal" if "seal" in line else "the save comes without its seal"
        raise VerificationFailed(f"{why}; {EXPORT_AGAIN}", code="seal")
    if event.type != "save":
        return None
    with _failing_as("seal"):
        seal = Seal.from_envelope(line["seal"])
        manifest = seal.verify(keys)
    sealed = (seal.digest, manifest.tenant, manifest.task, manifest.task_uid, manifest.checkpoint)
    if sealed != (event.seal, tenant, event.task, event.task_uid, event.checkpoint):
        raise VerificationFailed(
            f"the seal is not that of the checkpoint this event saved; {EXPORT_AGAIN}", code="seal"
        )
    return manifest


@contextmanager
def _failing_as(code: str, preface: str = "") -> Iterator[None]:
    try:
        yield
    except IntegrityError as error:
        raise VerificationFailed(f"{preface}{error}", code=code) from None


@contextmanager
def _located(reader: Reader) -> Iterator[None]:
    try:
        yield
    except VerificationFailed as failure:
        failure.line = failure.line or reader.line or None
        raise
