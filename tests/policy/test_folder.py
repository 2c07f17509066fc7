import codecs
import hashlib
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.model.errors import ConfigurationError, PolicyUnavailable
from gateway.policy.runtime import disk, files
from tests.policy.kit import LARGE, MAIN, SMALL, add_rule, is_running, write_policy


@pytest.mark.parametrize("trust_stat", [False, True])
def test_fresh_edit_counts_for_the_very_next_decision(start, folder, monkeypatch, trust_stat):
    if trust_stat:  # as for files that were written long ago
        monkeypatch.setattr(disk, "_COARSEST_CLOCK_NS", 0)
    engine = start()
    first, first_pid = engine.decide(LARGE), engine.pid
    before = (folder / "data.json").stat()
    (folder / "data.json").write_text('{"limit": 900}')
    os.utime(folder / "data.json", ns=(before.st_atime_ns, before.st_mtime_ns))
    expected = engine.current_digest()
    assert engine.last_digest == first.policy != expected
    second = engine.decide(LARGE)
    assert (first.allow, second.allow, second.policy, engine.last_digest) == (False, True, expected, expected)
    assert not is_running(first_pid)
    add_rule(folder, "true", "team/stop.rego")
    assert not engine.decide(LARGE).allow
    shutil.rmtree(folder / "team")
    assert engine.decide(LARGE) == second


def test_fresh_edit_is_seen_even_when_stat_cannot_tell(folder, monkeypatch):
    file_stamp = disk._file_stamp("data.json", (folder / "data.json").stat())
    monkeypatch.setattr(disk, "_file_stamp", lambda *_: file_stamp)
    watch = disk.watch_folder(folder)
    watch.read()
    write_policy(folder, limit=900)
    assert b"900" in watch.read()["data.json"]


def test_decisions_during_switches_name_the_policy_that_made_them(start, folder):
    engine, stop = start(), threading.Event()
    allows = {engine.current_digest(): False}

    def keep_deciding():
        seen = set()
        while not stop.wait(0.002):
            decision = engine.decide(LARGE)
            seen.add((decision.policy, decision.allow))
        return seen

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(keep_deciding) for _ in range(4)]
        try:
            for limit in (900, 200, 800):
                (folder / "next").write_text(f'{{"limit": {limit}}}')
                (folder / "next").replace(folder / "data.json")
                allows[engine.decide(LARGE).policy] = limit > 500
        finally:
            stop.set()
    seen = set().union(*(worker.result() for worker in workers))
    assert len(seen) > 1
    assert seen <= set(allows.items())


def test_gated_broken_folder_fails_closed_until_it_is_mended(start, folder, caplog):
    engine = start()
    add_rule(folder, "no_such_function(1)")
    for _ in range(2):
        with pytest.raises(PolicyUnavailable, match="cannot be loaded"):
            engine.decide(SMALL)
    assert caplog.text.count("extra.rego:3") == 1
    assert engine.current_digest() is None
    shutil.rmtree(folder)
    with pytest.raises(PolicyUnavailable):
        engine.decide(SMALL)
    write_policy(folder)
    assert engine.decide(SMALL).allow


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("bad.rego", b"package gateway\n\nx := )\n", r"bad\.rego:3: unexpected"),
        ("bad.rego", b"", r"bad\.rego.*empty"),
        ("bad.rego", b"package gateway\n# caf\xe9\n", r"bad\.rego:2: .*save the file as UTF-8"),
        ("data.json", b'{"limit": 1,\n "limit": 2}', r'data\.json: the key "limit" appears twice'),
        ("data.json", b'{\n"limit": }', r"data\.json:2: this is not JSON"),
        ("data.json", b'{"limit": NaN}', "NaN is not JSON"),
        ("data.json", b"[]", "one JSON object"),
        ("data.json", b'{"gateway": {"decision": 1}}', r"main\.rego:7.*conflict"),
        ("data.yaml", b"limit: 5", r"data\.yaml: data is read only from data\.json"),
        ("STOP.REGO", b"package gateway", "lower-case"),
    ],
)
def test_start_names_the_fault(start, folder, name, content, message):
    (folder / name).write_bytes(content)
    with pytest.raises(ConfigurationError, match=message):
        start()


def test_start_refuses_a_missing_empty_or_oversized_folder(start, folder, tmp_path):
    with pytest.raises(ConfigurationError, match="nowhere: No such file"):
        start(folder=tmp_path / "nowhere")
    (folder / "main.rego").unlink()
    with pytest.raises(ConfigurationError, match=r"no \.rego file"):
        start()
    os.truncate(folder / "data.json", files.MAX_BYTES + 1)
    with pytest.raises(ConfigurationError, match="over 64 MiB"):
        start()


def test_link_to_nothing_is_not_passed_over(start, folder):
    (folder / "stop.rego").symlink_to("gone")
    with pytest.raises(ConfigurationError, match=r"stop\.rego"):
        start()


def test_digest_ignores_line_ends_boms_and_what_is_not_served(start, folder):
    engine = start()
    clean, pid = engine.decide(SMALL), engine.pid
    (folder / "main.rego").write_bytes(codecs.BOM_UTF8 + MAIN.replace("\n", "\r\n").encode())
    (folder / "data.json").write_bytes('{"limit": 100}'.encode("utf-16"))
    for name in ("main_test.rego", ".#main.rego", "schemas/input.json", "README.md"):
        add_rule(folder, "true", name)
    assert (engine.decide(SMALL), engine.pid) == (clean, pid)


def test_source_holds_the_files_that_the_digest_names(start, folder):
    engine = start()
    digest = engine.last_digest
    original = {name: (folder / name).read_bytes() for name in ("data.json", "main.rego")}
    assert start().source(digest) == engine.source(digest)
    write_policy(folder, limit=5)
    engine.decide(SMALL)
    assert files.unpack(engine.source(digest)) == original
    listing = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in original.items())
    assert hashlib.sha256(listing.encode()).hexdigest() == digest
    assert engine.source("0" * 64) is None
