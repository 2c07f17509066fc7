"""A deployment's signing keys and key-encryption keys, which rotate while it serves."""

import os
import struct
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from gateway.model.errors import ConfigurationError, Conflict, IntegrityError, InvalidValue, NotFound
from gateway.model.keys import PublicKeys, Purpose, SigningKey
from gateway.sealing.keyring.files import RESTORE, locked
from gateway.sealing.keyring.format import Document, Version
from gateway.sealing.keyring.settings import KeySettings, VaultSettings
from gateway.sealing.keyring.store import KEYRING_FILE, KeyStore
from gateway.sealing.keyring.wrappers import NOT_AUTHENTIC, KeyWrapper

__all__ = ["KeySettings", "KeyWrapper", "Keyring", "VaultSettings"]

_HEADER = struct.Struct(">BI")  # the format of a wrapped key, then its key-encryption key's version
_WRAP_FORMAT = 1

_FileStamp = tuple[int, int, int, int]


@dataclass(frozen=True)
class _Loaded:
    stamp: _FileStamp
    document: Document
    signers: dict[Purpose, SigningKey] = field(repr=False)
    public: PublicKeys


class Keyring:
    """Thread-safe. Each call costs one `stat`, and so sees what another process has just changed."""

    def __init__(self, store: KeyStore) -> None:
        """Use `create` or `open`."""
        self._store = store
        self._path = str(store.path)
        self._reloading = threading.Lock()
        self._loaded = self._load()
        self.deployment = self._loaded.document.deployment
        store.check_keks(self._loaded.document)
        store.check_jwks(self._loaded.document)

    @classmethod
    def create(cls, settings: KeySettings, wrapper: KeyWrapper | None = None) -> Self:
        """Generate a new deployment's keys, in a folder that holds none."""
        with _closed_on_failure(KeyStore(settings, wrapper)) as store:
            store.create()
            return cls(store)

    @classmethod
    def open(cls, settings: KeySettings, wrapper: KeyWrapper | None = None) -> Self:
        """Load existing keys, and check that every one of them works."""
        with _closed_on_failure(KeyStore(settings, wrapper)) as store:
            return cls(store)

    @staticmethod
    def exists(settings: KeySettings) -> bool:
        return (settings.folder / KEYRING_FILE).exists()

    def close(self) -> None:
        self._store.close()

    def signer(self, purpose: Purpose) -> SigningKey:
        return self._current().signers[purpose]

    def public(self) -> PublicKeys:
        return self._current().public

    def jwks(self) -> dict[str, Any]:
        """What `public.jwks.json` holds: `public()`, with the compromise of each key that has one."""
        return self._current().document.jwks()

    @property
    def version(self) -> int:
        """The version that signs and wraps now."""
        return self._current().document.active

    def versions(self) -> list[Version]:
        """Oldest first."""
        return [version.model_copy(deep=True) for version in self._current().document.versions]

    @staticmethod
    def version_of(wrapped: bytes) -> int | None:
        """Which version claims to have wrapped it."""
        is_readable = len(wrapped) >= _HEADER.size and wrapped[0] == _WRAP_FORMAT
        return int(_HEADER.unpack_from(wrapped)[1]) if is_readable else None

    def wrap(self, key: bytes, context: bytes) -> bytes:
        version = self._current().document.current
        header = _HEADER.pack(_WRAP_FORMAT, version.number)
        return header + self._store.wrap(self.deployment, version, key, "data", context)

    def unwrap(self, wrapped: bytes, context: bytes) -> bytes:
        versions = self._current().document.versions
        if len(wrapped) < _HEADER.size or wrapped[0] != _WRAP_FORMAT:
            raise IntegrityError(NOT_AUTHENTIC)
        _, number = _HEADER.unpack_from(wrapped)
        if not 1 <= number <= len(versions):
            raise IntegrityError(
                f"a wrapped key names version {number}, which the keyring lacks: the record was altered, or the keys "
                "folder is older than the data; restore whichever is wrong"
            )
        return self._store.unwrap(self.deployment, versions[number - 1], wrapped[_HEADER.size :], "data", context)

    def is_current(self, wrapped: bytes) -> bool:
        """Whether rewrapping would gain nothing. It does not check that the bytes are authentic."""
        return wrapped.startswith(_HEADER.pack(_WRAP_FORMAT, self.version))

    def rotate(self) -> int:
        """Publish a new version and activate it, finishing an interrupted rotation if there is one."""
        with self._changing() as document:
            self._publish(document)
            return self._activate(document)

    def publish(self) -> int:
        """Step one: make a version that everyone trusts and nobody uses yet. Repeating it changes nothing."""
        with self._changing() as document:
            return self._publish(document)

    def activate(self) -> int:
        """Step two, once every replica has the published version. Repeating it changes nothing."""
        with self._changing() as document:
            return self._activate(document)

    def mark_compromised(self, kid: str, positions: Mapping[str, int]) -> None:
        """Distrust a key that no longer signs.

        A token or identity key is withdrawn. A seal or log key is published with `positions`: by tenant, the first
        log position at which it is not to be trusted.
        """
        if any(type(position) is not int or not 0 <= position < 2**53 for position in positions.values()):
            raise InvalidValue("a log position is a whole number from 0; correct it")
        with self._changing() as document:
            for version in document.versions:
                for purpose, stored in version.keys.items():
                    if version.public_key(purpose).kid != kid:
                        continue
                    if version.number >= document.active:
                        raise Conflict("that key is still in use; run `gateway keys rotate` until it is not")
                    earlier = stored.compromised_from or {}
                    compromise = {tenant: min(at, earlier.get(tenant, at)) for tenant, at in positions.items()}
                    stored.compromised_from = earlier | compromise
                    self._store.write(document)
                    return
        raise NotFound("the keyring has no key with that id; copy its `kid` from public.jwks.json")

    def retire(self, before: int) -> list[int]:
        """Destroy the key-encryption keys of versions below `before`. What they still wrap is lost, so rewrap first."""
        with self._changing() as document:
            if before > document.active:
                raise Conflict("the active key-encryption key cannot be retired; rotate and rewrap first")
            old = [(version, version.kek) for version in document.versions if version.kek and version.number < before]
            wrappers = [(self._store.wrapper(kek), kek.handle) for _, kek in old]
            for version, _ in old:
                version.kek = None
            self._store.write(document)
            for wrapper, handle in wrappers:
                wrapper.discard(handle)
            return [version.number for version, _ in old]

    def _publish(self, document: Document) -> int:
        if len(document.versions) == document.active:
            document.versions.append(self._store.new_version(self.deployment, document.active + 1))
            self._store.write(document)
        return len(document.versions)

    def _activate(self, document: Document) -> int:
        if len(document.versions) > document.active:
            for stored in document.current.keys.values():
                stored.private = None
            document.active += 1
            self._store.signers(document)  # never commit to keys that would not load
            self._store.write(document)
        return document.active

    @contextmanager
    def _changing(self) -> Iterator[Document]:
        with locked(self._store.folder):
            document = self._store.read()
            self._refuse_substitute(document)
            self._store.write_jwks(document)  # a crash may have left it one step behind
            yield document

    def _current(self) -> _Loaded:
        loaded = self._loaded
        if loaded.stamp == self._file_stamp():
            return loaded
        with self._reloading:
            if self._loaded.stamp != self._file_stamp():
                loaded = self._load()
                self._refuse_substitute(loaded.document)
                self._loaded = loaded
            return self._loaded

    def _load(self) -> _Loaded:
        stamp = self._file_stamp()  # first, so that a change during the read is noticed by the next call
        document = self._store.read()
        return _Loaded(stamp, document, self._store.signers(document), PublicKeys.from_jwks(document.jwks()))

    def _refuse_substitute(self, document: Document) -> None:
        if document.deployment != self.deployment or document.revision < self._loaded.document.revision:
            raise ConfigurationError(f"{self._path} was replaced by an older one or another deployment's; put it back")

    def _file_stamp(self) -> _FileStamp:
        try:
            status = os.stat(self._path)  # noqa: PTH116 - the hot path
        except OSError as error:
            raise ConfigurationError(
                f"cannot read {self._path}: {error.strerror}; check keys.folder, run `gateway init` for a new "
                f"deployment, or {RESTORE}"
            ) from None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def _closed_on_failure(store: KeyStore) -> Iterator[KeyStore]:
    try:
        yield store
    except BaseException:
        store.close()
        raise
