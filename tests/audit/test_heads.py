import base64
import hashlib
from dataclasses import replace

import pytest

from gateway.audit.heads import MAX_NOTE_LENGTH, Head, sign_head, verify_head
from gateway.model.errors import IntegrityError
from gateway.model.keys import PublicKey, PublicKeys, SigningKey
from tests.audit.simulator import KEYS, LOG_KEY, SEAL_KEY

HEAD = Head("dep_1", "default", 3, 12, bytes(range(32)))
NOTE = sign_head(HEAD, LOG_KEY)
COSIGNATURE = f"— witness.example {base64.b64encode(bytes(76)).decode()}\n"


def test_a_note_is_laid_out_as_c2sp_specifies():
    origin = "checkpoint-gateway/dep_1/default/3"
    text, signature_line = NOTE.split("\n\n")
    assert text.split("\n") == [origin, "12", base64.b64encode(HEAD.root).decode()]
    dash, name, encoded = signature_line.removesuffix("\n").split(" ")
    signature, public = base64.b64decode(encoded), LOG_KEY.public.key
    assert (dash, name) == ("\u2014", origin)
    assert signature[:4] == hashlib.sha256(f"{origin}\n\x01".encode() + public.public_bytes_raw()).digest()[:4]
    public.verify(signature[4:], f"{text}\n".encode())


def test_a_head_verifies_among_rotated_keys_and_cosignatures():
    keys = PublicKeys([SigningKey.generate("log").public, *KEYS, SigningKey.generate("log").public])
    assert verify_head(NOTE + COSIGNATURE * 16, keys) == HEAD


def test_provable_no_character_of_a_note_can_change():
    for at, char in enumerate(NOTE):
        for instead in ("", "2" if char == "1" else "1", char * 2):
            with pytest.raises(IntegrityError):
                verify_head(NOTE[:at] + instead + NOTE[at + 1 :], KEYS)


@pytest.mark.parametrize("key", [SigningKey.generate("log").public, PublicKey("seal", LOG_KEY.public.key)])
def test_provable_only_a_trusted_log_key_counts(key):
    with pytest.raises(IntegrityError, match="no trusted log key"):
        verify_head(NOTE, PublicKeys([key]))


def test_a_bad_signature_by_a_trusted_key_spoils_the_note():
    misplaced = sign_head(replace(HEAD, size=13), LOG_KEY).split("\n\n")[1]
    with pytest.raises(IntegrityError, match="does not match"):
        verify_head(NOTE + misplaced, KEYS)


@pytest.mark.parametrize(
    "note", ["", HEAD.text, HEAD.text + "\n", NOTE + COSIGNATURE * (MAX_NOTE_LENGTH // 100)], ids=len
)
def test_malformed_notes_are_refused(note):
    with pytest.raises(IntegrityError, match="well-formed"):
        verify_head(note, KEYS)


@pytest.mark.parametrize(
    "change", [{"tenant": "a/b"}, {"tenant": "a\nb"}, {"deployment": "a b"}, {"generation": 0}, {"root": b"short"}]
)
def test_a_head_that_could_be_misread_is_not_signed(change):
    with pytest.raises(ValueError, match="a head needs"):
        sign_head(replace(HEAD, **change), LOG_KEY)


def test_only_a_log_key_signs_a_head():
    with pytest.raises(ValueError, match="log key"):
        sign_head(HEAD, SEAL_KEY)
