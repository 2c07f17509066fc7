"""Where key-encryption keys live: the interface, and the two kinds that are files."""

import secrets
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from gateway.model.encoding import b64, from_b64
from gateway.model.errors import ConfigurationError, IntegrityError
from gateway.sealing.keyring.files import RESTORE, read_key_file, write_file

NOT_AUTHENTIC = "a wrapped key was altered, or belongs to another record or deployment; restore it from a trusted copy"

_NONCE_BYTES = 12
_SALT_BYTES = 16
_KEY_BYTES = 32


class KeyWrapper(Protocol):
    """Holds key-encryption keys and never hands them out. Implement it for a cloud KMS or an HSM.

    Methods are called from many threads. They raise `Unavailable` for an outage, and `ConfigurationError` for a key
    that is gone.
    """

    @property
    def kind(self) -> str:
        """A fixed name, stored with each key so that the keyring knows whom to ask."""

    def new_key(self, version: int) -> str:
        """Make a durable key and return its handle, which is stored in the clear."""

    def wrap(self, handle: str, key: bytes, context: bytes) -> bytes:
        """Encrypt `key`, authenticating `context` with it."""

    def unwrap(self, handle: str, wrapped: bytes, context: bytes) -> bytes:
        """Undo `wrap`. Raises `IntegrityError` if the bytes or the context differ."""

    def discard(self, handle: str) -> None:
        """The keyring no longer uses this key. Destroy it, or leave that to the key service's operator."""

    def close(self) -> None: ...


class FileWrapper:
    """Each key is a file in the keys folder."""

    kind = "file"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._ciphers: dict[str, AESGCM] = {}

    def new_key(self, version: int) -> str:
        # The random part keeps a rotation from replacing a key that a crashed or restored keyring.json does not list.
        handle = f"kek-{version}-{secrets.token_hex(4)}.key"
        stored = self._protect(secrets.token_bytes(_KEY_BYTES), handle)
        write_file(self._folder / handle, f"{b64(stored)}\n".encode(), replace=False)
        return handle

    def wrap(self, handle: str, key: bytes, context: bytes) -> bytes:
        return _encrypt(self._cipher(handle), key, context)

    def unwrap(self, handle: str, wrapped: bytes, context: bytes) -> bytes:
        return _decrypt(self._cipher(handle), wrapped, context)

    def discard(self, handle: str) -> None:
        self._ciphers.pop(handle, None)
        (self._folder / Path(handle).name).unlink(missing_ok=True)

    def close(self) -> None:
        self._ciphers.clear()

    def _cipher(self, handle: str) -> AESGCM:
        cipher = self._ciphers.get(handle)
        if cipher is None:
            path = self._folder / Path(handle).name
            try:
                cipher = AESGCM(self._recover(from_b64(read_key_file(path).strip()), handle))
            except ValueError:
                raise ConfigurationError(f"{path} is damaged; {RESTORE}") from None
            self._ciphers[handle] = cipher
        return cipher

    def _protect(self, key: bytes, handle: str) -> bytes:
        return key

    def _recover(self, stored: bytes, handle: str) -> bytes:
        return stored


class PassphraseWrapper(FileWrapper):
    """Each key is a file, encrypted under a passphrase. The first passphrase protects new keys; any may open one."""

    kind = "passphrase"

    def __init__(self, folder: Path, passphrases: Sequence[str]) -> None:
        super().__init__(folder)
        self._passphrases = [unicodedata.normalize("NFC", text).encode() for text in passphrases]
        # Versions share a salt, so start-up pays for scrypt once however many rotations there were.
        self._salt = secrets.token_bytes(_SALT_BYTES)
        self._derived: dict[tuple[bytes, bytes], AESGCM] = {}

    def _protect(self, key: bytes, handle: str) -> bytes:
        salt = self._salt
        return salt + _encrypt(self._derive(self._passphrases[0], salt), key, handle.encode())

    def _recover(self, stored: bytes, handle: str) -> bytes:
        salt, wrapped = stored[:_SALT_BYTES], stored[_SALT_BYTES:]
        for passphrase in self._passphrases:
            try:
                key = _decrypt(self._derive(passphrase, salt), wrapped, handle.encode())
            except IntegrityError:
                continue
            self._salt = salt
            return key
        raise ConfigurationError(
            f"the passphrase does not open {self._folder / handle}; correct keys.passphrase, "
            f"or, if the file is damaged, {RESTORE}"
        )

    def _derive(self, passphrase: bytes, salt: bytes) -> AESGCM:
        if (passphrase, salt) not in self._derived:
            self._derived[passphrase, salt] = AESGCM(Scrypt(salt, _KEY_BYTES, n=2**17, r=8, p=1).derive(passphrase))
        return self._derived[passphrase, salt]


def _encrypt(cipher: AESGCM, key: bytes, context: bytes) -> bytes:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + cipher.encrypt(nonce, key, context)


def _decrypt(cipher: AESGCM, wrapped: bytes, context: bytes) -> bytes:
    try:
        return cipher.decrypt(wrapped[:_NONCE_BYTES], wrapped[_NONCE_BYTES:], context)
    except (InvalidTag, ValueError):
        raise IntegrityError(NOT_AUTHENTIC) from None
