import shutil
import stat

import pytest

from gateway import ConfigurationError
from gateway.service.admin.initialise import initialise
from gateway.service.service import Service
from gateway.settings import load_settings


def written(tmp_path, content):
    (tmp_path / "gateway.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_any_editor_reads_the_same(tmp_path, encoding):
    settings = load_settings(written(tmp_path, '[policy]  \r\n folder = "règles" \r\n'.encode(encoding)))
    assert (settings.policy.folder, settings.keys.folder) == (tmp_path / "règles", tmp_path / "keys")


def test_a_variable_overrides_one_setting_and_leaves_the_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("GATEWAY_LIMITS__STATE_DEPTH", "50")
    monkeypatch.setenv("GATEWAY_TOKEN", "for the command line")
    limits = load_settings(written(tmp_path, "[limits]\nstate_depth = 9\nstate_bytes = 2048")).limits
    assert (limits.state_depth, limits.state_bytes) == (50, 2048)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[limit]", r"did you mean \[limits\]"),
        ("[limits]\nstate_byte = 1", "limits.state_byte is not a setting"),
        ("[limits]\nstate_depth = 'hunter2'", "limits.state_depth is refused"),
        ("[keys]\npassphrase = hunter2", "line 2"),
    ],
)
def test_a_mistake_is_named_and_its_value_is_not(tmp_path, text, said):
    with pytest.raises(ConfigurationError, match=said) as caught:
        load_settings(written(tmp_path, text))
    assert "hunter2" not in str(caught.value)


def test_initialising_twice_changes_nothing(tmp_path):
    initialise(tmp_path)
    (tmp_path / "policies" / "data.json").write_text("edited")
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.parent.name != "data"]
    before = [path.read_bytes() for path in files]
    assert initialise(tmp_path) == []
    assert [path.read_bytes() for path in files] == before
    assert stat.S_IMODE((tmp_path / "keys" / "keyring.json").stat().st_mode) == 0o600


def test_keys_are_never_made_anew_or_swapped_over_existing_data(tmp_path):
    for name in ("ours", "theirs"):
        initialise(tmp_path / name)
    shutil.rmtree(tmp_path / "ours" / "keys")
    for attempt in (lambda: initialise(tmp_path / "ours"), lambda: Service(load_settings(tmp_path / "ours"))):
        with pytest.raises(ConfigurationError, match="backup"):
            attempt()
    assert not (tmp_path / "ours" / "keys").exists()
    shutil.copytree(tmp_path / "theirs" / "keys", tmp_path / "ours" / "keys")
    with pytest.raises(ConfigurationError, match="did not seal this database"):
        Service(load_settings(tmp_path / "ours"))
