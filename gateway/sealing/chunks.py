"""A family's chunks, each named by a keyed hash of its content, so that equal content is stored once."""

from collections.abc import Callable, Collection, Mapping

from gateway.model.encoding import b64url
from gateway.model.errors import IntegrityError
from gateway.sealing.cipher import Cipher, damaged

Fetch = Callable[[Collection[str]], Mapping[str, object]]
"""Returns the sealed bytes of those named chunks that the store has."""


class Chunks:
    def __init__(self, cipher: Cipher, fetch: Fetch) -> None:
        self._cipher = cipher
        self._fetch = fetch
        self._added: dict[str, bytes] = {}

    def add(self, content: bytes) -> str:
        name = self._name(content)
        self._added[name] = content
        return name

    @property
    def has_added(self) -> bool:
        return bool(self._added)

    def load(self, names: Collection[str]) -> dict[str, bytes]:
        found = {name: self._added[name] for name in names if name in self._added}
        wanted = set(names) - found.keys()
        stored = self._fetch(wanted) if wanted else {}
        for name in wanted:
            content = self._cipher.open("chunk", name, stored.get(name))
            # This ties the content to the signed manifest, even against someone who has the family's key.
            if self._name(content) != name:
                raise damaged("chunk")
            found[name] = content
        return found

    def seal_added(self) -> dict[str, bytes]:
        """Seal what the store lacks. A damaged copy counts as lacking, so a new save never rests on one."""
        stored = self._fetch(self._added.keys()) if self._added else {}
        sealed = {}
        while self._added:
            name, content = self._added.popitem()
            if name not in stored or not self._holds(name, stored[name], content):
                sealed[name] = self._cipher.seal("chunk", name, content)
        return sealed

    def _holds(self, name: str, sealed: object, content: bytes) -> bool:
        try:
            return self._cipher.open("chunk", name, sealed) == content
        except IntegrityError:
            return False

    def _name(self, content: bytes) -> str:
        return b64url(self._cipher.mark("chunk", content)[:16])
