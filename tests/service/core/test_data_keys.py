from functools import partial

from cachetools import TTLCache

from gateway.sealing.keyring.keyring import Keyring, KeySettings
from gateway.service.core import data_keys


def test_a_key_is_forgotten_after_five_minutes_however_often_it_is_used(tmp_path, monkeypatch):
    now = 0
    monkeypatch.setattr(data_keys, "TTLCache", partial(TTLCache, timer=lambda: now))
    keys = data_keys.DataKeys(Keyring.create(KeySettings(folder=tmp_path / "keys")))
    wrapped, cipher = keys.new("acme", "family")
    now = 299
    assert keys.cipher(wrapped, "acme", "family") is cipher
    now = 300
    assert keys.cipher(wrapped, "acme", "family") is not cipher
