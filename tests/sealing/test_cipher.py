import random

import pytest

from gateway.model.errors import IntegrityError
from gateway.sealing.cipher import Cipher, new_data_key
from tests.sealing.memory import Memory

KEY = new_data_key()
CIPHER = Cipher(KEY, "tenant", "family")


@pytest.mark.parametrize("size", [0, 1, 1000, 300_000])
def test_what_is_sealed_opens_and_never_looks_the_same_twice(size):
    plaintext = random.Random(size).randbytes(size)
    first, second = (CIPHER.encrypt("chunk", "n", plaintext) for _ in range(2))
    assert Cipher(KEY, "tenant", "family").decrypt("chunk", "n", first) == plaintext
    assert first[1:17] != second[1:17]
    assert first[17:] != second[17:]
    assert size < 16 or plaintext[:16] not in first


def test_every_flipped_bit_cut_and_stand_in_is_refused():
    sealed = CIPHER.encrypt("chunk", "n", b"the state")
    flipped = [(int.from_bytes(sealed) ^ 1 << bit).to_bytes(len(sealed)) for bit in range(8 * len(sealed))]
    cut = [sealed[:length] for length in range(len(sealed))]
    for wrong in [*flipped, *cut, sealed + b"\0", b"the state", None, 7, sealed.decode("latin-1")]:
        with pytest.raises(IntegrityError):
            CIPHER.decrypt("chunk", "n", wrong)


@pytest.mark.parametrize(
    ("cipher", "purpose", "name"),
    [
        (Cipher(new_data_key(), "tenant", "family"), "chunk", "n"),
        (Cipher(KEY, "other", "family"), "chunk", "n"),
        (Cipher(KEY, "tenant", "other"), "chunk", "n"),
        (Cipher(KEY, "tenantfamily"), "chunk", "n"),
        (CIPHER, "index", "n"),
        (CIPHER, "chunk", "m"),
        (CIPHER, "chunkn", ""),
    ],
)
def test_a_value_opens_and_a_mark_matches_only_in_their_own_place(cipher, purpose, name):
    with pytest.raises(IntegrityError):
        cipher.decrypt(purpose, name, CIPHER.encrypt("chunk", "n", b"the state"))
    assert cipher.mac(purpose, name.encode()) != CIPHER.mac("chunk", b"n")


def test_a_chunk_resealed_with_the_familys_key_still_fails_its_name():
    memory = Memory()
    name = memory.store("original").name
    memory.rows[name] = memory.cipher.encrypt("chunk", name, b'v"forged"')
    with pytest.raises(IntegrityError):
        memory.chunks().load([name])


@pytest.mark.parametrize("damage", [b"", None, "text"])
def test_equal_content_is_stored_once_unless_the_stored_copy_is_damaged(damage):
    memory = Memory()
    stored = memory.store("state")
    assert (memory.store("state"), memory.written) == (stored, 0)
    memory.rows[stored.name] = damage
    memory.assert_holds(memory.store("state"), "state")
