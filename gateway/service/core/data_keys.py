"""Tenants' and families' data keys, unwrapped for a few minutes at a time."""

import threading

from cachetools import TTLCache

from gateway.sealing.cipher import Cipher, damaged, new_data_key
from gateway.sealing.keyring.keyring import Keyring
from gateway.storage.database.transactions import Transaction
from gateway.storage.tables import families

_KEPT = 4096
_KEPT_SECONDS = 300


def key_context(tenant: str, family: str = "") -> bytes:
    return f"{tenant}\0{family}".encode()


class DataKeys:
    """A key is found only by its wrapped form, which each request reads anew, so an erasure holds at once."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._open: TTLCache[tuple[str, str, bytes], Cipher] = TTLCache(_KEPT, _KEPT_SECONDS)
        self._lock = threading.Lock()

    def new(self, tenant: str, family: str = "") -> tuple[bytes, Cipher]:
        key = new_data_key()
        wrapped = self._keyring.wrap(key, key_context(tenant, family))
        return wrapped, self._keep((tenant, family, wrapped), Cipher(key, tenant, family))

    def cipher(self, wrapped: object, tenant: str, family: str = "") -> Cipher:
        if not isinstance(wrapped, bytes):
            raise damaged("key")
        with self._lock:
            kept = self._open.get((tenant, family, wrapped))
        if kept is not None:
            return kept
        key = self._keyring.unwrap(wrapped, key_context(tenant, family))
        return self._keep((tenant, family, wrapped), Cipher(key, tenant, family))

    def rewrapped(self, wrapped: object, tenant: str, family: str = "") -> bytes | None:
        """The same key under the active key-encryption key, or None if it is under that already."""
        if not isinstance(wrapped, bytes):
            raise damaged("key")
        if self._keyring.is_current(wrapped):
            return None
        context = key_context(tenant, family)
        return self._keyring.wrap(self._keyring.unwrap(wrapped, context), context)

    def keep_current(self, tx: Transaction, wrapped: bytes, tenant: str, family: str = "") -> None:
        """Call it after inserting a key. One made just before a rotation would be missed by the rewrap, and lost."""
        if fresh := self.rewrapped(wrapped, tenant, family):
            families.replace_key(tx, families.WrappedKey(tenant, family, wrapped), fresh)

    def forget_expired(self) -> None:
        with self._lock:
            self._open.expire()

    def _keep(self, name: tuple[str, str, bytes], cipher: Cipher) -> Cipher:
        with self._lock:
            self._open[name] = cipher
        return cipher
