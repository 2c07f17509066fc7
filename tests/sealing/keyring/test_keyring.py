import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gateway.model.encoding import b64, b64url, from_b64
from gateway.model.errors import ConfigurationError, Conflict, IntegrityError, NotFound
from gateway.model.keys import PURPOSES, PublicKeys, SigningKey
from gateway.sealing.keyring.keyring import Keyring, KeySettings
from gateway.sealing.keyring.wrappers import FileWrapper

KEY, CONTEXT = bytes(range(32)), b"acme/family-1"
FILES = ["keyring.json", "kek-1-*.key", "kek-2-*.key"]
ROTATE = """
import os, sys
from gateway.sealing.keyring.keyring import Keyring, KeySettings
keyring, syncs_left = Keyring.open(KeySettings(folder=sys.argv[1])), [int(sys.argv[2])]
def die_in_turn(descriptor):
    syncs_left[0] -= 1
    if syncs_left[0] == 0:
        os._exit(9)
os.fsync = die_in_turn
keyring.rotate()
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "keys"


@pytest.fixture
def keyring(folder):
    return Keyring.create(KeySettings(folder=folder))


def reopen(folder, **settings):
    return Keyring.open(KeySettings(folder=folder, **settings))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def signing_kids(keyring):
    return {keyring.signer(purpose).public.kid for purpose in PURPOSES}


def published_kids(folder):
    return {key.kid for key in PublicKeys.from_jwks(json.loads((folder / "public.jwks.json").read_text()))}


def rotate_elsewhere(folder, die_at_sync=0):
    return subprocess.Popen([sys.executable, "-c", ROTATE, folder, str(die_at_sync)])


def test_a_new_keyring_has_a_published_key_for_each_purpose(folder):
    (folder / "witness").mkdir(parents=True)
    (folder / "README.md").write_text("kept")
    created, opened = Keyring.create(KeySettings(folder=folder)), reopen(folder)
    assert re.fullmatch("[a-z0-9]{16}", opened.deployment)
    assert signing_kids(created) == signing_kids(opened) == published_kids(folder)
    assert len(published_kids(folder)) == len(PURPOSES)
    assert opened.unwrap(created.wrap(KEY, CONTEXT), CONTEXT) == KEY
    assert (folder / "README.md").read_text() == "kept"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")
def test_files_are_private_from_their_creation_whatever_the_umask(folder):
    umask = os.umask(0)
    try:
        Keyring.create(KeySettings(folder=folder)).rotate()
    finally:
        os.umask(umask)
    modes = {path.name: path.stat().st_mode & 0o777 for path in [folder, *folder.iterdir()]}
    assert (modes.pop("keys"), modes.pop("public.jwks.json"), set(modes.values())) == (0o700, 0o644, {0o600})


@pytest.mark.parametrize("left", ["keyring.json", "kek-*", "public.jwks.json"])
def test_any_part_of_a_keyring_stops_a_new_one(keyring, folder, left):
    for path in folder.glob("[!.]*"):
        if not path.match(left):
            path.unlink()
    before = contents(folder)
    with pytest.raises(ConfigurationError, match="never overwritten"):
        Keyring.create(KeySettings(folder=folder))
    assert contents(folder) == before


def test_opening_nothing_creates_nothing(folder):
    with pytest.raises(ConfigurationError, match="gateway init"):
        reopen(folder)
    assert not folder.exists()


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("harm", ["deleted", "emptied", "cut short", "binary", "swapped"])
def test_missing_damaged_or_foreign_keys_stop_start_up_and_are_left_alone(keyring, folder, tmp_path, name, harm):
    keyring.rotate()
    Keyring.create(KeySettings(folder=tmp_path / "other")).rotate()
    (path,), (foreign,) = folder.glob(name), (tmp_path / "other").glob(name)
    data = {"cut short": path.read_bytes()[:32], "binary": b"\xff\0", "swapped": foreign.read_bytes()}
    path.write_bytes(data.get(harm, b""))
    if harm == "deleted":
        path.unlink()
    before = contents(folder)
    with pytest.raises(ConfigurationError, match="restore the keys folder"):
        reopen(folder)
    assert contents(folder) == before


@pytest.mark.parametrize("edit", ["old public key", "active", "deployment", "format"])
def test_sealed_an_edited_keyring_is_refused_at_start_up_and_while_serving(keyring, folder, edit):
    keyring.rotate()
    document = json.loads((folder / "keyring.json").read_text())
    if edit == "old public key":
        document["versions"][0]["keys"]["identity"]["public"] = SigningKey.generate("identity").public.jwk()["x"]
    else:
        document[edit] = {"active": 1, "deployment": "a" * 16, "format": 2}[edit]
    (folder / "keyring.json").write_text(json.dumps(document))
    for attempt in (lambda: reopen(folder), keyring.public):
        with pytest.raises(ConfigurationError, match="upgrade" if edit == "format" else "restore"):
            attempt()


def test_files_that_passed_through_windows_still_open(keyring, folder):
    kids = signing_kids(keyring)
    for path in folder.glob("[!.]*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n"))
    assert signing_kids(reopen(folder)) == kids


def test_wrong_public_keys_are_refused_and_the_remedy_works(keyring, folder):
    (folder / "public.jwks.json").write_text(json.dumps(PublicKeys([SigningKey.generate("seal").public]).jwks()))
    with pytest.raises(ConfigurationError, match=r"delete public\.jwks\.json"):
        reopen(folder)
    (folder / "public.jwks.json").unlink()
    assert signing_kids(reopen(folder)) == published_kids(folder)


def test_sealed_a_wrapped_key_opens_only_unaltered_and_in_its_own_place(keyring, tmp_path):
    wrapped, other = keyring.wrap(KEY, CONTEXT), Keyring.create(KeySettings(folder=tmp_path / "other"))
    keyring.rotate()
    attempts = [(keyring, wrapped, b"acme/family-2"), (other, wrapped, CONTEXT), (keyring, KEY, CONTEXT)]
    for at, byte in enumerate(wrapped):
        attempts.append((keyring, wrapped[:at], CONTEXT))
        attempts.append((keyring, wrapped[:at] + bytes([byte ^ 3]) + wrapped[at + 1 :], CONTEXT))
    for holder, data, context in attempts:
        with pytest.raises(IntegrityError):
            holder.unwrap(data, context)


def test_a_wrapped_key_has_the_documented_format(keyring, folder):
    wrapped = keyring.wrap(KEY, CONTEXT)
    cipher = AESGCM(from_b64(next(folder.glob("kek-1-*")).read_text().strip()))
    associated = b"\0".join([b"checkpoint-gateway/wrap/v1", keyring.deployment.encode(), b"1", b"data", CONTEXT])
    assert (wrapped[:5], cipher.decrypt(wrapped[5:17], wrapped[17:], associated)) == (b"\1\0\0\0\1", KEY)


def test_no_signing_key_is_stored_in_the_clear(keyring, folder):
    stored = b"".join(contents(folder).values())
    for purpose in PURPOSES:
        seed = keyring.signer(purpose).key.private_bytes_raw()
        assert not any(form in stored for form in (seed, b64(seed).encode(), b64url(seed).encode()))


def test_rotations_by_other_processes_are_seen_at_once_and_none_is_lost(keyring, folder):
    wrapped, old = keyring.wrap(KEY, CONTEXT), signing_kids(keyring)
    assert keyring.is_current(wrapped)
    assert [child.wait() for child in [rotate_elsewhere(folder) for _ in range(3)]] == [0, 0, 0]
    assert (keyring.version, keyring.is_current(wrapped), keyring.unwrap(wrapped, CONTEXT)) == (4, False, KEY)
    assert keyring.is_current(keyring.wrap(KEY, CONTEXT))
    assert old.isdisjoint(signing_kids(keyring))
    assert old | signing_kids(keyring) < published_kids(folder) == {key.kid for key in keyring.public()}
    assert (folder / "keyring.json").read_text().count('"private"') == len(PURPOSES)


def test_what_one_replica_makes_another_accepts_throughout_rotations(keyring, folder):
    replica = reopen(folder)
    with ThreadPoolExecutor(4) as pool:
        rotations = [pool.submit(reopen(folder).rotate) for _ in range(12)]
        while not all(rotation.done() for rotation in rotations):
            kid = keyring.signer("token").public.kid
            assert replica.public().find("token", kid)
            assert kid in published_kids(folder)
            assert replica.unwrap(keyring.wrap(KEY, CONTEXT), CONTEXT) == KEY
    assert sorted(rotation.result() for rotation in rotations) == list(range(2, 14))


def test_a_replica_with_the_published_copy_accepts_what_the_activated_one_makes(keyring, folder, tmp_path):
    old = signing_kids(keyring)
    assert (keyring.publish(), keyring.publish(), keyring.version, signing_kids(keyring)) == (2, 2, 1, old)
    replica = reopen(shutil.copytree(folder, tmp_path / "replica"))
    assert (keyring.activate(), keyring.activate()) == (2, 2)
    assert replica.public().find("seal", keyring.signer("seal").public.kid)
    assert replica.unwrap(keyring.wrap(KEY, CONTEXT), CONTEXT) == KEY


@pytest.mark.parametrize("sync", range(3, 13))  # before and after each file of a rotation takes its place
def test_a_crash_at_any_point_of_a_rotation_loses_nothing(keyring, folder, sync):
    wrapped = keyring.wrap(KEY, CONTEXT)
    assert rotate_elsewhere(folder, sync).wait() == 9
    survivor = reopen(folder)
    assert signing_kids(survivor) <= published_kids(folder)
    assert survivor.rotate() == keyring.version > 1
    assert survivor.unwrap(wrapped, CONTEXT) == KEY


def test_a_full_disk_leaves_the_keys_as_they_were(keyring, folder, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = contents(folder)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ConfigurationError, match="No space"):
        keyring.rotate()
    assert contents(folder) == before


def test_an_older_keyring_put_back_while_serving_is_refused(keyring, folder):
    older = (folder / "keyring.json").read_bytes()
    assert keyring.rotate() == keyring.version
    (folder / "keyring.json").write_bytes(older)
    for attempt in (keyring.public, keyring.rotate):
        with pytest.raises(ConfigurationError, match="older"):
            attempt()


def test_retiring_destroys_old_key_encryption_keys_and_keeps_public_keys(keyring, folder):
    old, kids = keyring.wrap(KEY, CONTEXT), signing_kids(keyring)
    with pytest.raises(Conflict):
        keyring.retire(before=2)
    keyring.rotate()
    rewrapped = keyring.wrap(keyring.unwrap(old, CONTEXT), CONTEXT)
    assert keyring.retire(before=2) == [1]
    assert (list(folder.glob("kek-1-*")), reopen(folder).unwrap(rewrapped, CONTEXT)) == ([], KEY)
    assert kids < published_kids(folder)
    with pytest.raises(IntegrityError, match="retired"):
        keyring.unwrap(old, CONTEXT)


def test_a_compromised_key_is_published_with_its_earliest_position(keyring, folder):
    kid = keyring.signer("seal").public.kid
    with pytest.raises(Conflict, match="rotate"):
        keyring.mark_compromised(kid, {"acme": 40})
    with pytest.raises(NotFound):
        keyring.mark_compromised("unknown", {})
    keyring.rotate()
    keyring.mark_compromised(kid, {"acme": 40})
    keyring.mark_compromised(kid, {"acme": 90, "other": 0})
    published = json.loads((folder / "public.jwks.json").read_text())
    marks = {jwk["kid"]: jwk["compromised_from"] for jwk in published["keys"] if "compromised_from" in jwk}
    assert marks == {kid: {"acme": 40, "other": 0}}
    assert published == reopen(folder).jwks()


def test_a_passphrase_is_needed_and_never_shown(folder):
    phrase = secrets.token_hex(8)
    wrapped = Keyring.create(KeySettings(folder=folder, passphrase=phrase + "\xe9")).wrap(KEY, CONTEXT)
    assert reopen(folder, passphrase=phrase + "e\u0301").unwrap(wrapped, CONTEXT) == KEY
    for settings in ({}, {"passphrase": phrase}):
        with pytest.raises(ConfigurationError, match=r"keys\.passphrase") as refusal:
            reopen(folder, **settings)
        assert phrase not in f"{refusal.value} {KeySettings(**settings)}"


def test_a_passphrase_can_be_added_and_changed_but_is_never_silently_unused(keyring, folder):
    first, second = secrets.token_hex(8), secrets.token_hex(8)
    wrapped = keyring.wrap(KEY, CONTEXT)
    with pytest.raises(ConfigurationError, match="migrating"):
        reopen(folder, passphrase=first)
    reopen(folder, passphrase=first, migrating=True).rotate()
    changed = reopen(folder, passphrase=second, previous_passphrase=first)
    version = changed.rotate()
    wrapped = changed.wrap(changed.unwrap(wrapped, CONTEXT), CONTEXT)
    changed.retire(before=version)
    assert reopen(folder, passphrase=second).unwrap(wrapped, CONTEXT) == KEY


def test_another_key_service_can_hold_the_key_encryption_keys(folder, tmp_path):
    class Appliance(FileWrapper):
        kind = "appliance"

    inside = tmp_path / "appliance"
    inside.mkdir()
    settings = KeySettings(folder=folder)
    wrapped = Keyring.create(settings, Appliance(inside)).wrap(KEY, CONTEXT)
    assert Keyring.open(settings, Appliance(inside)).unwrap(wrapped, CONTEXT) == KEY
    assert not list(folder.glob("kek-*"))
    with pytest.raises(ConfigurationError, match="appliance"):
        Keyring.open(settings)


def test_a_key_wrapper_is_loaded_by_its_name_in_the_settings(folder, tmp_path, monkeypatch):
    (tmp_path / "acme_kms.py").write_text(
        "from pathlib import Path\nfrom gateway.sealing.keyring.wrappers import FileWrapper\n"
        "class Kms(FileWrapper):\n    kind = 'kms'\n"
        "    def __init__(self): super().__init__(Path(__file__).parent)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    settings = KeySettings(folder=folder, wrapper="acme_kms:Kms")
    wrapped = Keyring.create(settings).wrap(KEY, CONTEXT)
    assert Keyring.open(settings).unwrap(wrapped, CONTEXT) == KEY
    assert not list(folder.glob("kek-*"))
    with pytest.raises(ConfigurationError, match="cannot load the key wrapper"):
        Keyring.open(KeySettings(folder=folder, wrapper="acme_kms:Misspelt"))
