import hashlib

import pytest

from gateway.audit.merkle import Frontier, Tree, leaf_hash, proves_inclusion, root_of
from gateway.model.errors import IntegrityError

# Certificate Transparency's vectors, as published in transparency-dev/merkle (testonly/constants.go).
LEAVES = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f"]
ROOTS = [
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d",
    "fac54203e7cc696cf0dfcb42c92a1d9dbaf70ad9e621f4bd8d98662f00e3c125",
    "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77",
    "d37ee418976dd95753c1c73862b9398fa2a2cf9b4ff0fdfe8b30cd95209614b7",
    "4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4",
    "76e67dadbcdf1e10e1b74ddc608abd2f98dfb16fbce75277b5232a127f2087ef",
    "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c",
    "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328",
]
HASHES = [leaf_hash(b"%d" % number) for number in range(70)]


def split(hashes):
    return 1 << (len(hashes) - 1).bit_length() - 1


def naive_root(hashes):
    if len(hashes) == 1:
        return hashes[0]
    k = split(hashes)
    return hashlib.sha256(b"\x01" + naive_root(hashes[:k]) + naive_root(hashes[k:])).digest()


def naive_proof(index, hashes):
    if len(hashes) == 1:
        return []
    k = split(hashes)
    if index < k:
        return [*naive_proof(index, hashes[:k]), naive_root(hashes[k:])]
    return [*naive_proof(index - k, hashes[k:]), naive_root(hashes[:k])]


@pytest.mark.parametrize("size", range(len(ROOTS)))
def test_roots_are_the_published_ones(size):
    hashes = [leaf_hash(bytes.fromhex(leaf)) for leaf in LEAVES[:size]]
    assert root_of(hashes).hex() == Tree(hashes).root.hex() == ROOTS[size]


def test_a_frontier_extended_from_any_size_agrees_with_the_recursive_definition():
    for size in range(1, len(HASHES)):
        expected = naive_root(HASHES[:size])
        for stop in range(size + 1):
            stored = Frontier().extended(HASHES[:stop])
            assert Frontier(stop, stored.hashes).extended(HASHES[stop:size]).root == expected


def test_proofs_agree_with_the_recursive_definition():
    for size in range(1, len(HASHES)):
        tree = Tree(HASHES[:size])
        for index in range(size):
            proof = tree.inclusion_proof(index)
            assert proof == naive_proof(index, HASHES[:size])
            assert proves_inclusion(proof, HASHES[index], index, size, tree.root)


@pytest.mark.parametrize("size", [1, 2, 7, 8, 13])
def test_a_proof_proves_nothing_else(size):
    tree, other = Tree(HASHES[:size]), HASHES[-1]
    for index, node in enumerate(HASHES[:size]):
        proof = tree.inclusion_proof(index)
        broken = [[*proof, other], [other, *proof]]
        for at in range(len(proof)):
            broken += [[*proof[:at], *instead, *proof[at + 1 :]] for instead in ([], [other], [proof[at][1:]])]
        assert not any(proves_inclusion(bad, node, index, size, tree.root) for bad in broken)
        assert not proves_inclusion(proof, other, index, size, tree.root)
        assert [at for at in range(-1, size + 2) if proves_inclusion(proof, node, at, size, tree.root)] == [index]


def test_there_is_no_proof_outside_the_tree():
    with pytest.raises(IndexError):
        Tree(HASHES[:3]).inclusion_proof(3)


@pytest.mark.parametrize(("size", "hashes"), [(1, ()), (2, HASHES[:2]), (1, [b"short"]), (-1, HASHES[:1])])
def test_a_stored_frontier_must_fit_its_size(size, hashes):
    with pytest.raises(IntegrityError, match="do not fit"):
        Frontier(size, tuple(hashes))
