"""RFC 9162 Merkle trees over SHA-256."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256

from gateway.model.errors import IntegrityError

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\x00" + leaf).digest()


def _node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


@dataclass(frozen=True)
class Frontier:
    """All that is needed to extend a tree: the roots of its perfect subtrees, largest first."""

    size: int = 0
    hashes: tuple[bytes, ...] = ()

    def __post_init__(self) -> None:
        if self.size < 0 or [len(node) for node in self.hashes] != [HASH_BYTES] * self.size.bit_count():
            raise IntegrityError("the audit log's stored hashes do not fit its size; restore it from a trusted copy")

    def extended(self, leaf_hashes: Iterable[bytes]) -> "Frontier":
        size, hashes = self.size, list(self.hashes)
        for node in leaf_hashes:
            size += 1
            while len(hashes) >= size.bit_count():  # subtrees merge as the bits of the size carry
                node = _node_hash(hashes.pop(), node)
            hashes.append(node)
        return Frontier(size, tuple(hashes))

    @property
    def root(self) -> bytes:
        if not self.hashes:
            return EMPTY_ROOT
        *lefts, node = self.hashes
        for left in reversed(lefts):
            node = _node_hash(left, node)
        return node


def root_of(leaf_hashes: Iterable[bytes]) -> bytes:
    return Frontier().extended(leaf_hashes).root


class Tree:
    """A whole tree in memory, for making many inclusion proofs."""

    def __init__(self, leaf_hashes: Iterable[bytes]) -> None:
        level = list(leaf_hashes)
        self._levels = [level]
        while len(level) > 1:
            unpaired = level[-1:] if len(level) % 2 else []
            level = [*map(_node_hash, level[::2], level[1::2]), *unpaired]
            self._levels.append(level)

    @property
    def root(self) -> bytes:
        return self._levels[-1][0] if self._levels[-1] else EMPTY_ROOT

    def inclusion_proof(self, index: int) -> list[bytes]:
        """The siblings on the path from a leaf to the root, lowest first."""
        if not 0 <= index < len(self._levels[0]):
            raise IndexError(f"the tree has no leaf {index}")
        siblings = ((level, (index >> height) ^ 1) for height, level in enumerate(self._levels))
        return [level[sibling] for level, sibling in siblings if sibling < len(level)]


def proves_inclusion(proof: Sequence[bytes], node: bytes, index: int, size: int, root: bytes) -> bool:
    """Whether `proof` places the leaf hash `node` at `index` in the tree of this size and root."""
    if not 0 <= index < size:
        return False
    heights = [height for height in range((size - 1).bit_length()) if (index >> height) ^ 1 <= (size - 1) >> height]
    if [len(sibling) for sibling in proof] != [HASH_BYTES] * len(heights):
        return False
    for height, sibling in zip(heights, proof, strict=True):
        node = _node_hash(sibling, node) if (index >> height) & 1 else _node_hash(node, sibling)
    return node == root
