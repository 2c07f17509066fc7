"""Signed heads of a log: C2SP tlog-checkpoints inside C2SP signed notes, with Ed25519 signatures."""

import hashlib
import re
from dataclasses import dataclass

from gateway.audit.merkle import HASH_BYTES
from gateway.model.encoding import b64, from_b64
from gateway.model.errors import IntegrityError
from gateway.model.keys import PublicKey, PublicKeys, SigningKey

ORIGIN_PREFIX = "checkpoint-gateway/"
MAX_NOTE_LENGTH = 128 * 1024
"""Room for the 16 signatures that a verifier must accept, even if they are post-quantum ones."""

_NAME = r"[\x21-\x2a\x2c-\x2e\x30-\x7e]{1,200}"  # printable ASCII but for space, plus and slash
_TEXT = re.compile(rf"{ORIGIN_PREFIX}({_NAME})/({_NAME})/([1-9][0-9]{{0,17}})\n(0|[1-9][0-9]{{0,17}})\n(\S+)\n")
_SIGNATURE = re.compile(r"— ([^\s+\x00-\x1f]+) (\S{8,})")
_KEY_ID_BYTES = 4


@dataclass(frozen=True)
class Head:
    """A tenant's log at one size. `generation` starts at 1, and rises with each acknowledged restore."""

    deployment: str
    tenant: str
    generation: int
    size: int
    root: bytes

    @property
    def origin(self) -> str:
        return f"{ORIGIN_PREFIX}{self.deployment}/{self.tenant}/{self.generation}"

    @property
    def text(self) -> str:
        """What is signed."""
        return f"{self.origin}\n{self.size}\n{b64(self.root)}\n"

    def same_log(self, other: "Head") -> bool:
        return (self.deployment, self.tenant) == (other.deployment, other.tenant)


def sign_head(head: Head, key: SigningKey) -> str:
    if key.purpose != "log":
        raise ValueError(f"a head is signed with a log key, not a {key.purpose} key")
    if not _TEXT.fullmatch(head.text) or len(head.root) != HASH_BYTES:
        raise ValueError("a head needs a generation from 1, a SHA-256 root, and ASCII names with no space, + or /")
    signature = _key_id(head.origin, key.public) + key.key.sign(head.text.encode())
    return f"{head.text}\n— {head.origin} {b64(signature)}\n"


def verify_head(note: str, keys: PublicKeys) -> Head:
    """The head in a note that a trusted log key signed. Other signatures, such as a witness's, are passed over."""
    head, signatures = _parse(note)
    log_keys = {_key_id(head.origin, key): key for key in keys if key.purpose == "log"}
    verdicts = [
        log_keys[signature[:_KEY_ID_BYTES]].accepts(signature[_KEY_ID_BYTES:], head.text.encode())
        for name, signature in signatures
        if name == head.origin and signature[:_KEY_ID_BYTES] in log_keys
    ]
    if not verdicts:
        raise IntegrityError(
            "no trusted log key signed the head; check that the keys are this deployment's current public.jwks.json"
        )
    if not all(verdicts):
        raise IntegrityError("the head does not match its signature; get it again from a trusted copy")
    return head


def unverified_head(note: str) -> Head:
    """What a note claims, whoever signed it."""
    return _parse(note)[0]


def _parse(note: str) -> tuple[Head, list[tuple[str, bytes]]]:
    malformed = IntegrityError("this is not a well-formed signed head; get it again from a trusted copy")
    text = _TEXT.match(note) if len(note) <= MAX_NOTE_LENGTH else None
    if text is None:
        raise malformed
    lines = note[text.end() :].split("\n")
    matches = [_SIGNATURE.fullmatch(line) for line in lines[1:-1]]
    if lines[0] or lines[-1] or not matches or not all(matches):
        raise malformed
    try:
        head = Head(text[1], text[2], int(text[3]), int(text[4]), from_b64(text[5]))
        signatures = [(match[1], from_b64(match[2])) for match in matches if match]
    except ValueError:
        raise malformed from None
    if len(head.root) != HASH_BYTES:
        raise malformed
    return head, signatures


def _key_id(name: str, key: PublicKey) -> bytes:
    return hashlib.sha256(name.encode() + b"\n\x01" + key.key.public_bytes_raw()).digest()[:_KEY_ID_BYTES]
