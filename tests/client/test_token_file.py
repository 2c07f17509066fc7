"""A token file that something else rotates."""

import dataclasses

import pytest

from gateway import ConfigurationError, TokenFile
from gateway.client import _token_file
from gateway.client._flows import THREADS, run_blocking
from tests.client.support import expired

OLD, NEW = "aGVhZA.b2xk.c2ln", "aGVhZA.bmV3.c2ln"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(_token_file, "_PAUSE_SECONDS", 0)
    return tmp_path / "token"


def test_a_task_goes_on_with_the_token_that_the_file_holds_now(gateway, through_proxy, proxy, path):
    first, second = gateway.identity(), gateway.identity(lifetime=600)
    path.write_text(first)
    task = through_proxy(token=TokenFile(path)).start("t", 0)
    path.write_text(second)
    task.save(1)
    assert [exchange.headers["authorization"] for exchange in proxy.seen] == [f"Bearer {first}", f"Bearer {second}"]


def test_a_file_that_is_rotated_during_a_refused_call_is_read_again(gateway, connect, path, monkeypatch):
    def read_then_rotate(file, read=_token_file._read):
        token = read(file)
        path.write_text(gateway.identity())
        return token

    path.write_text(expired(gateway))
    monkeypatch.setattr(_token_file, "_read", read_then_rotate)
    assert connect(token=TokenFile(path)).start("t", 0).seq == 1


def test_it_follows_the_links_that_kubernetes_swaps_wherever_the_process_goes(path, monkeypatch):
    def project(version, token):
        (path.parent / version).mkdir()
        (path.parent / version / "token").write_text(token)
        (path.parent / "..data_tmp").symlink_to(version)
        (path.parent / "..data_tmp").replace(path.parent / "..data")

    project("..first", OLD)
    path.symlink_to("..data/token")
    monkeypatch.chdir(path.parent)
    token = TokenFile("token")
    monkeypatch.chdir(path.parent.parent)
    assert token() == OLD
    project("..second", NEW)
    assert token() == NEW


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_marks_and_line_ends_are_dropped(path, encoding):
    path.write_bytes(f" {NEW}\r\n\r\n".encode(encoding))
    assert TokenFile(path)() == NEW


def test_a_file_that_is_missing_then_empty_then_half_written_is_waited_for(path):
    stages = ["", NEW[:9], NEW]
    writing = dataclasses.replace(THREADS, sleep=lambda _: path.write_text(stages.pop(0)))
    assert run_blocking(TokenFile(path)._token(writing, None)) == NEW


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), ("\n", "is empty"), (f"Bearer {NEW}", "not a JWT"), (f"{NEW}\n{OLD}", "one line")],
)
def test_a_file_that_stays_unusable_is_named_and_no_older_token_is_used(path, content, cause):
    path.write_text(OLD)
    token = TokenFile(path)
    assert token() == OLD
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(ConfigurationError, match=cause) as refusal:
        token()
    assert str(path) in str(refusal.value)
    assert NEW not in f"{refusal.value} {token!r}"


@pytest.mark.parametrize("given", [None, "", "a\0b", f"eyJ{NEW}"])
def test_what_is_no_path_is_refused_at_once(given):
    with pytest.raises(ConfigurationError, match="path") as refusal:
        TokenFile(given)
    assert NEW not in str(refusal.value)
