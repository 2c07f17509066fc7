"""What an approver's passkey signs, and how people tell passkeys apart. docs/spec/evidence.md specifies both."""

import hashlib
import re

import rfc8785
from pydantic import BaseModel, ConfigDict

from gateway.model.encoding import b64

_FINGERPRINT_DIGITS = 24
"""96 bits: short enough to read aloud, and too long for anyone to make a second key that has them."""


class Statement(BaseModel):
    """One approval, as its approver signs it."""

    model_config = ConfigDict(frozen=True)

    deployment: str
    tenant: str
    generation: int
    task: str
    task_uid: str
    blinded_action: str
    issuer: str
    subject: str
    expires_at: str
    nonce: str

    def challenge(self) -> bytes:
        """What WebAuthn is given to sign."""
        return hashlib.sha256(b"checkpoint-gateway/approval/1\0" + rfc8785.dumps(self.model_dump())).digest()


def blinded_action(salt: bytes, digest: str) -> str:
    """Stands for an action's digest in the log, where the digest itself would let a reader guess the arguments."""
    return b64(hashlib.sha256(salt + bytes.fromhex(digest)).digest())


def fingerprint_of(public_key: bytes) -> str:
    return spelt_fingerprint(hashlib.sha256(public_key).hexdigest()[:_FINGERPRINT_DIGITS])


def spelt_fingerprint(typed: str) -> str:
    """In groups of four, whatever case, spaces and dashes it was typed with. Raises ValueError."""
    digits = re.sub(r"[\s:-]", "", typed).lower()
    if not re.fullmatch(f"[0-9a-f]{{{_FINGERPRINT_DIGITS}}}", digits):
        raise ValueError(f"must be the {_FINGERPRINT_DIGITS} hex digits that the passkey's owner sees")
    return "-".join(re.findall("....", digits))
