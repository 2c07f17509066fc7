"""Holds one line against the keys or the signed tree. The numbers are those of the checks in verifier.py."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import orjson
from pydantic import ValidationError

from gateway.audit.failures import EXPORT_AGAIN, VerificationFailed
from gateway.audit.format import BLOCK_SIZE
from gateway.audit.heads import Head, verify_head
from gateway.audit.merkle import HASH_BYTES, Frontier, leaf_hash, proves_inclusion, root_of
from gateway.audit.reading import Reader
from gateway.model.encoding import from_b64
from gateway.model.errors import IntegrityError
from gateway.model.events import Event
from gateway.model.keys import PublicKeys
from gateway.model.seal import Manifest, Seal


def signed_head(header: dict[str, Any], keys: PublicKeys) -> Head:  # 1
    with failing_as("head"):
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


def block_count(head: Head) -> int:
    return -(-head.size // BLOCK_SIZE)


def block_hashes(reader: Reader, block: int, head: Head) -> list[bytes]:  # 2
    line = reader.take("a block of hashes", {"block": int, "hashes": list, "proof": list})
    try:
        hashes, proof = [*map(from_b64, line["hashes"])], [*map(from_b64, line["proof"])]
    except (TypeError, ValueError):
        hashes, proof = [], []
    if (
        line["block"] != block
        or [*map(len, hashes)] != [HASH_BYTES] * min(BLOCK_SIZE, head.size - block * BLOCK_SIZE)
        or not proves_inclusion(proof, root_of(hashes), block, block_count(head), head.root)
    ):
        raise VerificationFailed(f"these are not the hashes that the head signs for block {block}; {EXPORT_AGAIN}")
    return hashes


def proven_hash(line: dict[str, Any], head: Head) -> bytes:  # 2
    node = leaf_hash(orjson.dumps(line["event"], option=orjson.OPT_SORT_KEYS))
    with suppress(TypeError, ValueError):
        if proves_inclusion([*map(from_b64, line["proof"])], node, line["record"], head.size, head.root):
            return node
    raise VerificationFailed(
        f"the event or its proof was changed: it is not in the log that the head signs; {EXPORT_AGAIN}"
    )


def hashed_event(line: dict[str, Any], record: int, expected: bytes) -> Event:  # 2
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


def check_seal(line: dict[str, Any], event: Event, tenant: str, keys: PublicKeys) -> Manifest | None:  # 3
    if ("seal" in line) != (event.type == "save"):
        why = "only a save comes with a seal" if "seal" in line else "the save comes without its seal"
        raise VerificationFailed(f"{why}; {EXPORT_AGAIN}", code="seal")
    if event.type != "save":
        return None
    with failing_as("seal"):
        seal = Seal.from_envelope(line["seal"])
        manifest = seal.verify(keys)
    sealed = (seal.digest, manifest.tenant, manifest.task, manifest.task_uid, manifest.checkpoint)
    if sealed != (event.seal, tenant, event.task, event.task_uid, event.checkpoint):
        raise VerificationFailed(
            f"the seal is not that of the checkpoint this event saved; {EXPORT_AGAIN}", code="seal"
        )
    return manifest


@contextmanager
def failing_as(code: str, preface: str = "") -> Iterator[None]:
    try:
        yield
    except IntegrityError as error:
        raise VerificationFailed(f"{preface}{error}", code=code) from None
